"""sefl-train, and train.py. Nothing slow is imported until the config is known to be good."""

import logging
import os
import re
import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from sefl_lightning.cli.summary import closing_summary
from sefl_lightning.core.errors import InputError, exit_with_cause
from sefl_lightning.core.startup import quick_imports
from sefl_lightning.run import launch, overrides
from sefl_lightning.run.folder import RunFolder
from sefl_lightning.run.resolvers import config_folder

log = logging.getLogger(__name__)


def main() -> None:
    # Hydra would print its own traceback. This makes it raise instead.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    typed = [word for word in sys.argv[1:] if re.match(r"~|[^-].*=", word)]
    # Hydra's parser fails on a flag such as -m between two overrides.
    rest = [word for word in sys.argv[1:] if word not in typed]
    typed = [overrides.with_path_quoted(word) for word in typed]
    sys.argv[1:] = rest + typed

    @hydra.main(str(config_folder("conf")), "config", version_base="1.3")
    def train(config: DictConfig) -> None:
        _run_or_report(config, typed)

    with exit_with_cause(), launch.in_plain_words():
        overrides.refuse_malformed(typed)
        train()


def _run_or_report(config: DictConfig, typed: list[str]) -> None:
    context = HydraConfig.get()
    folder = RunFolder(Path(context.runtime.output_dir))
    try:
        _run(config, folder, typed)
    except (KeyboardInterrupt, SystemExit):
        # Lightning would exit with 0 after a SIGTERM.
        cure = f" To go on: resume={folder.path}" if folder.read("run.json") else ""
        sys.exit(f"\nInterrupted.{cure}")
    except Exception as error:
        if context.mode != RunMode.MULTIRUN:
            with exit_with_cause(), launch.in_plain_words():
                raise
        expected = isinstance(error, InputError | OSError)
        log.error(f"Job {context.job.num} failed: {error}", exc_info=not expected)
        raise InputError(
            "Not every job finished: see above. Run the sweep again for those left."
        ) from None
    finally:
        folder.remove_if_unused()


def _run(composed: DictConfig, folder: RunFolder, typed: list[str]) -> None:
    context = HydraConfig.get()
    with quick_imports():
        config, resumed = launch.settle(composed, context)

        from sefl_lightning.run.job import run_job
        from sefl_lightning.run.tracking import Labels

    labels = Labels()
    if context.mode == RunMode.MULTIRUN:
        labels = Labels(folder.path.parent.name, overrides.setting(context, typed))
    folder = resumed or folder
    if result := run_job(config, folder, labels, resuming=bool(resumed)):
        print(closing_summary(result, folder.path))
