"""The `aggregation` group: how several models, or changes to one, become one."""

from collections.abc import Sequence
from typing import Protocol

from sefl_lightning.models.weights import Weights, average


class Aggregation(Protocol):
    def __call__(self, models: Sequence[Weights], shares: Sequence[float]) -> Weights:
        """`shares` say how much each counts, in any unit. Batch-norm statistics are included."""


class Mean:
    def __call__(self, models: Sequence[Weights], shares: Sequence[float]) -> Weights:
        return average(models, shares)
