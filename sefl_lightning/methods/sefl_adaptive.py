"""SeFL on a budget: early feature maps, transform coded, with the most useful sent first."""

import math
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from sefl_lightning.coding.privacy import GaussianMechanism
from sefl_lightning.coding.transform import pack_coefficients, unpack_coefficients
from sefl_lightning.core.checks import Count, number
from sefl_lightning.federation.method import Task
from sefl_lightning.methods.budgeted.method import Budgeted
from sefl_lightning.methods.budgeted.store import DenoisedMaps, StoredMaps

# Every coefficient takes noise, so under privacy only a few are worth sending.
PRIVATE_DIMENSIONS = 128
Epsilon = Annotated[float, number("a number from 0.1 to 10,000", lambda own: 0.1 <= own <= 1e4)]
Delta = Annotated[float, number("a number from 1e-12 to 0.1", lambda own: 1e-12 <= own <= 0.1)]


class AdaptiveSeFL(Budgeted):
    kind = "features"
    coarseness_range = (0.25, 16.0)

    def __init__(
        self,
        task: Task,
        dimensions: Count | None,
        epsilon: Epsilon | None,
        delta: Delta,
        **plan: Any,
    ) -> None:
        if epsilon:
            # A choice by a scout would tell the server about the images that were passed over.
            plan["scouts"], dimensions = 0, dimensions or PRIVATE_DIMENSIONS
        super().__init__(task, dimensions=dimensions, **plan)
        radius = float(self.onboard.transform.deviations.norm())
        self.privacy = GaussianMechanism(epsilon, delta, radius) if epsilon else None
        self._secret = task.secret_noise.claim() if epsilon else task.secret_noise
        self._noise = self.privacy.deviation if self.privacy else 0.0

    def pack(self, rows: np.ndarray, coarseness: float) -> bytes:
        return self._pack(self.onboard.coefficients(rows), rows, coarseness)

    def pack_pictures(self, pixels: np.ndarray, coarseness: float) -> bytes:
        coefficients = self.onboard.analyse(pixels)
        past_the_data = len(self.task.data.corpus.labels) + np.arange(len(pixels))
        return self._pack(coefficients, past_the_data, coarseness)

    def _pack(self, coefficients: Tensor, rows: np.ndarray, coarseness: float) -> bytes:
        if self.privacy:
            # An image keeps its noise, so sending it again gives nothing more away.
            width = coefficients.shape[1]
            noise = np.stack([self._secret.rng("image", row).normal(size=width) for row in rows])
            coefficients = self.privacy(coefficients, coefficients.new_tensor(noise))
        return pack_coefficients(coefficients.cpu().numpy(), coarseness * max(1, self._noise))

    def unpack(self, payload: bytes, count: int) -> Tensor:
        transform = self.onboard.transform
        coefficients = unpack_coefficients(payload, count, len(transform.order))
        return transform.synthesise(torch.from_numpy(coefficients).to(self.device))

    @cached_property
    def stored(self) -> StoredMaps:
        if not self.privacy:
            return super().stored
        noise_to_signal = self._noise**2 / float(self.onboard.transform.deviations.square().mean())
        return DenoisedMaps(self.task, self.inputs.shape, math.ceil(noise_to_signal))
