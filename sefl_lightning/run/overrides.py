"""What the user typed, as Hydra parses it."""

import os
from collections.abc import Iterable
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString

from sefl_lightning.core.errors import require
from sefl_lightning.run.options import COMPONENTS, LIGHTNING_GROUPS
from sefl_lightning.run.settings import PATHS


def with_path_quoted(word: str) -> str:
    """A path that exists is taken as typed, whatever its spaces, commas or script."""
    key, _, value = word.partition("=")
    if (
        key in (*PATHS, "resume", "cache_dir")
        and value != "null"
        and os.path.exists(os.path.expanduser(value))
    ):
        return (
            f"{key}={QuotedString(value.replace('${', chr(92) + '${'), Quote.single).with_quotes()}"
        )
    return word


def parse(overrides: Iterable[str]) -> list[Override]:
    return OverridesParser.create().parse_overrides(list(overrides))


def refuse_malformed(typed: list[str]) -> None:
    """Hydra has only a traceback for these."""
    for override in parse(typed):
        key, value = override.key_or_group, override.value()
        require(
            not override.is_delete(), f"{key} cannot be removed. Give it a value, or leave it out."
        )
        require(
            key not in LIGHTNING_GROUPS or value is not None,
            f"{key} cannot be null. " + ("Use logger=csv." if key == "logger" else "Leave it out."),
        )
        if key in (*COMPONENTS, "hardware", "trainer") and not override.is_sweep_override():
            require(
                isinstance(value, str) and key not in ("hardware", "trainer"),
                f"{key} is a group of keys, and cannot be {value}. See --help.",
            )


def setting(hydra: Any, typed: list[str]) -> str | None:
    """This job's values of the keys that its sweep varies, as in "method=sefl rounds=5"."""
    from_file = [f"{key}={values}" for key, values in (hydra.sweeper.get("params") or {}).items()]
    varies = {
        override.key_or_group: override.is_sweep_override()
        for override in parse([*from_file, *typed])
    }
    own = [override for override in parse(hydra.overrides.task) if override.key_or_group != "seed"]
    return (
        " ".join(str(override.input_line) for override in own if varies.get(override.key_or_group))
        or None
    )
