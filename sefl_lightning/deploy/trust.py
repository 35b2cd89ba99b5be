"""Which code a run's files may call. They may be a stranger's."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.run.components import Signature, is_built_in, load_target
from sefl_lightning.run.options import Config, built_in, named_targets, targets_in
from sefl_lightning.run.saved_model import own_code
from sefl_lightning.run.user_code import put_on_path, refuse_untrusted
from sefl_lightning.storage.schema import component_id

log = logging.getLogger(__name__)
CURE = "pass --config-dir with the folder whose YAML names it, or --trust {target}."
# The trained weights replace whatever these would download or read.
NO_FIRST_WEIGHTS = {"pretrained": False, "weights": None}


@dataclass(frozen=True)
class Trust:
    """What the user has said on the command line."""

    folders: Sequence[Path] = ()
    targets: Sequence[str] = ()
    settings: Sequence[str] = ()
    """KEY=VALUE for a part's constructor, such as a path that has moved."""

    def __post_init__(self) -> None:
        for folder in self.folders:
            require(folder.is_dir(), f"--config-dir {folder} is not a folder. Correct the path.")
        for setting in self.settings:
            key, equals, _ = setting.partition("=")
            group, _, name = key.partition(".")
            require(
                equals and name and group in ("data", "encoder", "model", "objective"),
                f"Cannot use --set {setting}. Give a key of data, encoder, model or objective, as "
                "in data.root=FOLDER.",
            )

    def admitted(self, parts: Config, code: Config) -> Config:
        """The stored parts, ready to build. `code` has the digests of the user's modules."""
        groups = ("data",) if "data" in parts else ("encoder", "model", "objective")
        known = [own for group in groups for own in targets_in(list(built_in(group).values()))]
        known += [*named_targets(self.folders), *self.targets]
        by_id = {component_id(target): target for target in known}
        parts = {group: _resolved(own, by_id) for group, own in parts.items()}
        self._apply_settings(parts)
        refuse_untrusted(parts, self.folders, self.targets, CURE)
        if not all(map(is_built_in, targets_in(parts))):
            put_on_path(self.folders)
        for group, component in parts.items():
            before, now = code.get(group, {}), own_code(component)
            if changed := [name for name in before if name in now and before[name] != now[name]]:
                log.warning(
                    f"The code of this run's {group} has changed ({', '.join(changed)}), so the "
                    "predictions may differ from the run's."
                )
        return parts

    def _apply_settings(self, parts: Config) -> None:
        for setting in self.settings:
            key, _, text = setting.partition("=")
            *path, name = key.split(".")
            if path[0] in parts:
                try:
                    section = parts
                    for step in path:
                        section = section[step]
                    section[name]  # A misspelt key would change nothing in silence.
                    section[name] = yaml.safe_load(text)
                except (KeyError, TypeError, yaml.YAMLError):
                    raise InputError(
                        f"Cannot use --set {setting}. Name a key of the run."
                    ) from None


def _resolved(value: Any, by_id: dict[str, str]) -> Any:
    """Ours get the place where they live today. One that is not in `by_id` stays a mere id."""
    if isinstance(value, list):
        return [_resolved(own, by_id) for own in value]
    if not isinstance(value, dict):
        return value
    keys = {key: _resolved(own, by_id) for key, own in value.items()}
    if "_target_" in keys:
        name = component_id(str(keys["_target_"]))
        keys["_target_"] = target = by_id.get(name, name)
        if is_built_in(target):
            taken = Signature.of(load_target(target)).parameters
            keys |= {key: own for key, own in NO_FIRST_WEIGHTS.items() if key in taken}
    return keys
