"""An objective's metrics over a set of samples, as plain numbers."""

import math
import warnings
from typing import Any

from torch import Tensor

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.objectives.objective import Objective


class Tally:
    """Takes batch after batch, on the CPU."""

    def __init__(self, objective: Objective) -> None:
        self._metrics = dict(objective.metrics().items())
        for metric in self._metrics.values():
            metric.reset()
            metric._to_sync = False  # Every process sees every batch.
        self._loss, self._counted = 0.0, 0

    def add(self, predictions: Any, targets: Any, losses: Tensor | None) -> None:
        for metric in self._metrics.values():
            metric.update(predictions, targets)
        if losses is not None:
            self._loss += float(losses.double().sum())
            self._counted += len(losses)

    def scores(self) -> dict[str, float | None]:
        """None stands for a value that is not finite. What is not one number is left out."""
        found: dict[str, Any] = {}
        for name, metric in self._metrics.items():
            with warnings.catch_warnings(action="ignore"):
                value = metric.compute()
            if not isinstance(value, dict):
                found[name] = value
            else:
                prefix = "" if name in value else f"{name}_"
                found |= {f"{prefix}{key}": own for key, own in value.items() if key != "classes"}
        if self._counted:
            found["loss"] = self._loss / self._counted
        numbers = {
            name: float(value)
            for name, value in found.items()
            if isinstance(value, int | float) or (isinstance(value, Tensor) and value.numel() == 1)
        }
        return {name: value if math.isfinite(value) else None for name, value in numbers.items()}


def headline_of(objective: Objective) -> tuple[str, bool]:
    """The name of the metric that ranks runs, and whether higher is better."""
    metrics, kind = dict(objective.metrics().items()), type(objective).__name__
    require(metrics, f"{kind}.metrics gives no metric. Return at least one, by name.")
    name = objective.headline or next(iter(metrics))
    higher = objective.higher_is_better
    if higher is None:
        higher = False if name == "loss" else getattr(metrics.get(name), "higher_is_better", None)
    if higher is None:
        raise InputError(f"Is a higher {name} better? Set higher_is_better on {kind}.")
    return name, higher
