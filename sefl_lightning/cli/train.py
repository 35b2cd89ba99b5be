"""sefl-train, and train.py. Nothing slow is imported until the config is known to be good."""

import argparse
import logging
import os
import re
import sys
from contextlib import ExitStack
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
from sefl_lightning.run.options import config_folder, declare_keys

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
    def train(config: DictConfig) -> float | None:
        """Hydra's sweepers get the headline metric on the validation data."""
        return _run_or_report(config, typed)

    with exit_with_cause(), launch.in_plain_words():
        overrides.refuse_malformed(typed)
        declare_keys(_config_dirs(rest))
        train()


def _config_dirs(flags: list[str]) -> list[Path]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--config-dir", "-cd", type=Path, action="append", default=[])
    return parser.parse_known_args([own for own in flags if own != "-c"])[0].config_dir


def _run_or_report(config: DictConfig, typed: list[str]) -> float | None:
    context = HydraConfig.get()
    path = Path(context.runtime.output_dir)
    in_sweep = context.mode == RunMode.MULTIRUN
    folder = RunFolder(path, named_by_job=in_sweep or path.parent.name.startswith("slurm-"))
    try:
        return _run(config, folder, typed)
    except (KeyboardInterrupt, SystemExit):
        # Lightning would exit with 0 after a SIGTERM.
        used = folder.in_use
        cure = f" To go on: resume={used.path}" if used.read("run.json") else ""
        sys.exit(f"\nInterrupted.{cure}")
    except Exception as error:
        if not in_sweep:
            with exit_with_cause(), launch.in_plain_words():
                raise
        expected = isinstance(error, InputError | OSError)
        log.error(f"Job {context.job.num} failed: {error}", exc_info=not expected)
        raise InputError(
            "Not every job finished: see above. Run the sweep again for those left."
        ) from None
    finally:
        folder.remove_if_unused()


def _run(composed: DictConfig, folder: RunFolder, typed: list[str]) -> float | None:
    context = HydraConfig.get()
    with quick_imports():
        config, resumed, notes = launch.settle(composed, context)
        for note in notes:
            log.warning(note)

        from sefl_lightning.run.gpus import with_least_used_gpus
        from sefl_lightning.run.job import run_job
        from sefl_lightning.run.tracking import Labels

    with ExitStack() as stack:
        labels = Labels()
        if context.mode == RunMode.MULTIRUN:
            labels = Labels(folder.path.parent.name, overrides.setting(context, typed))
            config = stack.enter_context(with_least_used_gpus(config, folder.path.parent))
        outcome = run_job(config, resumed or folder, labels, resuming=bool(resumed))
    if outcome is None:
        return None
    print(closing_summary(outcome.result, outcome.folder))
    return outcome.validation_score
