"""Features on disk, a row for each image, filled in as runs ask for them."""

import logging
import shutil
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from sefl_lightning.errors import require

log = logging.getLogger(__name__)


def cached_rows(
    path: Path,
    shape: tuple[int, ...],
    rows: np.ndarray,
    compute: Callable[[np.ndarray], np.ndarray],
    batch_size: int,
) -> np.ndarray:
    """A read-only, memory-mapped float32 array of `shape` in which `rows` are valid.

    Each row is stored with its checksum, so one that is absent, half-written or corrupt is
    computed again. Valid rows are never rewritten, so other jobs can read while this one fills.
    """
    record = np.dtype([("values", "<f4", shape[1:]), ("checksum", "<u4")])
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        path.touch()
        with path.open("r+b") as file:
            file.truncate(shape[0] * record.itemsize)
            table = np.asarray(np.memmap(path, record, "r", shape=shape[0]))
            values, checksums = table["values"], table["checksum"]
            missing = np.array(
                [row for row in rows if _checksum(values[row], row) != checksums[row]]
            )
            if not len(missing):
                return values
            _require_room(path.parent, len(missing) * record.itemsize)
            with tqdm(
                desc="Encoding", total=len(missing), unit="image", leave=False, disable=None
            ) as bar:
                for batch in np.split(missing, range(batch_size, len(missing), batch_size)):
                    for row, features in zip(batch.tolist(), compute(batch), strict=True):
                        file.seek(row * record.itemsize)
                        file.write(
                            features.tobytes() + _checksum(features, row).to_bytes(4, "little")
                        )
                    bar.update(len(batch))
    log.info(f"Encoded {len(missing):,} images")
    return values


def _checksum(features: np.ndarray, row: int) -> int:
    """Odd, so that a hole in the file never passes for a row."""
    return zlib.crc32(features.data, int(row)) | 1


def _require_room(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    require(
        needed <= free,
        f"The features need {needed / 2**30:.2f} GiB, and {folder} has {free / 2**30:.2f} GiB free. "
        "Free some space, or set cache_dir to another disk.",
    )
