"""A model's weights as plain tensors, the form in which they travel."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from sefl_lightning.core.errors import InputError

Weights = dict[str, Tensor]


def read_weights(path: Path) -> Weights:
    """Safetensors only: a pickle could run code."""
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"Cannot read the weights in {path} ({error}). Pass a safetensors file."
        ) from None


def weights_of(model: nn.Module) -> Weights:
    """A copy of the parameters and batch-norm statistics. Step counters stay behind."""
    return {
        name: tensor.clone()
        for name, tensor in model.state_dict().items()
        if tensor.is_floating_point()
    }


def load_weights(model: nn.Module, weights: Weights) -> None:
    model.load_state_dict(model.state_dict() | weights)


def average(models: Sequence[Weights], shares: Sequence[float]) -> Weights:
    total = sum(shares)
    mean = {name: torch.zeros_like(tensor) for name, tensor in models[0].items()}
    for model, share in zip(models, shares, strict=True):
        for name, tensor in mean.items():
            tensor.add_(model[name], alpha=share / total)
    return mean


def as_vector(weights: Weights) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in weights.values()])


def from_vector(vector: Tensor, like: Weights) -> Weights:
    parts = vector.split([tensor.numel() for tensor in like.values()])
    return {name: part.view(like[name].shape) for name, part in zip(like, parts, strict=True)}


def weights_digest(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()


def size_in_bytes(weights: Weights) -> int:
    return sum(tensor.nbytes for tensor in weights.values())


def is_finite(weights: Weights) -> bool:
    """By sums, which is quick and also catches values so large that they overflow."""
    return not weights or bool(
        torch.stack([t.sum().float() for t in weights.values()]).isfinite().all()
    )
