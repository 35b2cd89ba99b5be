"""Gradient clipping as Lightning's trainer keys ask for it, for each vehicle by itself."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Clipping:
    limit: float
    algorithm: str = "norm"

    def __call__(self, gradients: list[Tensor]) -> None:
        """The first dimension of each runs over the vehicles."""
        if self.algorithm == "value":
            for gradient in gradients:
                gradient.clamp_(-self.limit, self.limit)
            return
        norms = torch.stack([own.reshape(len(own), -1).norm(dim=1) for own in gradients])
        scales = (self.limit / (norms.norm(dim=0) + 1e-6)).clamp(max=1)
        for gradient in gradients:
            gradient.mul_(scales.view(-1, *[1] * (gradient.dim() - 1)))
