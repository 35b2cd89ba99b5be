"""From an image file, as cameras and editors save them, to upright 8-bit RGB."""

import io
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.data.files import File, single_file, visible_files

# Pillow reads all but the last two. Those are listed so that they are refused, not passed over.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".tga", ".heic", ".heif"),
)
FORMATS = ("JPEG", "PNG", "PPM", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "JPEG2000", "TGA")
MAX_ASPECT = 4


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


def decode(file: File, shrink_to: int | None = None) -> Image.Image:
    """With `shrink_to`, an image is made smaller until that is its shorter side."""
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(file.read()), formats=FORMATS)
            if shrink_to:
                image.draft(None, (2 * shrink_to, 2 * shrink_to))
            ImageOps.exif_transpose(image, in_place=True)
            rgb = _as_rgb(image, file.name)
    except Image.DecompressionBombError:
        raise InputError(f"{file.name} is over the limit of 178 megapixels. Shrink it.") from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise InputError(
            f"{file.name} is not a readable image. Save it as PNG or JPEG, or remove it."
        ) from None
    if not shrink_to:
        return rgb
    scale = min(1, shrink_to / min(rgb.size))
    width, height = (min(round(side * scale), MAX_ASPECT * shrink_to) for side in rgb.size)
    return rgb.resize((width, height), Image.Resampling.BILINEAR)


def _as_rgb(image: Image.Image, name: str) -> Image.Image:
    if image.mode[0] in "IF":
        # Pillow's own conversion would clip these to white.
        levels = np.asarray(image)
        white = 1 if image.mode == "F" else 2**16 - 1
        if not (levels.min() >= 0 and levels.max() <= white):
            raise InputError(f"{name} has levels outside 0 to {white}. Save it with 8 or 16 bits.")
        image = Image.fromarray((levels / white * 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
