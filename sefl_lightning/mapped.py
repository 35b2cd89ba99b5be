"""Files far larger than memory, read as arrays."""

import mmap
from pathlib import Path

import numpy as np

RESIDENT_BYTES = 2**30
# The kernel maps a whole neighbourhood for each page that is touched.
BYTES_A_TOUCH = 2**16


class MappedFile:
    """Now and then lets go of what it has read, so that the process stays small."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.content = np.frombuffer(self._map, np.uint8)
        self._touched = 0

    def note_read(self, places: int, size: int) -> None:
        """Call after reading `size` bytes in all, from that many separate places."""
        self._touched += size + places * BYTES_A_TOUCH
        if self._touched > RESIDENT_BYTES and len(self._map) > RESIDENT_BYTES:
            self._touched = 0
            if hasattr(mmap, "MADV_DONTNEED"):
                self._map.madvise(mmap.MADV_DONTNEED)
