"""Features on disk, a row for each image, filled in as runs ask for them."""

import logging
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from sefl_lightning.batching import in_batches
from sefl_lightning.mapped import MappedFile
from sefl_lightning.room import require_disk

log = logging.getLogger(__name__)


class FeatureTable:
    """A memory-mapped float32 array of `shape`. Only rows passed to `fill` may be read.

    Each row is stored with its checksum, so one that is absent, half-written or corrupt is
    computed again. Valid rows are never rewritten, so other jobs can read while this one fills.
    """

    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        self._path, self._lock = path, FileLock(path.with_suffix(".lock"))
        self._record = np.dtype([("values", "<f4", shape[1:]), ("checksum", "<u4")])
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._lock, path.open("ab") as file:
            file.truncate(shape[0] * self._record.itemsize)
        self._file = MappedFile(path)
        self._values = self._file.content.view(self._record)["values"]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        values = self._values[rows]
        self._file.note_read(len(rows), values.nbytes)
        return values

    def _missing(self, rows: np.ndarray) -> np.ndarray:
        size, absent = self._record.itemsize, []
        with self._path.open("rb", buffering=0) as file:
            for row in rows.tolist():
                file.seek(row * size)
                record = memoryview(file.read(size))
                if record[-4:] != _checksum(record[:-4], row):
                    absent.append(row)
        return np.array(absent, int)

    def fill(
        self, rows: np.ndarray, compute: Callable[[np.ndarray], np.ndarray], batch_size: int
    ) -> None:
        with self._lock:
            if not len(rows := self._missing(rows)):
                return
            require_disk(
                self._path.parent, len(rows) * self._record.itemsize, "The features", "cache_dir"
            )
            bar = tqdm(desc="Encoding", total=len(rows), unit="image", leave=False, disable=None)
            with bar, self._path.open("r+b") as file:
                for batch in in_batches(rows, batch_size):
                    for row, features in zip(batch.tolist(), compute(batch), strict=True):
                        file.seek(row * self._record.itemsize)
                        file.write(features.tobytes() + _checksum(features.data, row))
                    bar.update(len(batch))
        log.info(f"Encoded {len(rows):,} images")


def _checksum(features: memoryview, row: int) -> bytes:
    """Odd, so that a hole in the file never passes for a row."""
    return (zlib.crc32(features, row) | 1).to_bytes(4, "little")
