"""Random access into a sequence in which each step follows from the one before."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

CHUNK = 32


class Recurrence:
    """Keeps every CHUNK-th state and a few whole chunks, so long runs stay small."""

    def __init__(self, first: np.ndarray, advance: Callable[[np.ndarray, int], np.ndarray]) -> None:
        """A state has a row for each vehicle. `advance(state, k)` turns state k - 1 into k."""
        self._starts = [first]
        self._advance = advance
        self._chunk = lru_cache(maxsize=8)(self._unroll)

    def at(self, steps: np.ndarray, vehicles: np.ndarray) -> np.ndarray:
        first, (chunks, within) = self._starts[0], np.divmod(steps, CHUNK)
        places = within * len(first) + vehicles
        rows = np.empty((len(vehicles), first.shape[1]), first.dtype)
        for chunk in np.flatnonzero(np.bincount(chunks)).tolist():
            while len(self._starts) <= chunk:
                self._starts.append(self._chunk(len(self._starts) - 1)[-1].copy())
            states = self._chunk(chunk).reshape(-1, first.shape[1])
            if (inside := chunks == chunk).all():
                return states.take(places, axis=0)
            rows[inside] = states.take(places[inside], axis=0)
        return rows

    def _unroll(self, chunk: int) -> np.ndarray:
        start = self._starts[chunk]
        states = np.empty((CHUNK + 1, *start.shape), start.dtype)
        states[0] = start
        for step in range(1, CHUNK + 1):
            states[step] = self._advance(states[step - 1], chunk * CHUNK + step)
        return states
