"""An encoder: its layers, and the pixels that they expect."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
import torch
from torch import Tensor, nn

from sefl_lightning.core.checks import whole
from sefl_lightning.core.errors import InputError, require
from sefl_lightning.core.fingerprint import fingerprint
from sefl_lightning.core.limits import MAX_IMAGE_SIZE
from sefl_lightning.models.profile import Profile, profile
from sefl_lightning.models.weights import weights_digest

ImageSize = Annotated[int, whole(8, MAX_IMAGE_SIZE)]


@dataclass(frozen=True)
class Preprocessing:
    image_size: int
    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    def __call__(self, pixels: Tensor) -> Tensor:
        """uint8 (N, H, W, C) to normalised (N, C, H, W), still channels-last in memory."""
        # Repeated along a row: PyTorch does not vectorise a loop over so few channels.
        row = np.array([[self.mean, self.deviation]], np.float32).repeat(pixels.shape[2], axis=0)
        mean, deviation = row[:, 0], row[:, 1]
        shift, scale = (
            torch.as_tensor(own, device=pixels.device)
            for own in (-mean / deviation, 1 / (255 * deviation))
        )
        return torch.addcmul(shift, pixels.float(), scale).permute(0, 3, 1, 2)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.mean), self.image_size, self.image_size


@dataclass(frozen=True)
class Encoder:
    layers: nn.Sequential
    preprocessing: Preprocessing
    pretrained: bool = False
    last_block: int | None = None
    """Where split learning cuts `layers`, if they have residual blocks."""

    def up_to(self, layer: int) -> "Encoder":
        return replace(self, layers=self.layers[:layer], last_block=None)

    def without_pooling(self) -> "Encoder":
        """Up to its last feature maps."""
        ends = [isinstance(layer, nn.Flatten | nn.AdaptiveAvgPool2d) for layer in self.layers]
        maps = self.up_to([*ends, True].index(True))
        require(
            len(maps.layers) and len(maps.profile.output_shape) == 3,
            "This method needs an encoder that makes feature maps. Use encoder=early or a ResNet.",
        )
        return maps

    @cached_property
    def profile(self) -> Profile:
        try:
            return profile(self.layers, self.preprocessing.shape)
        except (RuntimeError, AssertionError) as error:
            size, cause = self.preprocessing.image_size, str(error).partition("\n")[0]
            raise InputError(
                f"This encoder fails at {size} px ({cause}). Change encoder.image_size."
            ) from None

    @cached_property
    def digest(self) -> str:
        """Changes with anything that changes the output: layers, weights, preprocessing."""
        return fingerprint(repr(self.layers), repr(self.preprocessing), weights_digest(self.layers))
