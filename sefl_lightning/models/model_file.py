"""model.safetensors: a trained encoder and head, with class names and preprocessing."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors.torch import save
from torch import nn

from sefl_lightning.atomic import atomic_write
from sefl_lightning.models.encoder import Preprocessing

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Classifier:
    """`head(encoder(preprocessing(pixels)))` gives a score for each class."""

    preprocessing: Preprocessing
    encoder: nn.Module
    head: nn.Sequential


def save_model(
    path: Path, model: Classifier, classes: list[str], encoder_settings: dict[str, Any]
) -> None:
    network = nn.ModuleDict({"encoder": model.encoder, "head": model.head})
    tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    description = {
        "format_version": FORMAT_VERSION,
        "classes": classes,
        "preprocessing": asdict(model.preprocessing),
        "encoder": encoder_settings,
        "head": [type(layer).__name__ for layer in model.head],
    }
    # One key: safetensors writes several in an order that changes from run to run.
    metadata = {"sefl_lightning": json.dumps(description)}
    with atomic_write(path) as file:
        file.write(save(tensors, metadata))
