"""One number or several for each sample, by squared error."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import MeanAbsoluteError, MeanSquaredError, Metric

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.core.structure import describe
from sefl_lightning.objectives.objective import Objective, per_sample


class Regression(Objective):
    headline = "rmse"

    def setup(self, targets: Any, classes: Sequence[str]) -> None:
        require(
            isinstance(targets, Tensor),
            f"Regression needs each target to be a number or a tensor, and a batch of targets is "
            f"{describe(targets)}. Convert them, or write an objective of your own.",
        )
        self.outputs = targets[0].numel()

    @per_sample
    def loss(self, outputs: Any, targets: Tensor) -> Tensor:
        errors = _in_shape_of(targets, outputs) - targets
        return errors.square().reshape(len(targets), -1).mean(dim=1)

    def metrics(self) -> dict[str, Metric]:
        return {
            "rmse": RootMeanSquaredError(squared=False).set_dtype(torch.float64),
            "mae": AbsoluteError().set_dtype(torch.float64),
        }


class RootMeanSquaredError(MeanSquaredError):
    def update(self, preds: Tensor, target: Tensor) -> None:
        super().update(preds.flatten().double(), target.flatten().double())


class AbsoluteError(MeanAbsoluteError):
    def update(self, preds: Tensor, target: Tensor) -> None:
        super().update(preds.flatten().double(), target.flatten().double())


def _in_shape_of(targets: Tensor, outputs: Any) -> Tensor:
    """A head's flat row may stand for any shape. Nothing is ever broadcast."""
    if isinstance(outputs, Tensor) and outputs.shape[:1] == targets.shape[:1]:
        flat = outputs.dim() <= 2 and outputs.numel() == targets.numel()
        if flat or outputs.squeeze().shape == targets.squeeze().shape:
            return outputs.reshape(targets.shape)
    raise InputError(
        f"The model gives {describe(outputs)}, and the targets are {describe(targets)}. Regression "
        "needs them in one shape: change the model's last layer."
    )
