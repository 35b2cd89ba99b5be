"""One class for each sample, by cross-entropy."""

from collections.abc import Sequence
from typing import Annotated, Any

import torch
from torch import Tensor
from torch.nn import functional
from torchmetrics import Metric

from sefl_lightning.core.checks import whole
from sefl_lightning.core.errors import InputError, require
from sefl_lightning.core.limits import MAX_CLASSES
from sefl_lightning.core.structure import describe
from sefl_lightning.objectives.objective import Objective, per_sample


class Classification(Objective):
    headline = "accuracy"

    def __init__(self, classes: Annotated[int, whole(2, MAX_CLASSES)] | None = None) -> None:
        self.outputs = classes

    def setup(self, targets: Any, classes: Sequence[str]) -> None:
        require(
            classes,
            f"Classification needs each target to be one whole number from 0 to {MAX_CLASSES - 1}, "
            f"and a batch of targets is {describe(targets)}. Convert them, or use "
            "objective=regression or your own.",
        )
        self.outputs = self.outputs or len(classes)
        require(
            self.outputs >= len(classes),
            f"The data has {len(classes)} classes. Raise objective.classes, or leave it out.",
        )
        self.class_names = [*classes, *map(str, range(len(classes), self.outputs))]

    @per_sample
    def loss(self, outputs: Any, targets: Any) -> Tensor:
        wanted = (len(targets), self.outputs)
        if not isinstance(outputs, Tensor) or (self.outputs and outputs.shape != wanted):
            raise InputError(
                f"The model gives {describe(outputs)}, and classification needs {wanted}: a score "
                "for each class. Change the model's last layer, or set objective.classes."
            )
        return functional.cross_entropy(outputs, targets.flatten().long(), reduction="none")

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(dim=1)

    def metrics(self) -> dict[str, Metric]:
        return {"accuracy": ClassScores(len(self.class_names))}


class ClassScores(Metric):
    """In float64: torchmetrics' own 9 out of 10 is a float32 that falls short of a 0.9 target.

    Macro means leave out a class that is neither present nor predicted.
    """

    higher_is_better = True
    full_state_update = False
    counts: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.add_state("counts", torch.zeros(3, classes, dtype=torch.long), "sum")

    def update(self, predictions: Tensor, targets: Tensor) -> None:
        targets = targets.flatten().long()
        parts = (targets[predictions == targets], predictions, targets)
        self.counts += torch.stack([own.bincount(minlength=self.counts.shape[1]) for own in parts])

    def compute(self) -> dict[str, Tensor]:
        right, predicted, present = self.counts[:, self.counts.any(dim=0)].double()
        return {
            "accuracy": right.sum() / present.sum(),
            "macro_f1": (2 * right / (predicted + present)).mean(),
            "macro_precision": (right / predicted.clamp(min=1)).mean(),
            "macro_recall": (right / present.clamp(min=1)).mean(),
        }
