"""The run's loggers. Weights & Biases is online with a key, offline without, and never prompts."""

import logging
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger

from sefl_lightning.core.errors import require
from sefl_lightning.run.components import build_with_needs
from sefl_lightning.run.options import Config
from sefl_lightning.run.settings import entries

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labels:
    """How a job stands in its sweep."""

    sweep: str | None = None
    setting: str | None = None
    """The values of the keys that the sweep varies, all but the seed."""


class RoundLogger(WandbLogger):
    """W&B's own step is the round, so a resumed run goes on from where it was, even offline."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.experiment.log(dict(metrics), step=step, commit=True)


@contextmanager
def tracking(
    config: Config, labels: Labels, folder: Path, run_id: str, config_hash: str
) -> Iterator[list[Logger]]:
    own = config["logger"]
    network = config["encoder" if config["model"]["name"] == "encoder" else "model"]["name"]
    name = labels.setting or f"{config['method']['name']} {network}"
    described = config | {"setting": name, "config_hash": config_hash}
    loggers = [_build(entry, folder) for entry in entries(own)]
    for logger in loggers:
        logger.log_hyperparams(described)
    wanted = own.get("name") == "wandb" and "_target_" not in own
    if wanted and os.environ.get("WANDB_MODE") != "disabled":
        loggers.append(_start_wandb(described, labels, folder, run_id))
    exit_code = 1
    try:
        yield loggers
        exit_code = 0
    finally:
        for logger in loggers:
            if isinstance(logger, WandbLogger):  # Or a sweep's jobs would merge into one run.
                logger.experiment.finish(exit_code)
            else:
                logger.finalize("failed" if exit_code else "success")


def log_summary(loggers: list[Logger], result: dict[str, Any]) -> None:
    summary = {
        "traffic_mib": (result["uplink_bytes"] + result["downlink_bytes"]) / 2**20,
        "seconds_a_round": result["simulated_seconds"] / result["rounds"],
        "setup_bytes": result["setup_bytes"],
    }
    for logger in loggers:
        if isinstance(logger, WandbLogger):
            logger.experiment.summary.update(summary)


def _build(entry: Config, folder: Path) -> Logger:
    logger = build_with_needs(entry, "logger", save_dir=str(folder))
    require(isinstance(logger, Logger), f"{entry['_target_']} is not a Lightning logger. Name one.")
    return logger


def _start_wandb(config: Config, labels: Labels, folder: Path, run_id: str) -> Logger:
    import wandb

    options: dict[str, Any] = {
        "project": config["logger"]["project"],
        "entity": config["logger"]["entity"],
        "id": run_id,
        "name": f"{config['setting']} seed={config['seed']}",
        "group": labels.sweep,
        "dir": folder,
        "config": config,
        "resume": "allow",
        "settings": wandb.Settings(silent=True, console="off", x_disable_stats=True),
    }
    run = None
    try:
        if _may_go_online(config):
            run = wandb.init(**options)
            log.info(f"Weights & Biases: {run.url}")
    except wandb.errors.Error as error:
        log.warning(f"Weights & Biases refused or cannot be reached ({error})")
        wandb.teardown()
    if run is None:
        run = wandb.init(**options, mode="offline")
        log.info(
            f"W&B is offline. To upload: wandb login && wandb sync "
            f"{shlex.quote(str(Path(run.dir).parent))}"
        )
    run.define_metric("*", step_metric="round")
    return RoundLogger(experiment=run)


def _may_go_online(config: Config) -> bool:
    import wandb

    if config["logger"]["offline"] or os.environ.get("WANDB_MODE", "online") != "online":
        return False
    return wandb.login(prompt=False, verify=False)
