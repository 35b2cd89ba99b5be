"""Heads, and the layers that condition their input."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from sefl_lightning.models.encoder import Encoder

# Keeps a feature that is almost always zero from being blown up into noise.
VARIANCE_FLOOR = 0.01


def with_head(encoder: Encoder, outputs: int) -> nn.Sequential:
    head = nn.Linear(encoder.profile.output_shape[0], outputs)
    return nn.Sequential(OrderedDict(encoder=encoder.layers, head=head))


def zero_linear(features: int, classes: int) -> nn.Linear:
    """A head that every party can start from without being sent it."""
    head = nn.Linear(features, classes)
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    return head


class UnitLength(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.normalize(features, dim=1)


class Standardiser(nn.Module):
    """Zero mean and unit variance for each feature, from statistics that arrive in parts."""

    count: Tensor
    sums: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("sums", torch.zeros(2, features, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))

    def observe(self, count: float, mean: Tensor, variance: Tensor) -> None:
        self.count += count
        self.sums += count * torch.stack([mean.double(), variance + mean.double() ** 2])
        mean, variance = self.moments()
        self.mean.copy_(mean)
        if variance.mean() > 1e-12 * mean.square().mean():
            self.scale.copy_((variance + VARIANCE_FLOOR * variance.mean()).rsqrt())

    def moments(self) -> tuple[Tensor, Tensor]:
        mean, square = self.sums / self.count
        return mean, (square - mean**2).clamp(min=0)

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean).mul_(self.scale)

    def fold(self, head: dict[str, Tensor]) -> dict[str, Tensor]:
        """From a linear head on standardised features to the same function of raw ones."""
        weight = head["weight"] * self.scale
        return {"weight": weight, "bias": head["bias"] - weight @ self.mean}

    def unfold(self, head: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            "weight": head["weight"] / self.scale,
            "bias": head["bias"] + head["weight"] @ self.mean,
        }
