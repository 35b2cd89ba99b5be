"""Collects the predictions of Lightning's validation and test loops."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torchmetrics.functional import classification

from sefl_lightning.data.datamodule import ImageDataModule

MACRO_METRICS = {
    "macro_f1": classification.multiclass_f1_score,
    "macro_precision": classification.multiclass_precision,
    "macro_recall": classification.multiclass_recall,
}
METRICS = ("accuracy", *MACRO_METRICS)


class Scoreboard(Callback):
    def __init__(self, data: ImageDataModule) -> None:
        self._labels, self._classes = data.corpus.labels, len(data.corpus.classes)
        self.predictions = np.full(len(self._labels), -1)
        self.round = 0
        """The round that `predictions` are from."""

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        *_: Any,
        **__: Any,
    ) -> None:
        self.predictions[batch] = outputs.cpu().numpy()
        self.round = trainer.current_epoch + 1

    on_test_batch_end = on_validation_batch_end

    def correct(self, rows: np.ndarray) -> np.ndarray:
        return self.predictions[rows] == self._labels[rows]

    def metrics(self, rows: np.ndarray) -> dict[str, float]:
        if not len(rows):
            return {}
        pair = torch.from_numpy(self.predictions[rows]), torch.from_numpy(self._labels[rows])
        with _any_algorithm():
            macro = {
                name: float(metric(*pair, self._classes)) for name, metric in MACRO_METRICS.items()
            }
        return {"accuracy": float(self.correct(rows).mean())} | macro


@contextmanager
def _any_algorithm() -> Iterator[None]:
    """When determinism is asked for, torchmetrics counts in rows × classes² of memory."""
    mode = torch.get_deterministic_debug_mode()
    if mode:
        torch.set_deterministic_debug_mode(0)
    try:
        yield
    finally:
        if mode:
            torch.set_deterministic_debug_mode(mode)
