"""Local differential privacy for one vector: the Gaussian mechanism."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from sefl_lightning.core.errors import InputError


@dataclass(frozen=True)
class GaussianMechanism:
    """Any two inputs give outputs that are (epsilon, delta)-indistinguishable."""

    epsilon: float
    delta: float
    radius: float

    @cached_property
    def deviation(self) -> float:
        from opacus.accountants.utils import get_noise_multiplier  # Slow to import.

        try:
            with warnings.catch_warnings(action="ignore"):
                multiplier = get_noise_multiplier(
                    target_epsilon=self.epsilon,
                    target_delta=self.delta,
                    sample_rate=1,
                    steps=1,
                    accountant="rdp",
                    epsilon_tolerance=self.epsilon / 1000,
                )
        except ValueError:
            raise InputError(
                "The accountant cannot certify so small an ε. Raise method.epsilon or method.delta."
            ) from None
        # Two clipped vectors are at most a diameter apart.
        return 2 * self.radius * multiplier

    def __call__(self, vectors: Tensor, standard_noise: Tensor) -> Tensor:
        return torch.renorm(vectors, 2, 0, self.radius) + self.deviation * standard_noise
