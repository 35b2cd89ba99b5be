"""Random rotation, brightness and flip."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageEnhance, ImageStat


@dataclass(frozen=True)
class Augmentation:
    rotation: float = 0.0
    """The largest turn either way, in degrees."""
    brightness: float = 0.0
    """The largest change either way, as a fraction."""
    flip: bool = False

    def __bool__(self) -> bool:
        return bool(self.rotation or self.brightness or self.flip)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """A row (angle, gain, flip) for each of `count` views."""
        angle, gain, coin = rng.uniform(-1, 1, (count, 3)).T
        flips = self.flip & (coin > 0)
        return np.stack([angle * self.rotation, 1 + gain * self.brightness, flips], axis=1)


def augment(image: Image.Image, angle: float, gain: float, flip: float) -> Image.Image:
    # Black corners would be a feature that no test image has.
    fill = tuple(round(level) for level in ImageStat.Stat(image.reduce(4)).mean)
    image = image.rotate(angle, Image.Resampling.BICUBIC, fillcolor=fill)
    image = ImageEnhance.Brightness(image).enhance(gain)
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else image
