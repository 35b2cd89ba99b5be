"""The one training loop, for a vehicle, a cohort of them or the server."""

import copy
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from sefl_lightning.federation.inputs import Inputs
from sefl_lightning.models.weights import Weights
from sefl_lightning.training import process_group
from sefl_lightning.training.batches import Job, cohort_batches
from sefl_lightning.training.devices import single_threaded_workers
from sefl_lightning.training.optimizer import SGD
from sefl_lightning.training.small_products import one_blas_thread
from sefl_lightning.training.stacked import Stacked, can_stack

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
    threads: int = 1
    """How many cohorts train at once."""
    loss: Callable[[Tensor, Tensor], Tensor] = cross_entropy
    """One value for each sample."""
    penalty: Callable[[Weights, Weights], Tensor] | None = None
    """Of one job's parameters and its context. Added to the mean loss of each batch."""
    pure: bool = False
    """Whether `loss` and `penalty` keep no state and draw no random numbers, as threads need."""
    pace: Callable[[float], float] = lambda _: 1
    """Scales `lr`, given the share of the longest job's steps that are done."""
    precision: Callable[[], AbstractContextManager[object]] = nullcontext
    after_backward: AfterBackward | None = None

    def train(self, jobs: Sequence[Job], epochs: int) -> list[Weights]:
        order = sorted(range(len(jobs)), key=lambda number: -len(jobs[number].rows))

        def train_own(numbers: Sequence[int]) -> list[Weights]:
            # Each generator must move on as it does in the process that trains its job.
            for number in set(order) - set(numbers):
                self._draw_batches(jobs[number], epochs)
            return self._train_here(jobs, numbers, epochs) if numbers else []

        trained = process_group.shared_out(order, train_own, lambda number: jobs[number].start)
        return [trained[place] for place in np.argsort(order)]

    @cached_property
    def _stacks(self) -> bool:
        return can_stack(self.model)

    def _draw_batches(self, job: Job, epochs: int) -> None:
        deque(cohort_batches([job], self.inputs, epochs, self.batch_size), maxlen=0)
        if not self._stacks:
            job.rng.spawn(1)

    def _train_here(
        self, jobs: Sequence[Job], numbers: Sequence[int], epochs: int
    ) -> list[Weights]:
        if not self._stacks:
            return [self._train_alone(jobs[number], number, epochs) for number in numbers]
        pure = self.pure or (self.loss is cross_entropy and not self.penalty)
        threads = min(self.threads, len(numbers)) if pure and not self.after_backward else 1
        turns = -(-len(numbers) // (self.cohort_size * threads))
        groups = np.array_split(numbers, min(turns * threads, len(numbers)))

        def train_group(group: np.ndarray) -> list[Weights]:
            cohort = [jobs[number] for number in group]
            with nullcontext() if pure else _seeded(cohort[0]):
                return self._train_cohort(Stacked(self.model), cohort, group.tolist(), epochs)

        each = single_threaded_workers(self.threads).map if threads > 1 else map
        with one_blas_thread():
            return [weights for trained in each(train_group, groups) for weights in trained]

    def _train_alone(self, job: Job, number: int, epochs: int) -> Weights:
        model = copy.deepcopy(self.model)

        def forward(weights: Weights, inputs: Tensor) -> Tensor:
            # Batch norm cannot take statistics from one sample.
            if model.training != (inputs.shape[1] > 1):
                model.train(inputs.shape[1] > 1)
            own = {name: tensor.squeeze(0) for name, tensor in weights.items()}
            return functional_call(model, own, inputs[0])[None]

        model.train()
        with _seeded(job):
            return self._train_cohort(forward, [job], [number], epochs)[0]

    def _train_cohort(
        self, forward: Forward, jobs: list[Job], numbers: list[int], epochs: int
    ) -> list[Weights]:
        weights, context = (
            _stack([job.start for job in jobs]),
            _stack([job.context for job in jobs]),
        )
        trainable = [
            name for name, parameter in self.model.named_parameters() if parameter.requires_grad
        ]
        step = self.optimizer.start([weights[name] for name in trainable], self.lr)
        active = 0
        steps = epochs * -(-len(jobs[0].rows) // self.batch_size)
        for done, batch in enumerate(cohort_batches(jobs, self.inputs, epochs, self.batch_size)):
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
            step(list(parameters.values()), self.pace((done + 0.5) / steps))
        # Copies, so that one late message does not keep its whole cohort in memory.
        return [
            {name: tensor[i].clone() for name, tensor in weights.items()} for i in range(len(jobs))
        ]


@contextmanager
def _seeded(job: Job) -> Iterator[None]:
    """For dropout and the like."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(job.rng.spawn(1)[0].integers(2**62)))
        yield


def _stack(models: list[Weights]) -> Weights:
    stacked = {}
    for name, first in models[0].items():
        tensors = torch.stack([model[name] for model in models])
        if first.dim() == 4:
            tensors = tensors.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        stacked[name] = tensors.view(len(models), *first.shape)
    return stacked
