"""What training costs a vehicle. Simulated time and energy come from here, never from a clock."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sefl_lightning.core.global_randomness import seeded
from sefl_lightning.core.structure import map_tensors
from sefl_lightning.federation.inputs import Samples
from sefl_lightning.federation.task import Task
from sefl_lightning.models.flops import count_flops
from sefl_lightning.models.profile import TRAINING_PASSES, Profile, profile, profile_run
from sefl_lightning.models.weights import Weights
from sefl_lightning.training.inputs import Inputs, targets_of
from sefl_lightning.training.replicas import Penalty, trainable

SIZES_MEASURED = 16


class TrainingCosts:
    """Samples of varying length are measured at a few sizes, and charged by interpolation."""

    def __init__(self, task: Task, model: nn.Module, inputs: Inputs) -> None:
        self._task, self._model, self._inputs = task, model, inputs

    @property
    def profile(self) -> Profile:
        """Of the largest sample."""
        return self._profiles[max(self._profiles)]

    def of_rows(self, rows: np.ndarray) -> np.ndarray:
        """The FLOPs of a forward and a backward pass over each."""
        if len(self._profiles) == 1:
            return np.full(len(rows), self.profile.training_flops)
        flops = [own.training_flops for own in self._profiles.values()]
        return np.interp(self._sizes[rows], list(self._profiles), flops)

    def of_penalty(self, penalty: Penalty, context: Weights) -> int:
        """For each step."""
        with seeded(0):
            return TRAINING_PASSES * count_flops(lambda: penalty(trainable(self._model), context))

    def of_loss(self, loss: Callable[[Tensor, Tensor], Tensor]) -> float:
        """For each sample, of a loss that a method brings."""
        task = self._task
        rows = task.data.split.train[: task.batch_size]
        targets = targets_of(self._inputs, task.data.targets, rows, None, task.device)
        outputs = torch.zeros(len(rows), *self.profile.output_shape, device=task.device)
        with seeded(0):
            return TRAINING_PASSES * count_flops(lambda: loss(outputs, targets)) / len(rows)

    @cached_property
    def _sizes(self) -> np.ndarray:
        if isinstance(self._inputs, Samples):
            return self._inputs.sizes
        return np.zeros(len(self._task.data.corpus.labels), int)

    @cached_property
    def _profiles(self) -> dict[int, Profile]:
        objective = self._task.objective
        usual = objective.runs_model_plainly and objective.keeps_samples_apart
        if usual and not isinstance(self._inputs, Samples):
            return {0: profile(self._model, self._inputs.shape)}
        rows = self._task.data.split.train
        sizes, first = np.unique(self._sizes[rows], return_index=True)
        chosen = np.unique(np.linspace(0, len(sizes) - 1, SIZES_MEASURED).round().astype(int))
        return {int(sizes[place]): self._measure(int(rows[first[place]])) for place in chosen}

    def _measure(self, row: int) -> Profile:
        rows = np.array([row, row])  # Batch norm cannot train on one sample.
        own = self._inputs
        inputs = own(rows) if isinstance(own, Samples) else torch.zeros(2, *own.shape)
        targets = targets_of(own, self._task.data.targets, rows, None, self._task.device)
        batch = map_tensors(torch.Tensor.cpu, (inputs, targets))
        objective = self._task.objective

        def run(model: nn.Module) -> Any:
            outputs = objective.forward(model.train(), *batch)
            if not objective.keeps_samples_apart:  # A user's loss may be a network in itself.
                objective.loss(outputs, batch[1])
            return outputs

        with seeded(0):
            return profile_run(self._model, run, 2)
