"""Components that a user keeps outside the package, beside a --config-dir."""

import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hydra.utils import get_object

from sefl_lightning.core.errors import require
from sefl_lightning.run.settings import COMPONENTS, Config


def _user_folders(hydra: Any) -> list[Path]:
    sources = hydra.runtime.config_sources
    return [Path(source.path) for source in sources if source.provider.endswith("command-line")]


def put_on_path(hydra: Any) -> None:
    """Last on the path, so that a stray file cannot stand in for a library."""
    for folder in (*_user_folders(hydra), Path(hydra.runtime.cwd)):
        if str(folder) not in sys.path:
            sys.path.append(str(folder))


def refuse_hidden_configs(hydra: Any, built_in: list[Path]) -> None:
    """Hydra prefers our YAML to a user's of the same name, and says nothing."""
    for group, option in hydra.runtime.choices.items():
        name = f"{group}/{option}.yaml"
        hides = any((own / name).exists() for own in built_in)
        for folder in _user_folders(hydra):
            require(
                not (hides and folder not in built_in and (folder / name).exists()),
                f"{folder / name} has a built-in option's name, and would be ignored. Rename it.",
            )


def refuse_foreign_targets(saved: Config, asked: Config, conf: Path) -> None:
    """A run's folder may be a stranger's, so it cannot have a library's functions called."""
    for group in COMPONENTS:
        target = saved[group]["_target_"]
        ours = any(
            f"_target_: {target}\n" in path.read_text("utf-8") for path in (conf / group).iterdir()
        )
        require(
            ours or target == asked[group].get("_target_") or _is_users_own(target),
            f"This run uses {target}, which is neither built in nor a module of yours. If you "
            f"trust it, resume with its --config-dir and {group}={saved[group]['name']}.",
        )


def _is_users_own(target: str) -> bool:
    """Defined in a module that is on the path, but is no installed library."""
    package = target.partition(".")[0]
    spec = find_spec(package)
    if not (spec and spec.has_location and spec.origin) or package == "sefl_lightning":
        return False
    libraries = [
        sysconfig.get_path(kind) for kind in ("stdlib", "platstdlib", "purelib", "platlib")
    ]
    if any(Path(spec.origin).is_relative_to(folder) for folder in libraries):
        return False
    return getattr(get_object(target), "__module__", "").partition(".")[0] == package
