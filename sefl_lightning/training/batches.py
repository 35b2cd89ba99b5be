"""The order in which each vehicle meets its data, and how a cohort's batches line up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from sefl_lightning.models.weights import Weights
from sefl_lightning.training.inputs import Inputs


@dataclass(frozen=True)
class Job:
    """One model to train: where it starts, and on which rows."""

    start: Weights
    rows: np.ndarray
    rng: np.random.Generator
    row_weights: np.ndarray | None = None
    """Scales each row's loss."""
    context: Weights = field(default_factory=dict)
    """Passed to the penalty."""
    epochs: int | None = None
    """In place of the epochs or steps of the other jobs."""


@dataclass(frozen=True)
class CohortBatch:
    """One step of the jobs that still have one. `rows` holds their batches end to end."""

    rows: np.ndarray
    views: np.ndarray | None
    sizes: np.ndarray
    slots: np.ndarray
    """(jobs, widest batch): a position in `rows`. Short batches are padded with any position."""
    shares: np.ndarray
    """Each slot's share of its job's loss: 0 for padding."""


def batch_sizes(count: int, batch_size: int) -> set[int]:
    """Those that `epoch_batches` makes."""
    steps = -(-count // batch_size)
    return {count // steps, -(-count // steps)}


def epoch_batches(count: int, batch_size: int, rng: np.random.Generator) -> np.ndarray:
    """A shuffle of range(count), a row a batch, padded with -1.

    Sizes differ by at most one: a last batch of two or three would end the epoch on a noisy step.
    """
    steps = -(-count // batch_size)
    order = np.full(steps * -(-count // steps), -1)
    order[:count] = rng.permutation(count)
    return order.reshape(-1, steps).T


def step_count(job: Job, epochs: int, batch_size: int, steps: int | None) -> int:
    batches = -(-len(job.rows) // batch_size)
    return job.epochs * batches if job.epochs else steps or epochs * batches


def _plan(job: Job, steps: int, batch_size: int) -> np.ndarray:
    """Epoch after epoch, with the last cut short if the steps run out."""
    epochs = -(-steps // -(-len(job.rows) // batch_size))
    plans = [epoch_batches(len(job.rows), batch_size, job.rng) for _ in range(epochs)]
    return np.vstack(plans)[:steps]


def cohort_batches(
    jobs: Sequence[Job], inputs: Inputs, epochs: int, batch_size: int, steps: int | None = None
) -> Iterator[CohortBatch]:
    """`jobs` go from most steps to fewest, so those that still have one are always the first."""
    plans = [_plan(job, step_count(job, epochs, batch_size, steps), batch_size) for job in jobs]
    shape = (len(plans[0]), len(jobs), max(plan.shape[1] for plan in plans))
    rows, weights = np.full(shape, -1), np.ones(shape, np.float32)
    for number, (job, plan) in enumerate(zip(jobs, plans, strict=True)):
        place = np.s_[: len(plan), number, : plan.shape[1]]
        rows[place] = np.where(plan < 0, -1, job.rows[plan])
        if job.row_weights is not None:
            weights[place] = job.row_weights[plan]
    real = rows >= 0
    sizes = real.sum(axis=2)
    shares = weights * real / sizes.clip(1)[..., None].astype(np.float32)
    slots = real.reshape(len(real), -1).cumsum(axis=1).reshape(shape) - 1
    active, widths = (sizes > 0).sum(axis=1).tolist(), sizes.max(axis=1).tolist()
    for step, (count, width) in enumerate(zip(active, widths, strict=True)):
        own = sizes[step, :count]
        views = [
            inputs.draw_views(job.rng, size) for job, size in zip(jobs, own.tolist(), strict=False)
        ]
        drawn = [view for view in views if view is not None]
        used = np.s_[step, :count, :width]
        yield CohortBatch(
            rows[step][real[step]],
            np.vstack(drawn) if drawn else None,
            own,
            slots[used],
            shares[used],
        )
