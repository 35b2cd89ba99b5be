"""Image files are decoded once, into the cache."""

import io
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image
from tqdm import tqdm

from sefl_lightning.atomic import atomic_write
from sefl_lightning.data.files import File
from sefl_lightning.data.images import Images, content_digest
from sefl_lightning.errors import InputError
from sefl_lightning.fingerprint import fingerprint


def decoded_images(files: Sequence[File], cache_dir: Path) -> Images:
    key = fingerprint([(file.name, file.size, file.version) for file in files])
    entry = cache_dir / "images" / key
    entry.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(entry.with_suffix(".lock"))
    with lock:
        shapes, digest = _read_index(entry) or _decode_all(files, entry)

    def load() -> np.ndarray:
        with lock:
            if content_digest(shapes, pixels := _map_pixels(entry)) == digest:
                return pixels
            if _decode_all(files, entry)[1] != digest:
                raise InputError("The images changed while this run read them. Run it again.")
            return _map_pixels(entry)

    return Images(shapes, digest, load)


def decode(file: File) -> Image.Image:
    try:
        return Image.open(io.BytesIO(file.read())).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise InputError(f"{file.name} is not a readable image. Get a fresh copy.") from None


def _decode_all(files: Sequence[File], entry: Path) -> tuple[np.ndarray, str]:
    sizes = []
    with atomic_write(entry.with_suffix(".pixels")) as pixels:
        for file in tqdm(files, "Decoding", unit="image", leave=False, disable=None):
            image = decode(file)
            sizes.append((image.height, image.width, 3))
            pixels.write(image.tobytes())
    shapes = np.array(sizes)
    digest = content_digest(shapes, _map_pixels(entry))
    with atomic_write(entry.with_suffix(".json")) as index:
        index.write(json.dumps([sizes, digest, fingerprint(sizes, digest)]).encode())
    return shapes, digest


def _read_index(entry: Path) -> tuple[np.ndarray, str] | None:
    try:
        sizes, digest, check = json.loads(entry.with_suffix(".json").read_bytes())
    except (FileNotFoundError, ValueError, TypeError):
        return None
    return (np.array(sizes), digest) if check == fingerprint(sizes, digest) else None


def _map_pixels(entry: Path) -> np.ndarray:
    try:
        return np.asarray(np.memmap(entry.with_suffix(".pixels"), np.uint8, "r"))
    except (FileNotFoundError, ValueError):
        return np.empty(0, np.uint8)
