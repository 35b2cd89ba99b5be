"""Layers on plain uint8 tensors, through the oneDNN operators that torch.compile also calls."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.modules.utils import _pair

TOP_LEVEL, BINS, CANDIDATES = 255, 2048, 32


@dataclass(frozen=True)
class Grid:
    """A level stands for (level - zero) * step."""

    step: float = 1.0
    zero: int = 0

    @classmethod
    def fitted(cls, values: Tensor) -> "Grid":
        """With the least squared error, from rounding and from clipping together."""
        least, most = min(float(values.min()), 0), max(float(values.max()), 0)
        if least == most:
            return cls()
        counts = torch.histc(values, BINS, least, most)
        centres = least + (torch.arange(BINS) + 0.5) * (most - least) / BINS
        shares = torch.linspace(1, 0.25, CANDIDATES)
        lows, highs = least * shares[:, None], most * shares[None]
        below = (lows - centres).clamp(min=0).square() @ counts
        above = (centres - highs.T).clamp(min=0).square() @ counts
        steps = (highs - lows) / TOP_LEVEL
        errors = below[:, None] + above[None] + values.numel() * steps.square() / 12
        low, high = divmod(int(errors.argmin()), CANDIDATES)
        return cls(float(steps[low, high]), round(float(-lows[low, 0] / steps[low, high])))


class Quantise(nn.Module):
    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.grid = grid

    def forward(self, values: Tensor) -> Tensor:
        levels = (values * (1 / self.grid.step)).add_(self.grid.zero + 0.5)
        return levels.clamp_(0, TOP_LEVEL).to(torch.uint8)


class Dequantise(nn.Module):
    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.grid = grid

    def forward(self, levels: Tensor) -> Tensor:
        return levels.float().sub_(self.grid.zero).mul_(self.grid.step)


class MaxPool(nn.Module):
    """PyTorch's own also works out where each maximum is, which takes far longer."""

    def __init__(self, pool: nn.MaxPool2d) -> None:
        super().__init__()
        self._sizes, self._strides = _pair(pool.kernel_size), _pair(pool.stride)
        self._padding = _pair(pool.padding)

    @staticmethod
    def can_replace(layer: object) -> bool:
        return type(layer) is nn.MaxPool2d and not layer.ceil_mode and layer.dilation == 1

    def forward(self, levels: Tensor) -> Tensor:
        rows, columns = self._padding
        levels = nn.functional.pad(levels.movedim(1, 3), (0, 0, columns, columns, rows, rows))
        for axis, size, stride in zip((1, 2), self._sizes, self._strides, strict=True):
            levels, *others = levels.unfold(axis, size, stride).unbind(-1)
            for other in others:
                levels = torch.maximum(levels, other)
        return levels.movedim(3, 1)


class Product(nn.Module):
    """A convolution or a linear layer, and then perhaps a shortcut's sum and a ReLU."""

    def __init__(
        self,
        layer: nn.Conv2d | nn.Linear,
        reads: Grid,
        writes: Grid | None,
        shortcut: Grid | None,
        relu: bool,
    ) -> None:
        """With `writes` None, it gives float32."""
        super().__init__()
        weight = layer.weight.detach()
        steps = (weight.flatten(1).abs().amax(dim=1) / (TOP_LEVEL / 2)).clamp(min=1e-12)
        levels = (weight.movedim(0, -1) / steps).movedim(-1, 0).round().clamp(-128, 127)
        self._levels = levels.to(torch.int8).contiguous()
        self._packed: Tensor | None = None
        self._steps = steps, torch.zeros(len(steps), dtype=torch.int64)
        self._bias = None if layer.bias is None else layer.bias.detach()
        self._reads, self._shortcut = (reads.step, reads.zero), shortcut
        self._writes = (writes.step, writes.zero, None) if writes else (1.0, 0, torch.float32)
        self._activation: tuple[str, list[float], str] = "relu" if relu else "none", [], ""
        self._geometry = (
            (layer.stride, layer.padding, layer.dilation, layer.groups)
            if isinstance(layer, nn.Conv2d)
            else ()
        )

    @staticmethod
    def can_replace(layer: object) -> bool:
        if type(layer) is nn.Conv2d:
            return layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
        return type(layer) is nn.Linear

    def forward(self, levels: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """The sum is written over `shortcut`."""
        onednn = torch.ops.onednn
        if not self._geometry:
            if self._packed is None:
                self._packed = onednn.qlinear_prepack(self._levels, None)
            operands = levels.contiguous(), *self._reads, self._packed, *self._steps
            return onednn.qlinear_pointwise(*operands, self._bias, *self._writes, *self._activation)
        if self._packed is None:
            self._packed = onednn.qconv_prepack(
                self._levels, self._steps[0], *self._reads, *self._geometry, levels.shape
            )
        operands = _channels_last(levels), *self._reads, self._packed, *self._steps
        rest = self._bias, *self._geometry, *self._writes
        if shortcut is None or self._shortcut is None:
            return onednn.qconv_pointwise(*operands, *rest, *self._activation)
        summing = self._shortcut.step, self._shortcut.zero, "sum", None
        return onednn.qconv2d_pointwise.binary(
            *operands, _channels_last(shortcut), *rest, *summing, *self._activation
        )


def _channels_last(maps: Tensor) -> Tensor:
    return maps.contiguous(memory_format=torch.channels_last)
