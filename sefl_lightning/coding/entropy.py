"""Whole numbers to bytes, by constriction's asymmetric numeral systems."""

from collections.abc import Sequence

import constriction
import numpy as np

MAX_MAGNITUDE = 2**15 - 1
# The mean magnitudes that one byte can name: 0, then eight to an octave. Made by exact
# operations, because a table that differed in one bit would decode to noise on another machine.
MEANS = np.append(0, np.ldexp(8 + np.arange(255) % 8, np.arange(255) // 8 - 19))


def pack(groups: Sequence[np.ndarray]) -> bytes:
    """Each group is coded as two-sided geometric, with a scale of its own that travels with it."""
    magnitudes = [np.abs(group) for group in groups]
    bound = max(int(magnitude.max(initial=1)) for magnitude in magnitudes)
    assert bound <= MAX_MAGNITUDE
    means = [magnitude.sum() / max(magnitude.size, 1) for magnitude in magnitudes]
    levels = np.searchsorted(MEANS, means).astype(np.uint8)
    coder = constriction.stream.stack.AnsCoder()
    for group, level in zip(groups[::-1], levels[::-1], strict=True):
        if level:
            coder.encode_reverse(group.ravel().astype(np.int32) + bound, _model(level, bound))
    return bound.to_bytes(2, "little") + levels.tobytes() + coder.get_compressed().tobytes()


def unpack(payload: bytes, sizes: Sequence[int]) -> list[np.ndarray]:
    """Flat groups of these sizes."""
    bound, levels = int.from_bytes(payload[:2], "little"), payload[2 : 2 + len(sizes)]
    words = np.frombuffer(payload[2 + len(sizes) :], np.uint32)
    coder = constriction.stream.stack.AnsCoder(words)
    return [
        coder.decode(_model(level, bound), size) - bound if level else np.zeros(size, np.int32)
        for level, size in zip(levels, sizes, strict=True)
    ]


def _model(level: int, bound: int) -> object:
    mean = MEANS[level]
    ratio = mean / (1 + np.sqrt(1 + mean * mean))
    tail = np.full(bound, ratio).cumprod()
    return constriction.stream.model.Categorical(np.r_[tail[::-1], 1, tail], perfect=False)
