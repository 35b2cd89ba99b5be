"""Random numbers that depend on what they are for, never on the order of work."""

import zlib

import numpy as np


def keyed_rng(seed: int, purpose: str, *keys: int) -> np.random.Generator:
    """A generator of its own for each (seed, purpose, vehicle, round, ...)."""
    spawn_key = (zlib.crc32(purpose.encode()), *map(int, keys))
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=spawn_key))
