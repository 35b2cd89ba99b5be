"""What each job of a cohort has done, added up at the end, because a step may be very short."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from sefl_lightning.training.batches import CohortBatch


class Work:
    def __init__(self) -> None:
        self._losses: list[Tensor] = []
        self._rows: list[np.ndarray] = []
        self._sizes: list[np.ndarray] = []

    def add(self, batch: CohortBatch, losses: Tensor) -> None:
        """One pass, with a loss for each of the jobs in it."""
        self._losses.append(losses.detach())
        self._rows.append(batch.rows)
        self._sizes.append(batch.sizes)

    def totals(self, row_flops: Callable[[np.ndarray], np.ndarray]) -> list[np.ndarray]:
        """Each job's mean loss, passes and FLOPs."""
        counts, sizes = np.array(list(map(len, self._sizes))), np.concatenate(self._sizes)
        jobs = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        passes, losses = np.bincount(jobs), torch.cat(self._losses).cpu().numpy()
        flops = np.bincount(jobs.repeat(sizes), row_flops(np.concatenate(self._rows)))
        return [np.bincount(jobs, losses) / passes, passes, flops]
