"""One position in four has a gradient after pooling, and the ReLU zeroes many. Visits the rest."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy import ndarray

from sefl_lightning.training.pooled.shape import Shape
from sefl_lightning.training.pooled.simd import (
    add_scaled,
    aligned_zeros,
    load,
    store,
    whole_vectors,
)

# As much of a filter as the registers hold.
LONGEST_BLOCK = 400


@cache
def backward_kernel(shape: Shape, to_maps: bool) -> Callable[..., None]:
    height, width, inputs, outputs, tall, _ = shape
    columns, positions = 2 * shape.pooled[1], shape.pooled[0] * shape.pooled[1]
    strip, pitch, line, area = shape.strip, shape.pitch, width * inputs, height * width
    blocks = -(-tall * pitch // LONGEST_BLOCK)
    block = whole_vectors(-(-tall * pitch // blocks))
    # Whole vectors move fastest. What they carry past a strip's end is overwritten or unused.
    window, run = blocks * block, whole_vectors(strip)
    room = columns * height * pitch + window

    def kernel(
        maps: ndarray,
        weight: ndarray,
        winners: ndarray,
        gradient: ndarray,
        of_maps: ndarray,
        of_weight: ndarray,
        of_bias: ndarray,
    ) -> None:
        pixels, of_pixels = maps.reshape(-1), of_maps.reshape(-1)
        image, blank = aligned_zeros(area * inputs + run), aligned_zeros(run)
        strips, of_strips = aligned_zeros(room), aligned_zeros(room)
        filters, of_filters = aligned_zeros(outputs * window), aligned_zeros(outputs * window)
        slopes, starts = np.zeros(positions, np.float32), np.zeros(positions, np.int32)

        def cut_into_strips(sample: int) -> None:
            """Each column's strips from top to bottom, so that any window is one run of memory."""
            for pixel in range(area):
                for channel in range(inputs):
                    at = np.uint64((sample * inputs + channel) * area + pixel)
                    image[np.uint64(pixel * inputs + channel)] = pixels[at]
            for x in range(columns):
                for y in range(height):
                    values = load(image, y * line + x * inputs, run)
                    store(strips, (x * height + y) * pitch, values, run)

        def join_strips(sample: int) -> None:
            image[:] = 0
            for x in range(columns):
                for y in range(height):
                    start, to = (x * height + y) * pitch, y * line + x * inputs
                    total = add_scaled(load(image, to, run), 1, load(of_strips, start, run))
                    store(image, to, total, strip)
                    store(of_strips, start, load(blank, 0, pitch), pitch)
            for pixel in range(area):
                for channel in range(inputs):
                    at = np.uint64((sample * inputs + channel) * area + pixel)
                    of_pixels[at] = image[np.uint64(pixel * inputs + channel)]

        def list_winners(first: int) -> int:
            """Without a branch, which would be mispredicted half the time."""
            count = np.uint64(0)
            for position in range(positions):
                at = np.uint64(first + position)
                starts[count], slopes[count] = winners[at], gradient[at]
                count += np.uint64(winners[at] >= 0)
            return int(count)

        def pass_back(copy: int, output: int, count: int) -> None:
            for skip in range(0, window, block):
                total, slope = load(of_filters, output * window + skip, block), np.float32(0)
                for i in range(count):
                    total = add_scaled(total, slopes[i], load(strips, starts[i] + skip, block))
                    slope += slopes[i]
                store(of_filters, output * window + skip, total, block)
                if not skip:
                    of_bias[copy, output] += slope
                if to_maps:
                    taps = load(filters, output * window + skip, block)
                    for i in range(count):
                        to = starts[i] + skip
                        total = add_scaled(load(of_strips, to, block), slopes[i], taps)
                        store(of_strips, to, total, block)

        for copy in range(len(maps)):
            of_filters[:] = 0
            for row in range(outputs * tall):
                at, to = (copy * outputs * tall + row) * strip, row // tall * window
                store(filters, to + row % tall * pitch, load(weight, at, strip), strip)
            for sample in range(copy * maps.shape[1], (copy + 1) * maps.shape[1]):
                cut_into_strips(sample)
                for output in range(outputs):
                    count = list_winners((sample * outputs + output) * positions)
                    pass_back(copy, output, count)
                if to_maps:
                    join_strips(sample)
            for row in range(outputs * tall):
                at, to = row // tall * window, (copy * outputs * tall + row) * strip
                store(of_weight, to, load(of_filters, at + row % tall * pitch, strip), strip)

    return shape.compiled(kernel, to_maps)
