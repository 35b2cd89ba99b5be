"""What every objective provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torchmetrics import Metric

from sefl_lightning.core.structure import call


class Objective(ABC):
    """Subclasses give `loss` and `metrics`. The rest has defaults."""

    headline: str | None = None
    """The metric that ranks runs. By default, the first."""
    higher_is_better: bool | None = None
    """For the headline. By default, as its torchmetrics class says."""
    outputs: int | None = None
    """How many values a head gives for each sample. `setup` reads it off the data."""
    class_names: Sequence[str] = ()
    """Set only if each sample's prediction is one of them."""

    def setup(self, targets: Any, classes: Sequence[str]) -> None:
        """Called once, with a batch of targets, and the data's classes if its targets are those."""
        if self.outputs is None and classes:
            self.outputs = len(classes)
        elif self.outputs is None and isinstance(targets, Tensor) and targets.is_floating_point():
            self.outputs = targets[0].numel()

    def forward(self, model: nn.Module, inputs: Any, targets: Any) -> Any:
        """The model's outputs for a batch. `targets` is None unless the model is training."""
        return call(model, inputs)

    @abstractmethod
    def loss(self, outputs: Any, targets: Any) -> Tensor | None:
        """One value for each sample, or their mean. None if scoring's outputs cannot give one."""

    def predict(self, outputs: Any) -> Any:
        """What the metrics are given, and what sefl-predict prints."""
        return outputs

    @abstractmethod
    def metrics(self) -> dict[str, Metric]:
        """New metrics, by name. Each gets `update(predictions, targets)`, and may give a dict."""

    @property
    def runs_model_plainly(self) -> bool:
        return type(self).forward is Objective.forward

    @property
    def keeps_samples_apart(self) -> bool:
        """Whether each sample's loss ignores the others, so that vehicles can share a batch."""
        return getattr(type(self).loss, "per_sample", False)


def per_sample(loss: Any) -> Any:
    """Marks a `loss` that gives each sample a value of its own, with no state and no chance."""
    loss.per_sample = True
    return loss
