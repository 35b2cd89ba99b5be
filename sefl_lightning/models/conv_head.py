"""A small convolutional head for maps of any size, and the layers that condition its input."""

import torch
from torch import Tensor, nn


class UnitPower(nn.Module):
    """Scales each sample's maps to a mean square of 1."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps * (maps.square().mean(dim=(1, 2, 3), keepdim=True) + 1e-12).rsqrt()


class Subspace(nn.Module):
    """Keeps only the part of each sample that lies along some orthonormal directions."""

    directions: Tensor

    def __init__(self, directions: Tensor) -> None:
        super().__init__()
        self.register_buffer("directions", directions)

    def forward(self, maps: Tensor) -> Tensor:
        return (maps.flatten(1) @ self.directions.T @ self.directions).reshape_as(maps)


# A model file names only each layer's class, so these fix the settings that tensors do not show.
class Convolution(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, side: int, bias: bool) -> None:
        super().__init__(inputs, outputs, side, padding=side // 2, bias=bias)


class Halving(nn.MaxPool2d):
    def __init__(self) -> None:
        super().__init__(2, ceil_mode=True)


class MeanOverPositions(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.mean(dim=(2, 3))


def conv_head(channels: int, width: int, classes: int) -> nn.Sequential:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        return [Convolution(inputs, outputs, 3, False), nn.BatchNorm2d(outputs), nn.ReLU(True)]

    return nn.Sequential(
        *(*block(channels, width), Halving()),
        *(*block(width, 2 * width), *block(2 * width, 2 * width), Halving()),
        *block(2 * width, 2 * width),
        *(MeanOverPositions(), nn.Linear(2 * width, classes)),
    ).to(memory_format=torch.channels_last)
