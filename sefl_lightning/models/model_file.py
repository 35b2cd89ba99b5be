"""What model.safetensors holds: a trained encoder and head, with their preprocessing."""

from collections.abc import Callable
from typing import Any

from torch import nn

from sefl_lightning.core.structure import call
from sefl_lightning.models import conv_head
from sefl_lightning.models.encoder import Encoder, Preprocessing
from sefl_lightning.models.heads import UnitLength
from sefl_lightning.models.weights import Weights

# Each is made from its own tensors.
HEAD_LAYERS: dict[str, Callable[[Weights], nn.Module]] = {
    "UnitLength": lambda _: UnitLength(),
    "UnitPower": lambda _: conv_head.UnitPower(),
    "Subspace": lambda own: conv_head.Subspace(own["directions"]),
    "ReLU": lambda _: nn.ReLU(),
    "Flatten": lambda _: nn.Flatten(),
    "Halving": lambda _: conv_head.Halving(),
    "MeanOverPositions": lambda _: conv_head.MeanOverPositions(),
    "BatchNorm2d": lambda own: nn.BatchNorm2d(len(own["weight"])),
    "Linear": lambda own: nn.Linear(own["weight"].shape[1], len(own["weight"]), "bias" in own),
    "Convolution": lambda own: conv_head.Convolution(
        own["weight"].shape[1], len(own["weight"]), own["weight"].shape[2], "bias" in own
    ),
}


class Classifier(nn.Module):
    """The whole trained network, whatever its objective.

    With `preprocessing` it reads uint8 pixels (N, size, size, channels), and otherwise a batch of
    the user's inputs. A model that has no separate head is all `encoder`.
    """

    def __init__(
        self, preprocessing: Preprocessing | None, encoder: nn.Module, head: nn.Sequential
    ) -> None:
        super().__init__()
        self.preprocessing, self.encoder, self.head = preprocessing, encoder, head

    def forward(self, inputs: Any) -> Any:
        if self.preprocessing:
            inputs = self.preprocessing(inputs).contiguous()
        return self.head(call(self.encoder, inputs))


def as_classifier(
    model: nn.Module, preprocessing: Preprocessing | None, encoder: Encoder | None
) -> Classifier:
    """Split at the head, if `model` is the encoder with one."""
    if encoder and type(model) is nn.Sequential and len(model) == 2 and model[0] is encoder.layers:
        return Classifier(preprocessing, model[0], nn.Sequential(model[1]))
    return Classifier(preprocessing, model, nn.Sequential())


def layer_kinds(layers: nn.Module) -> list[str]:
    """A lazy layer goes by the class that it turns into."""
    listed = layers if isinstance(layers, nn.Sequential) else [layers]
    return [(getattr(own, "cls_to_become", None) or type(own)).__name__ for own in listed]
