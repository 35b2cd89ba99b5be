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
    exposure = _exposure(pixels)
    centre, spread = exposure.astype(np.float32)[..., None, None, None]
    rows, columns = _grid(count)
    tiles = np.full((rows * columns, size, size, channels), 128, np.uint8)
    tiles[:count] = ((pixels - centre) * (CONTRAST / spread) + 128).round()
    sheet = tiles.reshape(rows, columns, size, -1).swapaxes(1, 2).reshape(rows * size, -1, channels)
    file = io.BytesIO()
    image = Image.fromarray(sheet if channels == 3 else sheet[..., 0])
    image.save(file, image_format, quality=quality, method=6, optimize=True)
    return exposure.tobytes() + file.getvalue()


def unpack_images(payload: bytes, count: int, size: int, channels: int) -> np.ndarray:
    exposure = np.frombuffer(payload[: 2 * count], np.uint8).reshape(2, count, 1, 1, 1)
    centre, spread = exposure.astype(np.float32)
    image = Image.open(io.BytesIO(payload[2 * count :]), formats=("WEBP", "JPEG"))
    sheet = np.asarray(image.convert("RGB" if channels == 3 else "L"), np.float32)
    rows, columns = _grid(count)
    tiles = sheet.reshape(rows, size, columns, -1).swapaxes(1, 2).reshape(-1, size, size, channels)
    pixels = (tiles[:count] - 128) * (spread / CONTRAST) + centre
    return pixels.round().clip(0, 255).astype(np.uint8)


def _exposure(pixels: np.ndarray) -> np.ndarray:
    """Each image's mean and deviation, moved just so far that all its values fit into a byte."""
    axes = (1, 2, 3)
    darkest, brightest = pixels.min(axes).astype(int), pixels.max(axes).astype(int)
    # One level to spare, because the centre is a whole number.
    narrowest = np.ceil((brightest - darkest + 1) * CONTRAST / 255)
    spread = np.maximum(pixels.std(axes).round(), narrowest)
    lowest, highest = brightest - 127 * spread // CONTRAST, darkest + 128 * spread // CONTRAST
    return np.stack([pixels.mean(axes).round().clip(lowest, highest), spread]).astype(np.uint8)


def _grid(count: int) -> tuple[int, int]:
    columns = math.isqrt(count - 1) + 1
    return -(-count // columns), columns
