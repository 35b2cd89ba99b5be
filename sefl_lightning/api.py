"""For notebooks: run a config, and load results as data frames. Bad input raises InputError."""

from pathlib import Path

from sefl_lightning.cli.check import check_method
from sefl_lightning.core.errors import InputError
from sefl_lightning.report.frames import load_runs
from sefl_lightning.run import launch
from sefl_lightning.run.folder import RunFolder
from sefl_lightning.run.overrides import with_path_quoted

__all__ = ["InputError", "check_method", "load_runs", "train"]


def train(
    *overrides: str, folder: str | Path | None = None, config_dir: str | Path | None = None
) -> Path:
    """One run, with overrides as on the command line. Returns the folder of its results."""
    config, resumed, default = launch.compose(
        [with_path_quoted(word) for word in overrides], config_dir
    )

    from sefl_lightning.run.job import run_job
    from sefl_lightning.run.tracking import Labels

    chosen = resumed or RunFolder(Path(folder or default).absolute())
    try:
        run_job(config, chosen, Labels(), resuming=bool(resumed))
    finally:
        chosen.remove_if_unused()
    return chosen.path
