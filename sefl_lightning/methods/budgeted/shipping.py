"""A trained head, packed into a given number of bytes."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn

from sefl_lightning.coding.weights import Rounded
from sefl_lightning.models.weights import load_weights, weights_of

FINEST, COARSEST, HALVINGS = 0.05, 50.0, 9


def finest_that_fits(
    size: Callable[[float], float], limit: float, low: float, high: float
) -> float:
    """By bisection in ratios. `size` falls as its argument rises; `high` is taken to fit."""
    for _ in range(HALVINGS):
        middle = (low * high) ** 0.5
        low, high = (low, middle) if size(middle) <= limit else (middle, high)
    return high


def as_tensor(payload: bytes) -> Tensor:
    return torch.frombuffer(bytearray(payload), dtype=torch.uint8)


def as_bytes(payload: Tensor) -> bytes:
    return payload.cpu().numpy().tobytes()


def pack_head(head: nn.Module, limit: int, batches: Iterable[Tensor]) -> Tensor:
    """Leaves `head` as vehicles will decode it, with batch norm fitted to the rounded weights."""
    exact, unused = weights_of(head), np.random.default_rng(0)

    def packed(coarseness: float) -> bytes:
        return Rounded(coarseness).encode(exact, unused)

    coarseness = finest_that_fits(lambda own: len(packed(own)), limit, FINEST, COARSEST)
    load_head(head, as_tensor(packed(coarseness)))
    torch.optim.swa_utils.update_bn(batches, head)
    exact |= {name: tensor for name, tensor in weights_of(head).items() if tensor.dim() < 2}
    payload = as_tensor(packed(coarseness))
    load_head(head, payload)
    return payload


def load_head(head: nn.Module, payload: Tensor) -> nn.Module:
    # The steps are in the payload, so the coarseness given here plays no part.
    load_weights(head, Rounded(1).decode(as_bytes(payload), weights_of(head)))
    return head.eval()
