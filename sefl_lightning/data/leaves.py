"""Dead-leaves pictures: overlapping random shapes, whose edges are much like a photograph's."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from sefl_lightning.core.randomness import keyed_rng
from sefl_lightning.data.images import resized

LEAVES, CORNERS = 40, (3, 4, 20)
# Radii, as shares of the side.
SMALLEST, LARGEST = 0.03, 0.6


@cache
def dead_leaves(count: int, size: int) -> np.ndarray:
    """uint8 (count, size, size, 3), always the same. They owe nothing to any data set."""
    rng, side = keyed_rng(0, "leaves"), 2 * size
    pictures = np.empty((count, size, size, 3), np.uint8)
    for picture in pictures:
        radii = side * np.sort(np.exp(rng.uniform(np.log(SMALLEST), np.log(LARGEST), LEAVES)))[::-1]
        colours = rng.uniform(30, 225, (LEAVES, 1)) + rng.normal(0, 25, (LEAVES, 3))
        places = rng.uniform(0, [side, side, 360], (LEAVES, 3))
        canvas = Image.new("RGB", (side, side), (128, 128, 128))
        draw = ImageDraw.Draw(canvas)
        for radius, colour, (x, y, angle), corners in zip(
            radii.tolist(),
            colours.clip(0, 255).astype(int).tolist(),
            places.tolist(),
            rng.choice(CORNERS, LEAVES).tolist(),
            strict=True,
        ):
            draw.regular_polygon((x, y, radius), corners, angle, tuple(colour))
        picture[:] = resized(canvas, size)
    return pictures
