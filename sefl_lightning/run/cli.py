"""sefl-train, and train.py. Nothing slow is imported until the config is known to be good."""

import logging
import os
import re
import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from sefl_lightning.errors import InputError, exit_with_cause
from sefl_lightning.run import overrides, user_code
from sefl_lightning.run.checks import check
from sefl_lightning.run.folder import RunFolder
from sefl_lightning.run.resolvers import config_folder, register_resolvers
from sefl_lightning.run.settings import in_effect, plain
from sefl_lightning.run.summary import closing_summary

log = logging.getLogger(__name__)
# On import, because a launcher's workers only import this module.
register_resolvers()


def main() -> None:
    # Hydra would print its own traceback. This makes it raise instead.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    typed = [word for word in sys.argv[1:] if "=" in word and not word.startswith("-")]
    # Hydra's parser fails on a flag such as -m between two overrides.
    sys.argv[1:] = [word for word in sys.argv[1:] if word not in typed] + typed

    @hydra.main(str(config_folder("conf")), "config", version_base="1.3")
    def train(config: DictConfig) -> None:
        _run_or_report(config, typed)

    with exit_with_cause():
        try:
            overrides.refuse_malformed(typed)
            train()
        except (HydraException, OmegaConfBaseException) as error:
            raise _in_plain_words(error) from None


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
            with exit_with_cause():
                raise
        expected = isinstance(error, InputError | OSError)
        log.error(f"Job {context.job.num} failed: {error}", exc_info=not expected)
        raise InputError(
            "Not every job finished: see above. Run the sweep again for those left."
        ) from None
    finally:
        folder.remove_if_unused()


def _run(composed: DictConfig, folder: RunFolder, typed: list[str]) -> None:
    context, config = HydraConfig.get(), plain(composed)
    check(config)
    user_code.refuse_hidden_configs(context)
    user_code.put_on_path(context)
    resuming = config["resume"] is not None
    if resuming:
        folder = RunFolder(Path(str(config["resume"])).expanduser().absolute())
        keys = [override.key_or_group for override in overrides.parse(context.overrides.task)]
        check(config := folder.resumed_config(config, keys))
    effective = in_effect(config)
    overrides.refuse_unused_keys(config, effective)

    from sefl_lightning.run.job import run_job
    from sefl_lightning.run.tracking import Labels

    labels = Labels()
    if context.mode == RunMode.MULTIRUN:
        labels = Labels(folder.path.parent.name, overrides.setting(context, typed))
    print(closing_summary(run_job(effective, folder, labels, resuming), folder.path))


def _in_plain_words(error: Exception) -> InputError:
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
