"""Weights & Biases: online with a key, offline without, and never a prompt."""

import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger

from sefl_lightning.run.settings import Config

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labels:
    """How a job stands in its sweep."""

    sweep: str | None = None
    setting: str | None = None
    """The values of the keys that the sweep varies, all but the seed."""


@contextmanager
def tracking(
    config: Config, labels: Labels, folder: Path, run_id: str, config_hash: str
) -> Iterator[Logger | None]:
    if config["logger"]["name"] != "wandb":
        yield None
        return
    import wandb

    name = labels.setting or f"{config['method']['name']} {config['encoder']['name']}"
    options: dict[str, Any] = {
        "project": config["logger"]["project"],
        "entity": config["logger"]["entity"],
        "id": run_id,
        "name": f"{name} seed={config['seed']}",
        "group": labels.sweep,
        "dir": folder,
        "config": config | {"setting": name, "config_hash": config_hash},
    }
    run = None
    settings = wandb.Settings(silent=True, console="off", x_disable_stats=True)
    try:
        if _may_go_online(config):
            run = wandb.init(**options, resume="allow", settings=settings)
            log.info(f"Weights & Biases: {run.url}")
    except wandb.errors.Error as error:
        log.warning(f"Weights & Biases refused or cannot be reached ({error})")
        wandb.teardown()
    if run is None:
        run = wandb.init(**options, mode="offline", settings=settings)
        log.info(
            f"W&B is offline. To upload: wandb login && wandb sync "
            f"{shlex.quote(str(Path(run.dir).parent))}"
        )
    exit_code = 1
    try:
        run.define_metric("*", step_metric="round")
        yield WandbLogger(experiment=run)
        exit_code = 0
    finally:
        # Without this, a sweep's jobs would merge into one run.
        run.finish(exit_code)


def _may_go_online(config: Config) -> bool:
    import wandb

    if config["logger"]["offline"] or os.environ.get("WANDB_MODE", "online") != "online":
        return False
    return wandb.login(prompt=False, verify=False)
