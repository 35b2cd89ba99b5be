"""Image files are decoded once, into the cache."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from sefl_lightning.core.errors import InputError
from sefl_lightning.core.fingerprint import fingerprint
from sefl_lightning.data.decoding import decode
from sefl_lightning.data.files import File
from sefl_lightning.data.images import Images, content_digest
from sefl_lightning.storage.atomic import atomic_write
from sefl_lightning.storage.mapped import MappedFile
from sefl_lightning.storage.room import require_disk

SAMPLED_FILES = 16


def decoded_images(files: Sequence[File], cache_dir: Path, shrink_to: int | None = None) -> Images:
    key = fingerprint([(file.name, file.size, file.version) for file in files], shrink_to)
    entry = cache_dir / "images" / key
    entry.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(entry.with_suffix(".lock"))
    with lock:
        shapes, digest = _read_index(entry) or _decode_all(files, entry, shrink_to)

    def load() -> MappedFile:
        with lock:
            whole = _digest_on_disk(shapes, entry) == digest
            if not whole and _decode_all(files, entry, shrink_to)[1] != digest:
                raise InputError("The images changed while this run read them. Run it again.")
            return MappedFile.read_only(entry.with_suffix(".pixels"))

    return Images(shapes, digest, load)


def _decode_all(
    files: Sequence[File], entry: Path, shrink_to: int | None
) -> tuple[np.ndarray, str]:
    sample = files[:: -(-len(files) // SAMPLED_FILES)]
    typical = np.median([3 * np.prod(decode(file, shrink_to).size) for file in sample])
    require_disk(entry.parent, int(typical) * len(files), "The decoded images", "cache_dir")
    sizes = []
    with atomic_write(entry.with_suffix(".pixels")) as pixels:
        for file in tqdm(files, "Decoding", unit="image", leave=False, disable=None):
            image = decode(file, shrink_to)
            sizes.append((image.height, image.width, 3))
            pixels.write(image.tobytes())
    shapes = np.array(sizes)
    digest = _digest_on_disk(shapes, entry)
    with atomic_write(entry.with_suffix(".json")) as index:
        index.write(json.dumps([sizes, digest, fingerprint(sizes, digest)]).encode())
    return shapes, digest


def _read_index(entry: Path) -> tuple[np.ndarray, str] | None:
    try:
        sizes, digest, check = json.loads(entry.with_suffix(".json").read_bytes())
    except (FileNotFoundError, ValueError, TypeError):
        return None
    return (np.array(sizes), digest) if check == fingerprint(sizes, digest) else None


def _digest_on_disk(shapes: np.ndarray, entry: Path) -> str:
    with entry.with_suffix(".pixels").open("a+b") as file:
        file.seek(0)
        return content_digest(shapes, iter(lambda: file.read(2**22), b""))
