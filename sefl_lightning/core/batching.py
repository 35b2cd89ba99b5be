"""Cutting an array into batches."""

import numpy as np


def in_batches(array: np.ndarray, size: int) -> list[np.ndarray]:
    """In order, each of `size` but the last."""
    return [array[start : start + size] for start in range(0, len(array), size)]
