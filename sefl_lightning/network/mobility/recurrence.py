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
        rows = np.empty_like(self._starts[0][vehicles])
        for chunk in np.unique(steps // CHUNK).tolist():
            while len(self._starts) <= chunk:
                self._starts.append(self._chunk(len(self._starts) - 1)[-1].copy())
            inside = steps // CHUNK == chunk
            rows[inside] = self._chunk(chunk)[steps[inside] % CHUNK, vehicles[inside]]
        return rows

    def _unroll(self, chunk: int) -> np.ndarray:
        states = [self._starts[chunk]]
        for step in range(chunk * CHUNK + 1, (chunk + 1) * CHUNK + 1):
            states.append(self._advance(states[-1], step))
        return np.stack(states)
