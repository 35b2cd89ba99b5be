"""The generators that users' code draws from by default: PyTorch's, NumPy's and Python's.

PyTorch has another for each GPU. The run's own counts, once it is in use.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import cuda


def global_state() -> list[Any]:
    name, keys, *rest = np.random.get_state()
    gpu = [cuda.get_rng_state()] if cuda.is_initialized() else []
    return [torch.get_rng_state(), [name, np.array(keys), *rest], random.getstate(), *gpu]


def set_global_state(state: list[Any]) -> None:
    torch.set_rng_state(state[0].cpu())
    np.random.set_state(tuple(state[1]))
    random.setstate(state[2])
    if state[3:] and cuda.is_initialized():
        cuda.set_rng_state(state[3].cpu())


def same_state(first: list[Any], second: list[Any]) -> bool:
    numpy_alike = all(map(np.array_equal, first[1], second[1]))
    torch_alike = all(map(torch.equal, first[::3], second[::3]))
    return torch_alike and numpy_alike and first[2] == second[2]


def seed_globals(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if cuda.is_initialized():
        cuda.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """What is drawn inside depends on `seed` alone, and leaves no trace outside."""
    before = global_state()
    seed_globals(seed)
    try:
        yield
    finally:
        set_global_state(before)
