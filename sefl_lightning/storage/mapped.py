"""Files far larger than memory, read as arrays."""

import mmap
import tempfile
from pathlib import Path
from typing import Self

import numpy as np

RESIDENT_BYTES = 2**30
# The kernel maps a whole neighbourhood for each page that is touched.
BYTES_A_TOUCH = 2**16


class MappedFile:
    """Now and then lets go of what it has touched, so that the process stays small."""

    def __init__(self, mapped: mmap.mmap) -> None:
        self._map, self.content, self._touched = mapped, np.frombuffer(mapped, np.uint8), 0

    @classmethod
    def read_only(cls, path: Path) -> Self:
        with path.open("rb") as file:
            return cls(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    @classmethod
    def temporary(cls, folder: Path, size: int) -> Self:
        """Writable, and without a name, so that it goes when the process does."""
        with tempfile.TemporaryFile(dir=folder) as file:
            file.truncate(size)
            return cls(mmap.mmap(file.fileno(), size))

    def note_use(self, places: int, size: int) -> None:
        """Call after reading or writing `size` bytes in all, in that many separate places."""
        self._touched += size + places * BYTES_A_TOUCH
        if self._touched > RESIDENT_BYTES and len(self._map) > RESIDENT_BYTES:
            self._touched = 0
            if hasattr(mmap, "MADV_DONTNEED"):
                self._map.madvise(mmap.MADV_DONTNEED)
