"""Components that a user keeps outside the package, beside a --config-dir."""

import sys
from pathlib import Path
from typing import Any

from sefl_lightning.errors import require


def _config_dirs(hydra: Any, provider: str) -> list[Path]:
    return [
        Path(source.path) for source in hydra.runtime.config_sources if source.provider == provider
    ]


def put_on_path(hydra: Any) -> None:
    """Last on the path, so that a stray file cannot stand in for a library."""
    for folder in (*_config_dirs(hydra, "command-line"), Path(hydra.runtime.cwd)):
        if str(folder) not in sys.path:
            sys.path.append(str(folder))


def refuse_hidden_configs(hydra: Any) -> None:
    """Hydra prefers our YAML to a user's of the same name, and says nothing."""
    built_in = [*_config_dirs(hydra, "main"), *_config_dirs(hydra, "hydra.searchpath in main")]
    for group, option in hydra.runtime.choices.items():
        name = f"{group}/{option}.yaml"
        for folder in _config_dirs(hydra, "command-line"):
            hidden = folder not in built_in and any((own / name).exists() for own in built_in)
            require(
                not (hidden and (folder / name).exists()),
                f"{folder / name} has the name of a built-in option, and would be ignored. Rename it.",
            )
