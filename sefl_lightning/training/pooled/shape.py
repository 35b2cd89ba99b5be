"""The sizes that a kernel is compiled for."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numba

from sefl_lightning.core.fingerprint import fingerprint
from sefl_lightning.training.pooled import simd


class Shape(NamedTuple):
    height: int
    width: int
    inputs: int
    outputs: int
    tall: int
    wide: int

    @property
    def pooled(self) -> tuple[int, int]:
        return (self.height - self.tall + 1) // 2, (self.width - self.wide + 1) // 2

    @property
    def strip(self) -> int:
        """The values under one row of a filter."""
        return self.wide * self.inputs

    @property
    def pitch(self) -> int:
        """From one strip to the next in the backward pass. Long ones start on a cache line."""
        return simd.whole_vectors(self.strip) if self.strip > simd.LANES // 2 else self.strip

    def compiled(self, kernel: Callable[..., None], variant: int) -> Callable[..., None]:
        # Numba names its cache files after the function, and takes no lock. Two processes must
        # never write one file for two shapes, and a kernel must not outlive code that it inlined.
        kernel.__qualname__ += fingerprint(tuple(self), variant, inspect.getsource(simd))
        compiled: Any = numba.njit(kernel, nogil=True, error_model="numpy")
        with suppress(RuntimeError):  # Where no folder is writable, each run compiles afresh.
            compiled.enable_caching()
        return compiled
