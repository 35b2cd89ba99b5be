"""A small convolution, a 2 × 2 max-pool and a ReLU as one CPU operation, a sample at a time.

The maps before pooling never leave the registers. After pooling, one position in four has a
gradient, and the ReLU zeroes many of those, so the backward pass visits only the rest.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from sefl_lightning.fingerprint import fingerprint
from sefl_lightning.models import simd
from sefl_lightning.models.simd import LANES, accumulate, add_scaled, larger, load, store

# Up to here, a mispredicted branch costs more than the work that it saves.
SHORT_WINDOW = 64


class PooledConvolution(torch.autograd.Function):
    """For float32, with no stride, padding or dilation. The shapes give the number of groups."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        maps, weight = _channels_last(maps), _channels_last(weight)
        (count, height, width, channels), (filters, tall, wide, inputs) = maps.shape, weight.shape
        groups = channels // inputs
        assert groups * inputs == channels and filters % groups == 0 and len(bias) == filters
        ctx.shape = height, width, tall, wide, inputs, filters // groups
        pooled = torch.empty(count, (height - tall + 1) // 2, (width - wide + 1) // 2, filters)
        winners = torch.empty(groups, *pooled.shape[:3], filters // groups)
        _run(_forward(*ctx.shape), maps, weight, bias.detach().contiguous(), pooled, winners)
        ctx.tensors = maps, weight, winners
        return pooled.movedim(3, 1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (maps, weight, winners), to_maps = ctx.tensors, ctx.needs_input_grad[0]
        found = torch.empty_like(maps), torch.zeros_like(weight), torch.zeros(len(weight))
        kernel = _backward(*ctx.shape, to_maps)
        _run(kernel, maps, weight, winners, _channels_last(gradients[0]), *found)
        return found[0].movedim(3, 1) if to_maps else None, found[1].movedim(3, 1), found[2]


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.detach().movedim(1, 3).contiguous()


def _run(kernel: Callable[..., None], *tensors: Tensor) -> None:
    assert all(tensor.dtype == torch.float32 for tensor in tensors)
    kernel(*(tensor.numpy() for tensor in tensors))


def _compiled(kernel: Callable[..., None], *shape: int) -> Callable[..., None]:
    # Numba names its cache files after the function, and takes no lock. Two processes must never
    # write one file for two shapes, and a kernel must not outlive the code that it inlined.
    kernel.__qualname__ += fingerprint(shape, inspect.getsource(simd))
    compiled: Any = numba.njit(kernel, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # Where no folder is writable, each run compiles afresh.
        compiled.enable_caching()
    return compiled


@cache
def _forward(
    height: int, width: int, tall: int, wide: int, inputs: int, outputs: int
) -> Callable[..., None]:
    """Each winner is noted as the place of its window in the backward pass's strips, or -1."""
    strip, line, lanes = wide * inputs, width * inputs, -(-outputs // LANES) * LANES
    window = tall * strip

    def kernel(
        maps: ndarray, weight: ndarray, bias: ndarray, pooled: ndarray, winners: ndarray
    ) -> None:
        channels, flat, place = maps.shape[3], weight.reshape(-1), 0
        image, filters = np.zeros(height * line, np.float32), np.zeros(window * lanes, np.float32)
        start, spare = np.zeros(lanes, np.float32), np.zeros(lanes, np.float32)
        zeros, ones = load(spare, 0, lanes), load(np.ones(lanes, np.float32), 0, lanes)
        for group in range(len(winners)):
            for output in range(outputs):
                start[output] = bias[group * outputs + output]
                for i in range(window):
                    filters[i * lanes + output] = flat[(group * outputs + output) * window + i]
            to = group * outputs
            for sample in range(len(maps)):
                for pixel in range(height * width):
                    at = (sample * height * width + pixel) * channels + group * inputs
                    store(image, pixel * inputs, load(maps, at, inputs))
                for y in range(0, 2 * pooled.shape[1], 2):
                    for x in range(0, 2 * pooled.shape[2], 2):
                        a = b = c = d = load(start, 0, lanes)
                        for row in range(tall):
                            for i in range(strip):
                                taps = load(filters, (row * strip + i) * lanes, lanes)
                                at = (y + row) * line + x * inputs + i
                                a = add_scaled(a, image[np.uint64(at)], taps)
                                b = add_scaled(b, image[np.uint64(at + inputs)], taps)
                                c = add_scaled(c, image[np.uint64(at + line)], taps)
                                d = add_scaled(d, image[np.uint64(at + line + inputs)], taps)
                        left = add_scaled(zeros, (x * height + y) * strip, ones)
                        right = add_scaled(left, height * strip, ones)
                        best, winner = larger(zeros, add_scaled(zeros, -1, ones), a, left)
                        best, winner = larger(best, winner, b, right)
                        best, winner = larger(best, winner, c, add_scaled(left, strip, ones))
                        best, winner = larger(best, winner, d, add_scaled(right, strip, ones))
                        store(spare, 0, best)
                        store(pooled, to, load(spare, 0, outputs))
                        store(spare, 0, winner)
                        store(winners, place, load(spare, 0, outputs))
                        to, place = to + len(weight), place + outputs

    return _compiled(kernel, height, width, tall, wide, inputs, outputs)


@cache
def _backward(
    height: int, width: int, tall: int, wide: int, inputs: int, outputs: int, to_maps: bool
) -> Callable[..., None]:
    across, strip, line = width - wide + 1, wide * inputs, width * inputs
    window = tall * strip

    def kernel(
        maps: ndarray,
        weight: ndarray,
        winners: ndarray,
        gradient: ndarray,
        of_maps: ndarray,
        of_weight: ndarray,
        of_bias: ndarray,
    ) -> None:
        channels, slopes, starts = maps.shape[3], gradient.reshape(-1), winners.reshape(-1)
        image, blank = np.zeros(height * line, np.float32), np.zeros(line, np.float32)
        # Each column's strips from top to bottom, so that any window is one run of memory.
        strips = np.zeros(across * height * strip, np.float32)
        of_strips, place = np.zeros(across * height * strip, np.float32), 0
        for group in range(len(winners)):
            first = at = group * outputs
            for sample in range(len(maps)):
                corner = sample * height * width * channels + group * inputs
                for pixel in range(height * width):
                    store(image, pixel * inputs, load(maps, corner + pixel * channels, inputs))
                for x in range(across):
                    for y in range(height):
                        run = load(image, y * line + x * inputs, strip)
                        store(strips, (x * height + y) * strip, run)
                for _ in range(gradient.shape[1] * gradient.shape[2]):
                    for output in range(outputs):
                        start = int(starts[np.uint64(place + output)])
                        if window <= SHORT_WINDOW or start >= 0:
                            slope = slopes[np.uint64(at + output)] * np.float32(start >= 0)
                            start, taps = max(start, 0), (first + output) * window
                            of_bias[np.uint64(first + output)] += slope
                            accumulate(of_weight, taps, slope, strips, start, window)
                            if to_maps:
                                accumulate(of_strips, start, slope, weight, taps, window)
                    at, place = at + len(weight), place + outputs
                if to_maps:
                    for y in range(height):
                        store(image, y * line, load(blank, 0, line))
                    for x in range(across):
                        for y in range(height):
                            start = (x * height + y) * strip
                            accumulate(image, y * line + x * inputs, 1, of_strips, start, strip)
                            store(of_strips, start, load(blank, 0, strip))
                    for pixel in range(height * width):
                        store(
                            of_maps, corner + pixel * channels, load(image, pixel * inputs, inputs)
                        )

    return _compiled(kernel, height, width, tall, wide, inputs, outputs, to_maps)
