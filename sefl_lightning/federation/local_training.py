"""The one training loop, for a vehicle, a cohort of them or the server."""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from sefl_lightning.federation.batches import Job, cohort_batches
from sefl_lightning.federation.inputs import Inputs
from sefl_lightning.federation.optimizer import SGD
from sefl_lightning.models.stacked import Stacked, can_stack
from sefl_lightning.models.weights import Weights

Forward = Callable[[Weights, Tensor], Tensor]
AfterBackward = Callable[[list[int], list[int], Tensor], None]
"""Gets the numbers of the jobs in a step, their batches' sizes, and their inputs end to end."""


def cross_entropy(scores: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(scores, labels, reduction="none")


@dataclass
class LocalTrainer:
    """Small models train side by side, others one by one. Both give the same within rounding."""

    model: nn.Module
    """Only its layers are used: weights come from the jobs."""
    inputs: Inputs
    labels: np.ndarray
    optimizer: SGD
    lr: float
    batch_size: int
    cohort_size: int
    loss: Callable[[Tensor, Tensor], Tensor] = cross_entropy
    """One value for each sample."""
    penalty: Callable[[Weights, Weights], Tensor] | None = None
    """Of one job's parameters and its context. Added to the mean loss of each batch."""
    precision: Callable[[], AbstractContextManager[object]] = nullcontext
    after_backward: AfterBackward | None = None

    def train(self, jobs: Sequence[Job], epochs: int) -> list[Weights]:
        together = self.cohort_size if can_stack(self.model) else 1
        order = sorted(range(len(jobs)), key=lambda number: -len(jobs[number].rows))
        trained: dict[int, Weights] = {}
        groups = np.array_split(order, -(-len(jobs) // together)) if jobs else []
        for group in groups:
            numbers = group.tolist()
            cohort = [jobs[number] for number in numbers]
            with torch.random.fork_rng(devices=[]):
                if len(cohort) == 1:  # Dropout and the like, which stacked models never have.
                    torch.manual_seed(int(cohort[0].rng.spawn(1)[0].integers(2**62)))
                trained.update(
                    zip(numbers, self._train_cohort(cohort, numbers, epochs), strict=True)
                )
        return [trained[number] for number in range(len(jobs))]

    def _train_cohort(self, jobs: list[Job], numbers: list[int], epochs: int) -> list[Weights]:
        forward = Stacked(self.model) if len(jobs) > 1 else self._alone()
        weights, context = (
            _stack([job.start for job in jobs]),
            _stack([job.context for job in jobs]),
        )
        trainable = [
            name for name, parameter in self.model.named_parameters() if parameter.requires_grad
        ]
        step = self.optimizer.start([weights[name] for name in trainable], self.lr)
        active = 0
        for batch in cohort_batches(jobs, self.inputs, epochs, self.batch_size):
            if active != len(batch.sizes):
                active = len(batch.sizes)
                live = {name: tensor[:active].detach() for name, tensor in weights.items()}
                parameters = {name: live[name].requires_grad_() for name in trainable}
            inputs = self.inputs(batch.rows, batch.views)
            if batch.slots.size == len(inputs):
                lined_up = inputs.unflatten(0, batch.slots.shape)
            else:
                slots = torch.from_numpy(batch.slots.flatten()).to(inputs.device)
                lined_up = inputs.index_select(0, slots).unflatten(0, batch.slots.shape)
            with self.precision():
                scores = forward(live, lined_up)
            labels = torch.from_numpy(self.labels[batch.rows[batch.slots.flatten()]]).to(
                scores.device
            )
            shares = torch.from_numpy(batch.shares.flatten()).to(scores.device)
            loss = self.loss(scores.flatten(0, 1).float(), labels) @ shares
            if self.penalty:
                own = {name: tensor[:active] for name, tensor in context.items()}
                loss = loss + vmap(self.penalty)(parameters, own).sum()
            loss.backward()
            if self.after_backward:
                self.after_backward(numbers[:active], batch.sizes.tolist(), inputs)
            step(list(parameters.values()))
        # Copies, so that one late message does not keep its whole cohort in memory.
        return [
            {name: tensor[i].clone() for name, tensor in weights.items()} for i in range(len(jobs))
        ]

    def _alone(self) -> Forward:
        if type(self.model) is nn.Linear:
            return Stacked(self.model)
        model = copy.deepcopy(self.model)

        def forward(weights: Weights, inputs: Tensor) -> Tensor:
            # Batch norm cannot take statistics from one sample.
            model.train(inputs.shape[1] > 1)
            own = {name: tensor.squeeze(0) for name, tensor in weights.items()}
            return functional_call(model, own, inputs[0])[None]

        return forward


def _stack(models: list[Weights]) -> Weights:
    stacked = {}
    for name, first in models[0].items():
        tensors = torch.stack([model[name] for model in models])
        if first.dim() == 4:
            tensors = tensors.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        stacked[name] = tensors.view(len(models), *first.shape)
    return stacked
