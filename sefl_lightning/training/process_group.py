"""Sharing a run's heavy work between its processes. With one process, this does nothing.

Every process runs the same simulation, so all know every task, and only results cross.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import distributed

from sefl_lightning.models.weights import Weights

T = TypeVar("T")
# Not torch.distributed's own count: a user's program may have a group for its own ends.
_size = 1


@contextmanager
def of(processes: int) -> Iterator[None]:
    global _size
    _size = processes
    try:
        yield
    finally:
        _size = 1


def size() -> int:
    return _size


def shared_out(
    tasks: Sequence[T], do: Callable[[Sequence[T]], list[Weights]], like: Callable[[T], Weights]
) -> list[Weights]:
    """Tasks go to the processes in turn. `like` gives tensors of the shapes of a task's result."""
    if size() == 1:
        return do(tasks)
    results = [{name: torch.empty_like(own) for name, own in like(task).items()} for task in tasks]
    rank = distributed.get_rank()
    for result, found in zip(results[rank :: size()], do(tasks[rank :: size()]), strict=True):
        for name, tensor in result.items():
            tensor.copy_(found[name])
    for source in range(min(size(), len(tasks))):
        for name in results[source]:
            parts = [result[name] for result in results[source :: size()]]
            joined = torch.cat([part.flatten() for part in parts])
            distributed.broadcast(joined, source)
            for part, values in zip(parts, joined.split([p.numel() for p in parts]), strict=True):
                part.copy_(values.view(part.shape))
    return results
