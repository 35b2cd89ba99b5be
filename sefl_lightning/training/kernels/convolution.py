"""A network's first convolution, whose few channels suit PyTorch's kernels badly."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from sefl_lightning.training.kernels.lanes import LANES, inlined, kernel, load, store
from sefl_lightning.training.kernels.product import multiply

Pair = tuple[int, int]


class Windows(NamedTuple):
    """An image's lines are copied into a frame of zeros, where each window has the same taps.

    The last tap is the bias's. It lands in a second frame, which is all ones.
    """

    lines: ndarray
    line: int
    corners: ndarray
    taps: ndarray


def _grid(counts: tuple[int, ...], pitches: tuple[int, ...]) -> ndarray:
    return np.tensordot(pitches, np.indices(counts), 1).ravel()


@cache
def _windows(
    shape: tuple[int, ...], size: Pair, stride: Pair, padding: Pair
) -> tuple[Pair, Windows]:
    """With the output's sides."""
    height, width, inputs = shape
    tall, wide = height + 2 * padding[0], width + 2 * padding[1]
    sides, pitch = (
        ((tall - size[0]) // stride[0] + 1, (wide - size[1]) // stride[1] + 1),
        wide * inputs,
    )
    return sides, Windows(
        _grid((height,), (pitch,)) + padding[0] * pitch + padding[1] * inputs,
        width * inputs,
        _grid(sides, (stride[0] * pitch, stride[1] * inputs)),
        np.append(_grid((*size, inputs), (pitch, inputs, 1)), tall * pitch),
    )


@inlined
def _frame(image: int, frame: int, lines: ndarray, line: int) -> None:
    for y in range(len(lines)):
        for x in range(0, line, LANES):
            store(frame + lines[y] + x, line - x, load(image + y * line + x, line - x))


@kernel
def _products(
    maps: int, filters: int, out: int, frame: int, sizes: Any, windows: Any, back: bool
) -> None:
    """From `filters` to `out`, or back from the gradient of `out` to that of `filters`."""
    (copies, batch, outputs), (lines, line, corners, taps) = sizes, windows
    for sample in range(copies * batch):
        _frame(maps + sample * len(lines) * line, frame, lines, line)
        own = filters + sample // batch * len(taps) * outputs, outputs
        image = out + sample * len(corners) * outputs, outputs
        if back:
            multiply(frame, taps, corners, image, outputs, own, own, 1.0, 1.0)
        else:
            multiply(frame, corners, taps, own, outputs, (0, 0), image, 1.0, 0.0)


class FirstConvolution(torch.autograd.Function):
    """For float32 maps that need no gradient. All tensors are (copies, ...), channels last."""

    @staticmethod
    def forward(
        ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor, stride: Pair, padding: Pair
    ) -> Tensor:
        assert weight.shape[::4] == maps.shape[::4] and not maps.requires_grad
        sides, windows = _windows(maps.shape[2:], weight.shape[2:4], stride, padding)
        frames, sizes = maps.new_zeros(2, windows.taps[-1]), (*maps.shape[:2], weight.shape[1])
        frames[1] = 1
        ctx.maps, ctx.rest, ctx.shape = (
            maps.contiguous(),
            (frames, sizes, tuple(windows)),
            weight.shape,
        )
        ctx.filters = torch.cat([weight.flatten(2).mT, bias[:, None]], dim=1).contiguous()
        out = maps.new_empty(*sizes[:2], *sides, sizes[2])
        _products(ctx.maps, ctx.filters, out, *ctx.rest, False)
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        sums = torch.zeros_like(ctx.filters)
        _products(ctx.maps, sums, gradients[0].contiguous(), *ctx.rest, True)
        return None, sums[:, :-1].mT.unflatten(2, ctx.shape[2:]), sums[:, -1], None, None
