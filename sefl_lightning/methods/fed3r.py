"""Fed3R (Fanì et al., 2024): ridge regression on frozen features, from each vehicle's sums."""

import logging
from typing import Annotated

import numpy as np
import torch
from torch import Tensor, nn

from sefl_lightning.core.checks import Count, Flag, Positive, whole
from sefl_lightning.core.errors import require
from sefl_lightning.federation.messages import Message, Visit
from sefl_lightning.federation.method import Task
from sefl_lightning.methods.one_shot import Batches, OneShot
from sefl_lightning.models.weights import Weights

log = logging.getLogger(__name__)
MAX_DIMENSIONS = 16384


class Fed3R(OneShot):
    gram: Tensor

    def __init__(
        self,
        task: Task,
        channels: Annotated[int, whole(1, 256)],
        dimensions: Count | None,
        ridge: Positive,
        unit_classes: Flag,
    ) -> None:
        super().__init__(task, channels, dimensions)
        require(
            self.width <= MAX_DIMENSIONS,
            f"method=fed3r sends a square of {self.width:,} features a side. "
            f"Set method.dimensions to at most {MAX_DIMENSIONS:,}.",
        )
        self.ridge, self.unit_classes = ridge, unit_classes
        self.register_buffer("gram", torch.zeros(self.width, self.width).double())

    def statistics(self, visit: Visit) -> Weights:
        gram = torch.zeros_like(self.gram)

        def added_to_gram() -> Batches:
            for rows, features in self.features(visit.rows):
                gram.add_(features.T @ features)
                yield rows, features

        means = self.class_means(visit, added_to_gram())
        visit.flops += len(visit.rows) * self.width * (self.width + 1)
        # It is symmetric, so half is enough. As one row, because codecs leave vectors alone.
        half = (gram[self._upper()] / len(visit.rows)).float()[None]
        return means | {"gram": half}

    def absorb(self, message: Message) -> None:
        super().absorb(message)
        count = message.weight * int(message.tensors["tally"][1].sum())
        self.gram[self._upper()] += count * message.tensors["gram"][0].double()

    def solve(self) -> Tensor:
        gram, ridge = self.gram + self.gram.triu(1).T, self.ridge
        identity = torch.eye(self.width).to(gram)
        # Rounding on the way can outweigh λ, and the solution would then be noise.
        while torch.linalg.cholesky_ex(gram + ridge / 2 * identity).info:
            ridge *= 4
        if ridge > self.ridge:
            log.warning(f"The statistics are too coarse for method.ridge, so λ is {ridge:.3g}")
        self.server_flops += 2 * self.width**2 * (self.width / 3 + self.task.classes)
        weights = torch.linalg.solve(gram + ridge * identity, self.class_sums.T).T
        return nn.functional.normalize(weights, dim=1) if self.unit_classes else weights

    def typical_upload(self, rows: np.ndarray) -> Message:
        message = super().typical_upload(rows)
        message.tensors["gram"] = torch.empty(1, self.width * (self.width + 1) // 2)
        return message

    def vehicle_memory(self) -> int:
        return super().vehicle_memory() + self.gram.nbytes // 2

    def _upper(self) -> Tensor:
        return torch.ones_like(self.gram, dtype=torch.bool).triu()
