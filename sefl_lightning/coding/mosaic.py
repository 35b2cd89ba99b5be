"""Small images tiled into one WebP or JPEG file, so that they share its headers and tables."""

import io
import math

import numpy as np
from PIL import Image

# Pillow warns of a decompression bomb from a little above this square.
LONGEST_SIDE = 8192
CONTRAST = 48


def most_images(size: int) -> int:
    return (LONGEST_SIDE // size) ** 2


def pack_images(pixels: np.ndarray, image_format: str, quality: int) -> bytes:
    """Each image's contrast is evened first, for two bytes, or dark ones would be wiped out."""
    count, size, _, channels = pixels.shape
    axes = (1, 2, 3)
    exposure = np.stack([pixels.mean(axes), pixels.std(axes).clip(1)]).round().astype(np.uint8)
    mean, deviation = exposure.astype(np.float32)[..., None, None, None]
    rows, columns = _grid(count)
    tiles = np.full((rows * columns, size, size, channels), 128, np.uint8)
    tiles[:count] = ((pixels - mean) * (CONTRAST / deviation) + 128).round().clip(0, 255)
    sheet = tiles.reshape(rows, columns, size, -1).swapaxes(1, 2).reshape(rows * size, -1, channels)
    file = io.BytesIO()
    image = Image.fromarray(sheet if channels == 3 else sheet[..., 0])
    image.save(file, image_format, quality=quality, method=6, optimize=True)
    return exposure.tobytes() + file.getvalue()


def unpack_images(payload: bytes, count: int, size: int, channels: int) -> np.ndarray:
    exposure = np.frombuffer(payload[: 2 * count], np.uint8).reshape(2, count, 1, 1, 1)
    mean, deviation = exposure.astype(np.float32)
    image = Image.open(io.BytesIO(payload[2 * count :]), formats=("WEBP", "JPEG"))
    sheet = np.asarray(image.convert("RGB" if channels == 3 else "L"), np.float32)
    rows, columns = _grid(count)
    tiles = sheet.reshape(rows, size, columns, -1).swapaxes(1, 2).reshape(-1, size, size, channels)
    pixels = (tiles[:count] - 128) * (deviation / CONTRAST) + mean
    return pixels.round().clip(0, 255).astype(np.uint8)


def _grid(count: int) -> tuple[int, int]:
    columns = math.isqrt(count - 1) + 1
    return -(-count // columns), columns
