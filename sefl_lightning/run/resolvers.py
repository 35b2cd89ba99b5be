"""The ${sefl.*} interpolations that conf/config.yaml uses."""

import os
from collections.abc import Callable
from pathlib import Path

import platformdirs
from omegaconf import DictConfig, OmegaConf

from sefl_lightning.run.options import config_folder


def _default_folder(stamp: str, job_folder: Callable[..., str], *, _root_: DictConfig) -> str:
    """SLURM requeues a job by running its command again, which must then find its checkpoint."""
    if _root_.resume is not None:
        return str(Path(str(_root_.resume)).expanduser())
    if job := os.environ.get("SLURM_JOB_ID"):
        return f"outputs/slurm-{job}/{job_folder(_root_=_root_)}"
    return f"outputs/{stamp}"


def register_resolvers() -> None:
    _register(
        {
            "folder": lambda name: str(config_folder(name)),
            "cache": lambda: platformdirs.user_cache_dir("sefl-lightning"),
            "or": lambda value, otherwise: otherwise if value is None else str(value),
        }
    )


def register_run_folders(job_folder: Callable[..., str]) -> None:
    _register(
        {
            "job": job_folder,
            "run": lambda stamp, *, _root_: _default_folder(stamp, job_folder, _root_=_root_),
        }
    )


def _register(resolvers: dict[str, Callable[..., str]]) -> None:
    for name, resolver in resolvers.items():
        OmegaConf.register_new_resolver(f"sefl.{name}", resolver, replace=True)
