"""The one training loop, for a vehicle, a cohort of them or the server."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sefl_lightning.models.weights import Weights
from sefl_lightning.objectives.classification import Classification
from sefl_lightning.objectives.objective import Objective
from sefl_lightning.training import process_group
from sefl_lightning.training.batches import CohortBatch, Job, cohort_batches, step_count
from sefl_lightning.training.clipping import Clipping
from sefl_lightning.training.devices import single_threaded_workers
from sefl_lightning.training.inputs import Inputs, targets_of
from sefl_lightning.training.optimizer import Optimizer
from sefl_lightning.training.replicas import Cohort, Penalty, Recipe, Replicas, Single
from sefl_lightning.training.small_products import one_blas_thread
from sefl_lightning.training.stacked import can_stack
from sefl_lightning.training.work import Work

AfterBackward = Callable[[list[int], list[int], Tensor], None]
"""Gets the numbers of the jobs in a step, their batches' sizes, and their inputs end to end."""


@dataclass(frozen=True)
class Trained:
    weights: Weights
    loss: float
    """The mean over its steps, without any penalty."""
    steps: int
    passes: int
    """Forward and backward. An optimiser with a line search makes several in a step."""
    flops: float


@dataclass
class LocalTrainer:
    """Small models train side by side, others one by one. Both give the same within rounding."""

    model: nn.Module
    """Only its layers are used: weights come from the jobs."""
    inputs: Inputs
    labels: np.ndarray | None
    """Every row's target, unless `inputs` brings them."""
    optimizer: Optimizer
    lr: float
    batch_size: int
    cohort_size: int
    threads: int = 1
    """How many cohorts train at once."""
    objective: Objective = field(default_factory=Classification)
    loss: Callable[[Tensor, Tensor], Tensor] | None = None
    """In place of the objective's: one value for each sample."""
    penalty: Penalty | None = None
    """Of one job's parameters and its context. Added to the mean loss of each batch."""
    pure: bool = False
    """Whether `loss` and `penalty` keep no state and draw no random numbers, as threads need."""
    steps: int | None = None
    """For each job, in place of whole epochs."""
    pace: Callable[[float], float] = lambda _: 1
    """Scales `lr`, given the share of the longest job's steps that are done."""
    precision: Callable[[], AbstractContextManager[object]] = nullcontext
    clipping: Clipping | None = None
    row_flops: Callable[[np.ndarray], np.ndarray] = np.zeros_like
    """What a pass over each of these rows costs."""
    after_backward: AfterBackward | None = None
    report: Callable[[float, int], None] = lambda _, __: None
    """Is told each job's loss, and its number of rows."""

    def train(self, jobs: Sequence[Job], epochs: int) -> list[Weights]:
        return [trained.weights for trained in self.run(jobs, epochs)]

    def run(self, jobs: Sequence[Job], epochs: int) -> list[Trained]:
        work = [(step_count(j, epochs, self.batch_size, self.steps), len(j.rows)) for j in jobs]
        order = sorted(range(len(jobs)), key=work.__getitem__, reverse=True)

        def train_own(numbers: Sequence[int]) -> list[dict[str, Any]]:
            # Each generator must move on as it does in the process that trains its job.
            for number in set(order) - set(numbers):
                self._draw_batches(jobs[number], epochs)
            return list(map(vars, self._train_here(jobs, numbers, epochs))) if numbers else []

        found = process_group.shared_out(order, train_own, self._device)
        results = [Trained(**found[place]) for place in np.argsort(order)]
        for job, trained in zip(jobs, results, strict=True):
            self.report(trained.loss, len(job.rows))
        return results

    @cached_property
    def stacks(self) -> bool:
        """Whether vehicles train side by side."""
        apart = self.loss is not None or self.objective.keeps_samples_apart
        plain = self.objective.runs_model_plainly and self.optimizer.is_elementwise
        in_arrays = not self.inputs.brings_targets and bool(self.inputs.shape)
        return apart and plain and in_arrays and can_stack(self.model, len(self.inputs.shape))

    @cached_property
    def _device(self) -> torch.device:
        return next(self.model.parameters()).device

    @cached_property
    def _recipe(self) -> Recipe:
        return Recipe(self.objective.forward, self.loss or self.objective.loss, self.precision)

    @property
    def _is_pure(self) -> bool:
        return self.pure or not (self.loss or self.penalty)

    def _batches(self, jobs: list[Job], epochs: int) -> Iterator[CohortBatch]:
        return cohort_batches(jobs, self.inputs, epochs, self.batch_size, self.steps)

    def _draw_batches(self, job: Job, epochs: int) -> None:
        deque(self._batches([job], epochs), maxlen=0)
        if not self.stacks:
            job.rng.spawn(1)

    def _train_here(
        self, jobs: Sequence[Job], numbers: Sequence[int], epochs: int
    ) -> list[Trained]:
        if not self.stacks:
            return [self._train_alone(jobs[number], number, epochs) for number in numbers]
        pure = self._is_pure
        threads = min(self.threads, len(numbers)) if pure and not self.after_backward else 1
        turns = -(-len(numbers) // (self.cohort_size * threads))
        groups = np.array_split(numbers, min(turns * threads, len(numbers)))

        def train_group(group: np.ndarray) -> list[Trained]:
            cohort = [jobs[number] for number in group]
            with nullcontext() if pure else _seeded(cohort[0]):
                replicas = Cohort(self.model, cohort, self._recipe)
                return self._train(replicas, cohort, group.tolist(), epochs)

        each = single_threaded_workers(self.threads).map if threads > 1 else map
        with one_blas_thread():
            return [one for trained in each(train_group, groups) for one in trained]

    def _train_alone(self, job: Job, number: int, epochs: int) -> Trained:
        with _seeded(job):
            return self._train(Single(self.model, job, self._recipe), [job], [number], epochs)[0]

    def _train(
        self, replicas: Replicas, jobs: list[Job], numbers: list[int], epochs: int
    ) -> list[Trained]:
        step = self.optimizer.start(list(replicas.parameters.values()), self.lr)
        steps = [step_count(job, epochs, self.batch_size, self.steps) for job in jobs]
        work = Work()

        def backward(batch: CohortBatch, inputs: Any, targets: Any) -> Tensor:
            active, losses = len(batch.sizes), replicas.losses(batch, inputs, targets)
            loss = losses.sum() + replicas.penalty(self.penalty) if self.penalty else losses.sum()
            loss.backward()
            if self.clipping:
                self.clipping(replicas.gradients())
            if self.after_backward:
                self.after_backward(numbers[:active], batch.sizes.tolist(), inputs)
            work.add(batch, losses)
            return loss

        for done, batch in enumerate(self.inputs.read_ahead(self._batches(jobs, epochs))):
            replicas.keep(len(batch.sizes))
            inputs, pace = self.inputs(batch.rows, batch.views), self.pace((done + 0.5) / steps[0])
            targets = targets_of(self.inputs, self.labels, batch.rows, batch.views, self._device)
            closure = partial(backward, batch, inputs, targets)
            step(list(replicas.parameters.values()), pace, closure)
        losses, passes, flops = (own.tolist() for own in work.totals(self.row_flops))
        columns = (replicas.weights(), losses, steps, passes, flops)
        return [Trained(*own) for own in zip(*columns, strict=True)]


@contextmanager
def _seeded(job: Job) -> Iterator[None]:
    """For dropout and the like."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(job.rng.spawn(1)[0].integers(2**62)))
        yield
