"""Each lane of a vector is one pooled position, so the maps before pooling stay in registers."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from numpy import ndarray

from sefl_lightning.training.pooled.shape import Shape
from sefl_lightning.training.pooled.simd import (
    LANES,
    add_outer,
    add_scaled,
    aligned_zeros,
    larger,
    load,
    store,
    whole_vectors,
)


def _filters_at_once(outputs: int) -> int:
    """Each takes four vectors of sums, and only AVX-512 has registers for more than that."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return 1
    return min((5, 4), key=lambda count: -outputs % count)


@cache
def forward_kernel(shape: Shape) -> Callable[..., None]:
    """Each winner is noted as the place of its window in the backward pass's strips, or -1."""
    height, width, inputs, outputs, tall, wide = shape
    (down, across), pitch, together = shape.pooled, shape.pitch, _filters_at_once(outputs)
    positions, taps = down * across, inputs * tall * wide
    padded = -(-outputs // together) * together
    lanes, sums, plane = whole_vectors(positions), together * LANES, (down + tall // 2) * across
    step = 2 * plane

    def kernel(
        maps: ndarray, weight: ndarray, bias: ndarray, pooled: ndarray, winners: ndarray
    ) -> None:
        pixels, planes = maps.reshape(-1), aligned_zeros(inputs * (wide + 1) * step + LANES)
        filters, starts = aligned_zeros(padded * taps), aligned_zeros(padded)
        values, places = aligned_zeros(padded * lanes), aligned_zeros(padded * lanes)
        corners, units = aligned_zeros(lanes), np.ones(sums, np.float32)
        zeros, ones = load(np.zeros(sums, np.float32), 0, sums), load(units, 0, sums)
        for position in range(positions):
            corners[position] = 2 * (position % across * height + position // across) * pitch

        def interleave_filters(copy: int) -> None:
            for output in range(outputs):
                starts[output] = bias[copy, output]
                to = output // together * together * taps + output % together
                for channel in range(inputs):
                    for y in range(tall):
                        for x in range(wide):
                            filters[np.uint64(to)] = weight[copy, output, y, x, channel]
                            to += together

        def place(channel: int, y: int, x: int) -> int:
            return (channel * (wide + 1) + x) * step + y % 2 * plane + y // 2 * across

        def split_into_planes(sample: int) -> None:
            """So that the pixels which one tap meets, two apart in the image, are one run."""
            for channel in range(inputs):
                for y in range(2 * down + tall - 1):
                    for x in range(wide + 1):
                        at = ((sample * inputs + channel) * height + y) * width + x
                        to = place(channel, y, x)
                        for i in range(across):
                            planes[np.uint64(to + i)] = pixels[np.uint64(at + 2 * i)]

        def convolve_and_pool(first: int, output: int) -> None:
            a = b = c = d = add_outer(zeros, starts, output, load(units, 0, LANES))
            tap = output * taps
            for channel in range(inputs):
                for y in range(tall):
                    upper, lower = place(channel, y, 0) + first, place(channel, y + 1, 0) + first
                    for x in range(0, wide * step, step):
                        a = add_outer(a, filters, tap, load(planes, upper + x, LANES))
                        b = add_outer(b, filters, tap, load(planes, upper + x + step, LANES))
                        c = add_outer(c, filters, tap, load(planes, lower + x, LANES))
                        d = add_outer(d, filters, tap, load(planes, lower + x + step, LANES))
                        tap += together
            left = add_outer(zeros, units, 0, load(corners, first, LANES))
            right = add_scaled(left, height * pitch, ones)
            best, winner = larger(zeros, add_scaled(zeros, -1, ones), a, left)
            best, winner = larger(best, winner, b, right)
            best, winner = larger(best, winner, c, add_scaled(left, pitch, ones))
            best, winner = larger(best, winner, d, add_scaled(right, pitch, ones))
            store(values, first * padded + output * LANES, best, sums)
            store(places, first * padded + output * LANES, winner, sums)

        for copy in range(len(maps)):
            interleave_filters(copy)
            for sample in range(copy * maps.shape[1], (copy + 1) * maps.shape[1]):
                split_into_planes(sample)
                for first in range(0, lanes, LANES):
                    for output in range(0, outputs, together):
                        convolve_and_pool(first, output)
                # In order, so that each map overwrites what the last one's vectors ran over.
                for output in range(outputs):
                    for first in range(0, lanes, LANES):
                        at = first * padded + output * LANES
                        to = (sample * outputs + output) * positions + first
                        store(pooled, to, load(values, at, LANES), LANES)
                        store(winners, to, load(places, at, LANES), LANES)

    return shape.compiled(kernel, together)
