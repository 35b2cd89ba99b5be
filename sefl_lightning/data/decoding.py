"""From an image file, as cameras and editors save them, to upright 8-bit RGB."""

import hashlib
import io
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFile, ImageOps
from PIL.TiffImagePlugin import PLANAR_CONFIGURATION

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.data.files import File, single_file, visible_files

# Pillow reads all but the last two. Those are listed so that they are refused, not passed over.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".tga", ".heic", ".heif"),
)
FORMATS = ("JPEG", "PNG", "PPM", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "JPEG2000", "TGA")
MAX_ASPECT = 4
FULL_DEPTH = 16
DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([BLN])")
OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


class Survey(NamedTuple):
    """What an image holds, before it is brought to a run's size and to 8 bits."""

    digest: str
    """The same for the same pixels, in whatever format they were saved."""
    peak: int
    """The highest level."""
    deep: bool
    """Whether it is stored with 16 bits a level."""


def images_at(path: Path) -> list[File]:
    """One image, or all those in a folder, named as the user would name them."""
    if not path.is_dir():
        return [single_file(str(path))]
    images = [file for file in visible_files(path) if file.name.lower().endswith(IMAGE_SUFFIXES)]
    require(images, f"There are no images in {path}. Name another folder.")
    return [
        replace(file, name=str(path / Path(file.name).relative_to(path.absolute())))
        for file in images
    ]


def decode(file: File, shrink_to: int | None = None, bit_depth: int = FULL_DEPTH) -> Image.Image:
    """With `shrink_to`, an image is made smaller until that is its shorter side.

    `bit_depth` is how many bits of a 16-bit file the camera fills. Other files ignore it.
    """
    with _refusing_unreadable(file):
        image, levels = _load(file, shrink_to)
        if levels is not None:
            require(
                not levels.max() >> bit_depth,
                f"{file.name} has levels up to {levels.max():,}, which do not fit "
                f"data.bit_depth={bit_depth}. Train with more bits, or save it with 8.",
            )
            image = _with_levels(image, (levels >> (bit_depth - 8)).astype(np.uint8))
        rgb = _as_rgb(image)
    if not shrink_to:
        return rgb
    scale = min(1, shrink_to / min(rgb.size))
    width, height = (min(round(side * scale), MAX_ASPECT * shrink_to) for side in rgb.size)
    return rgb.resize((width, height), Image.Resampling.BILINEAR)


def survey(file: File, jpeg_side: int | None = None) -> Survey:
    """With `jpeg_side`, a large JPEG is read faster, at no less than twice that size."""
    with _refusing_unreadable(file):
        image, deep_levels = _load(file, jpeg_side)
        levels = np.asarray(_as_rgb(image)) if deep_levels is None else deep_levels
    digest = hashlib.sha256(str(levels.shape).encode())
    digest.update(np.ascontiguousarray(levels).data)
    return Survey(digest.hexdigest()[:32], int(levels.max()), deep_levels is not None)


@contextmanager
def _refusing_unreadable(file: File) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Image.DecompressionBombError:
        raise InputError(f"{file.name} is over the limit of 178 megapixels. Shrink it.") from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise InputError(
            f"{file.name} is not a readable image. Save it as PNG or JPEG, or remove it."
        ) from None


def _load(file: File, shrink_to: int | None = None) -> tuple[Image.Image, np.ndarray | None]:
    """The upright image, and its red, green and blue levels if they have 16 bits."""
    content = file.read()
    image = Image.open(io.BytesIO(content), formats=FORMATS)
    if shrink_to:
        image.draft(None, (2 * shrink_to, 2 * shrink_to))
    low_bytes = _low_bytes(image, content)
    ImageOps.exif_transpose(image, in_place=True)
    if low_bytes:
        return image, (np.asarray(image).astype(np.uint16) << 8 | np.asarray(low_bytes))[..., :3]
    if image.mode[0] not in "IF":
        return image, None
    # Pillow's own conversion would clip these to white.
    levels = np.asarray(image)
    white = 1 if image.mode == "F" else 2**FULL_DEPTH - 1
    if not (levels.min() >= 0 and levels.max() <= white):
        raise InputError(f"{file.name} has levels outside 0 to {white}. Save it with 8 or 16 bits.")
    if image.mode == "F":
        return Image.fromarray((levels * 255).round().astype(np.uint8)), None
    return image, np.dstack([levels.astype(np.uint16)] * 3)


def _low_bytes(image: ImageFile.ImageFile, content: bytes) -> Image.Image | None:
    """Pillow keeps only the high bytes of 16-bit colour. The other byte order gives the rest."""
    if getattr(image, "tag_v2", {}).get(PLANAR_CONFIGURATION) == 2:
        return None
    if image.format == "PPM" and image.tile[0][::3] == ("ppm", ("RGB", 2**FULL_DEPTH - 1)):
        image.tile = [image.tile[0]._replace(codec_name="raw", args="RGB;16B")]
    tiles = []
    for tile in image.tile:
        layout, *rest = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        if not (match := DEEP_COLOUR.fullmatch(str(layout))):
            return None
        swapped = match[1] + OTHER_BYTE_ORDER[match[2]]
        tiles.append(tile._replace(args=(swapped, *rest) if rest else swapped))
    if not tiles:
        return None
    low = Image.open(io.BytesIO(content), formats=FORMATS)
    low.tile = tiles
    ImageOps.exif_transpose(low, in_place=True)
    return low


def _with_levels(image: Image.Image, levels: np.ndarray) -> Image.Image:
    rgb = Image.fromarray(levels)
    if image.mode == "RGBA":
        rgb.putalpha(image.getchannel("A"))
    return rgb


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
