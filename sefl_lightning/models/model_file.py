"""model.safetensors: a trained encoder and head, with class names and preprocessing."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.core.structure import call
from sefl_lightning.models import conv_head, resnet, small
from sefl_lightning.models.encoder import Encoder, Preprocessing
from sefl_lightning.models.heads import UnitLength
from sefl_lightning.models.timm_encoder import timm_encoder
from sefl_lightning.models.weights import Weights, read_weights
from sefl_lightning.storage.atomic import atomic_write

FORMAT_VERSION = 1
# A file only ever names one of these. It cannot have anything imported.
ENCODERS: dict[str, Callable[[str, int, int], Encoder]] = {
    "resnet.resnet": lambda name, size, _: resnet.resnet(name, size, pretrained=False),
    "resnet.shallow": lambda _, size, __: resnet.shallow(size, pretrained=False),
    "resnet.early": lambda _, size, __: resnet.early(size, pretrained=False),
    "small.cnn": lambda _, size, channels: small.cnn(size, channels),
    "small.mlp": lambda _, size, channels: small.mlp(size, channels),
    "timm_encoder.timm_encoder": lambda name, size, _: timm_encoder(name, size, pretrained=False),
}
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


@dataclass(frozen=True)
class SavedModel:
    classifier: Classifier
    classes: list[str]
    shrink_to: int | None
    """The shorter side to which images were shrunk on reading, if any."""
    precision: str
    """The one in which the run scored its encoder: fp32, bf16 or int8."""


def save_model(path: Path, model: SavedModel, encoder_settings: dict[str, Any]) -> None:
    classifier = model.classifier
    tensors = {
        name: tensor.cpu().contiguous().clone() for name, tensor in classifier.state_dict().items()
    }
    description = {
        "format_version": FORMAT_VERSION,
        "classes": model.classes,
        "shrink_to": model.shrink_to,
        "precision": model.precision,
        "preprocessing": classifier.preprocessing and asdict(classifier.preprocessing),
        "encoder": {key: encoder_settings.get(key) for key in ("name", "_target_")},
        "encoder_layers": _kinds(classifier.encoder),
        "head": _kinds(classifier.head),
    }
    # One key: safetensors writes several in an order that changes from run to run.
    metadata = {"sefl_lightning": json.dumps(description)}
    with atomic_write(path) as file:
        file.write(save(tensors, metadata))


def _kinds(layers: nn.Module) -> list[str]:
    return [
        type(own).__name__ for own in (layers if isinstance(layers, nn.Sequential) else [layers])
    ]


def load_model(path: Path) -> SavedModel:
    """`path` is the file, or the folder of a finished run."""
    path = path / "model.safetensors" if path.is_dir() else path
    require(path.is_file(), f"There is no {path}. Name the folder of a finished run.")
    try:
        with safe_open(path, "pt") as file:
            description = json.loads(file.metadata()["sefl_lightning"])
        require(
            description["format_version"] == FORMAT_VERSION,
            f"{path} is from a later release of sefl-lightning. Upgrade it.",
        )
        classifier = _rebuild(description, read_weights(path), path)
        details = (description[key] for key in ("classes", "shrink_to", "precision"))
        return SavedModel(classifier.eval(), *details)
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError):
        raise InputError(
            f"{path} is corrupt or not a model of ours. Restore it, or run it again."
        ) from None


def _rebuild(description: dict[str, Any], tensors: Weights, path: Path) -> Classifier:
    kind = description["encoder"]["_target_"].removeprefix("sefl_lightning.models.")
    not_ours = (
        f"{path} has an encoder or head of your own. "
        "Load its tensors into your classes with safetensors."
    )
    require(kind in ENCODERS and set(description["head"]) <= set(HEAD_LAYERS), not_ours)
    preprocessing = Preprocessing(**description["preprocessing"])
    encoder = ENCODERS[kind](
        description["encoder"]["name"], preprocessing.image_size, len(preprocessing.mean)
    )
    head = nn.Sequential()
    for position, layer in enumerate(description["head"]):
        prefix = f"head.{position}."
        own = {
            name.removeprefix(prefix): tensors[name] for name in tensors if name.startswith(prefix)
        }
        head.append(HEAD_LAYERS[layer](own))
    # A method may use only the first layers. A file that does not list them uses all.
    listed = description.get("encoder_layers", _kinds(encoder.layers))
    layers = encoder.layers[: len(listed)]
    require(_kinds(layers) == listed, not_ours)
    classifier = Classifier(preprocessing, layers, head)
    classifier.load_state_dict(tensors)
    return classifier
