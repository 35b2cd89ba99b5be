"""From what Hydra composed to the config that a job runs. Shared by the commands and the API."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import MISSING, DictConfig
from omegaconf.errors import OmegaConfBaseException

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.run import overrides, user_code
from sefl_lightning.run.checks import check
from sefl_lightning.run.folder import RunFolder
from sefl_lightning.run.resolvers import config_folder, register_resolvers
from sefl_lightning.run.settings import COMPONENTS, Config, in_effect, plain

log = logging.getLogger(__name__)
# On import, because a launcher's workers import this module and run nothing else first.
register_resolvers()


def settle(composed: DictConfig, context: Any) -> tuple[Config, RunFolder | None]:
    """The checked config in effect, and the folder to resume, if any."""
    config, folder = plain(composed), None
    check(config)
    user_code.refuse_hidden_configs(context, built_in_folders())
    user_code.put_on_path(context)
    typed = [override.key_or_group for override in overrides.parse(context.overrides.task)]
    if config["resume"] is not None:
        folder = RunFolder(Path(str(config["resume"])).expanduser().absolute())
        asked, config = config, folder.resumed_config(config, typed)
        user_code.refuse_foreign_targets(config, asked, config_folder("conf"))
        check(config)
    effective = in_effect(config)
    overrides.refuse_unused_keys(config, effective)
    require(
        "epsilon" in effective["method"] or config["method"].get("epsilon") in (None, MISSING),
        f"method={config['method']['name']} has no differential privacy. "
        "Use method=sefl_adaptive, or leave method.epsilon out.",
    )
    for group, _, name in (key.partition(".") for key in typed):
        if name and group in COMPONENTS and name not in effective[group]:
            log.warning(f"{group}.{name} has no effect with {group}={effective[group]['name']}")
    return effective, folder


def built_in_folders() -> list[Path]:
    return [config_folder("conf"), config_folder("multirun")]


def compose(
    typed: Sequence[str], config_dir: str | Path | None
) -> tuple[Config, RunFolder | None, Path]:
    """As `settle`, without Hydra's command line, and with the folder that it would have chosen."""
    arguments = list(typed)
    if config_dir is not None:
        require(
            Path(config_dir).is_dir(),
            f"{config_dir} is not a folder. Name the one with your YAML files.",
        )
        arguments.append(
            f"hydra.searchpath=['{config_folder('multirun')}','{Path(config_dir).absolute()}']"
        )
    with (
        in_plain_words(),
        hydra.initialize_config_dir(str(config_folder("conf")), version_base="1.3"),
    ):
        overrides.refuse_malformed(list(typed))
        composed = hydra.compose("config", arguments, return_hydra_config=True)
        require(
            composed.hydra.runtime.choices.sweep is None,
            "A sweep runs from the command line: sefl-train sweep=NAME.",
        )
        HydraConfig.instance().set_config(composed)
        try:
            return *settle(composed, composed.hydra), Path(composed.hydra.run.dir).absolute()
        finally:
            HydraConfig.instance().cfg = None


@contextmanager
def in_plain_words() -> Iterator[None]:
    """Turns Hydra's errors into ours."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise _translated(error) from None


def _translated(error: Exception) -> InputError:
    text = str(error)
    if unknown := re.match(r"Could not override '([^']+)'\.\s+(To append|No match)", text):
        return overrides.unknown_key(unknown[1])
    if isinstance(error, MissingConfigException) and error.options:
        return InputError(
            f"There is no {error.missing_cfg_file}. Choose from: {', '.join(error.options)}."
        )
    if isinstance(error, OverrideParseException):
        return InputError(
            f"Cannot parse {error.override}. Write KEY=VALUE, and put a value with spaces or "
            "symbols in two pairs of quotes, as in \"data.root='my data (1)'\"."
        )
    return InputError(text.split("\nConfig search path")[0].strip())
