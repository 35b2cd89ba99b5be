"""Saves a checkpoint between rounds."""

import time
from pathlib import Path

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from sefl_lightning.callbacks.stopping import Stopping


class Checkpointer(Checkpoint):
    """Now and then, and after the last round. It must follow every callback with state."""

    def __init__(self, path: Path, seconds: float, stopping: Stopping) -> None:
        self._path, self._seconds, self._stopping = path, seconds, stopping
        self._saved_at = time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        last = trainer.current_epoch + 1 == trainer.max_epochs or self._stopping.reason
        if last or time.monotonic() - self._saved_at >= self._seconds:
            trainer.save_checkpoint(self._path, weights_only=False)
            self._saved_at = time.monotonic()
