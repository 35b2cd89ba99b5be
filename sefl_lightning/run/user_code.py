"""Components that a user keeps outside the package, and which of them a stored run may use."""

import importlib
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from sefl_lightning.core.errors import require
from sefl_lightning.core.source import forget_edited_modules, forget_modules_in
from sefl_lightning.run.components import present_target
from sefl_lightning.run.options import (
    COMPONENTS,
    Config,
    chosen_files,
    config_folder,
    named_targets,
    targets_in,
)

_on_path: list[str] = []


def built_in_folders() -> list[Path]:
    return [config_folder("conf"), config_folder("multirun")]


def user_folders(hydra: Any) -> list[Path]:
    sources = hydra.runtime.config_sources
    folders = [Path(source.path) for source in sources if source.provider.endswith("command-line")]
    return [folder for folder in folders if folder not in built_in_folders()]


def put_on_path(folders: Sequence[Path]) -> None:
    """With the working folder, and last, so that a stray file cannot stand in for a library.

    A process may make several runs. None gets a module from an earlier one's folder, or from a file
    that has been edited since.
    """
    wanted = [str(folder.absolute()) for folder in (*folders, Path.cwd())]
    for folder in [folder for folder in _on_path if folder not in wanted]:
        _on_path.remove(folder)
        sys.path[:] = [own for own in sys.path if own != folder]
        forget_modules_in(Path(folder))
    forget_edited_modules()
    importlib.invalidate_caches()
    for folder in wanted:
        if folder not in sys.path:
            sys.path.append(folder)
            _on_path.append(folder)


def refuse_hidden_configs(hydra: Any) -> None:
    """Hydra prefers our YAML to a user's of the same name, and says nothing."""
    for name, path in chosen_files(dict(hydra.runtime.choices), user_folders(hydra)):
        require(
            not any((own / name).exists() for own in built_in_folders()),
            f"{path} has a built-in option's name, and would be ignored. Rename it.",
        )


def refuse_untrusted(
    stored: Config, folders: Sequence[Path], named: Collection[str], cure: str
) -> None:
    """A run may be a stranger's. It can use only what our YAML files, or the user, also name."""
    trusted = {*named_targets([config_folder("conf"), *folders]), *named}
    for group, section in stored.items():
        for target in targets_in(section):
            require(
                (present_target(group, target) if group in COMPONENTS else target) in trusted,
                f"This run uses {target}, which is not built in. If you trust it, "
                + cure.format(group=group, target=target),
            )
