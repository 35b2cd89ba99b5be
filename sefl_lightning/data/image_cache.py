"""Image files are decoded once, into the cache."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from PIL import Image
from tqdm import tqdm

from sefl_lightning.core.errors import InputError
from sefl_lightning.core.fingerprint import fingerprint
from sefl_lightning.core.source import source_digest
from sefl_lightning.data.decoding import FULL_DEPTH, Survey, decode, survey
from sefl_lightning.data.files import File
from sefl_lightning.data.images import Images, content_digest
from sefl_lightning.storage.atomic import atomic_write
from sefl_lightning.storage.mapped import MappedFile
from sefl_lightning.storage.room import require_disk

SAMPLED_FILES = 16
COMPARED_JPEG_SIDE = 128


def decoded_images(
    files: Sequence[File],
    cache_dir: Path,
    shrink_to: int | None = None,
    bit_depth: int = FULL_DEPTH,
) -> Images:
    def decoded(file: File) -> Image.Image:
        return decode(file, shrink_to, bit_depth)

    entry = _entry(cache_dir / "images", files, shrink_to, bit_depth)
    lock = FileLock(entry.with_suffix(".lock"))
    with lock:
        sizes, digest = _read_index(entry) or _decode_all(files, entry, decoded)
    shapes = np.array(sizes)

    def load() -> MappedFile:
        with lock:
            whole = _digest_on_disk(shapes, entry) == digest
            if not whole and _decode_all(files, entry, decoded)[1] != digest:
                raise InputError("The images changed while this run read them. Run it again.")
            return MappedFile.read_only(entry.with_suffix(".pixels"))

    return Images(shapes, digest, load)


def surveyed_images(files: Sequence[File], cache_dir: Path) -> list[Survey]:
    entry = _entry(cache_dir / "surveys", files)
    with FileLock(entry.with_suffix(".lock")):
        if (surveys := _read_index(entry)) is None:
            # A JPEG matches its copy in another format only at full size.
            all_jpeg = all(file.name.lower().endswith((".jpg", ".jpeg")) for file in files)
            progress = tqdm(files, "Comparing", unit="image", leave=False, disable=None)
            surveys = [survey(file, COMPARED_JPEG_SIDE if all_jpeg else None) for file in progress]
            _write_index(entry, surveys)
    return [Survey(*own) for own in surveys]


def _entry(folder: Path, files: Sequence[File], *settings: int | None) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    versions = [(file.name, file.size, file.version) for file in files]
    return folder / fingerprint(versions, settings, source_digest(decode))


def _decode_all(
    files: Sequence[File], entry: Path, decoded: Callable[[File], Image.Image]
) -> list[Any]:
    sample = files[:: -(-len(files) // SAMPLED_FILES)]
    typical = np.median([3 * np.prod(decoded(file).size) for file in sample])
    require_disk(entry.parent, int(typical) * len(files), "The decoded images", "cache_dir")
    sizes = []
    with atomic_write(entry.with_suffix(".pixels")) as pixels:
        for file in tqdm(files, "Decoding", unit="image", leave=False, disable=None):
            image = decoded(file)
            sizes.append((image.height, image.width, 3))
            pixels.write(image.tobytes())
    index = [sizes, _digest_on_disk(np.array(sizes), entry)]
    _write_index(entry, index)
    return index


def _write_index(entry: Path, index: list[Any]) -> None:
    with atomic_write(entry.with_suffix(".json")) as file:
        file.write(json.dumps([index, fingerprint(index)]).encode())


def _read_index(entry: Path) -> list[Any] | None:
    try:
        index, check = json.loads(entry.with_suffix(".json").read_bytes())
    except (FileNotFoundError, ValueError, TypeError):
        return None
    return index if check == fingerprint(index) else None


def _digest_on_disk(shapes: np.ndarray, entry: Path) -> str:
    with entry.with_suffix(".pixels").open("a+b") as file:
        file.seek(0)
        return content_digest(shapes, iter(lambda: file.read(2**22), b""))
