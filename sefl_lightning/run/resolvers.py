"""The ${sefl.*} interpolations that conf/config.yaml uses."""

import os
from collections.abc import Callable
from pathlib import Path

import platformdirs
from omegaconf import DictConfig, OmegaConf

from sefl_lightning.core.startup import quick_imports
from sefl_lightning.run.checks import check
from sefl_lightning.run.settings import in_effect, job_folder, plain
from sefl_lightning.run.user_code import put_on_path


def config_folder(name: str) -> Path:
    """conf/ or multirun/: inside the package once it is built, beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


def _job_folder(*, _root_: DictConfig) -> str:
    try:
        check(config := plain(_root_))
        put_on_path(_root_.hydra)
        with quick_imports():
            return job_folder(in_effect(config))
    except Exception:
        # An error here would end the sweep. The job meets it again, and fails alone.
        return f"invalid-{_root_.hydra.job.get('num', 0)}"


def _default_folder(stamp: str, *, _root_: DictConfig) -> str:
    """SLURM requeues a job by running its command again, which must then find its checkpoint."""
    if _root_.resume is not None:
        return str(Path(str(_root_.resume)).expanduser())
    if job := os.environ.get("SLURM_JOB_ID"):
        return f"outputs/slurm-{job}/{_job_folder(_root_=_root_)}"
    return f"outputs/{stamp}"


def register_resolvers() -> None:
    resolvers: dict[str, Callable[..., str]] = {
        "folder": lambda name: str(config_folder(name)),
        "cache": lambda: platformdirs.user_cache_dir("sefl-lightning"),
        "or": lambda value, otherwise: otherwise if value is None else str(value),
        "job": _job_folder,
        "run": _default_folder,
    }
    for name, resolver in resolvers.items():
        OmegaConf.register_new_resolver(f"sefl.{name}", resolver, replace=True)
