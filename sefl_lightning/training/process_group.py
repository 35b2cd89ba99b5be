"""Sharing a run's heavy work between its processes. With one process, this does nothing.

Every process runs the same simulation, so all know every task, and only results cross.
"""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import distributed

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
    tasks: Sequence[T], do: Callable[[Sequence[T]], list[Any]], device: torch.device
) -> list[Any]:
    """Tasks go to the processes in turn. A result is tensors and plain data, bound for `device`."""
    if size() == 1:
        return do(tasks)
    rank, results = distributed.get_rank(), [None] * len(tasks)
    own = do(tasks[rank :: size()])
    for source in range(size()):
        results[source :: size()] = broadcast(own, source, device)
    return results


def broadcast(content: Any, source: int, device: torch.device) -> Any:
    """Unlike torch.distributed's own calls for objects, this loads nothing that can run code."""
    if distributed.get_rank() == source:
        torch.save(content, file := io.BytesIO())
        payload = torch.frombuffer(file.getbuffer(), dtype=torch.uint8)
        distributed.broadcast(torch.tensor([len(payload)]), source)
        distributed.broadcast(payload, source)
        return content
    distributed.broadcast(length := torch.tensor([0]), source)
    distributed.broadcast(payload := torch.empty(int(length), dtype=torch.uint8), source)
    return torch.load(io.BytesIO(payload.numpy().data), map_location=device, weights_only=True)
