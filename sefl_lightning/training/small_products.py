"""A linear layer of many copies on one core, in NumPy's matrix products.

With a batch of a few dozen, PyTorch's library spends as long on packing the weights as on the
product. NumPy's OpenBLAS has AVX-512 kernels that pack nothing, for products up to a certain size.
"""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

# Where OpenBLAS has those kernels, and the largest products that it gives them.
ARCHITECTURES = {"SkylakeX", "Cooperlake", "SapphireRapids"}
MOST_MULTIPLICATIONS, MOST_DOT_PRODUCTS = 10**6, 1200


class Descent(NamedTuple):
    """A step of plain SGD."""

    rate: float
    weight_decay: float


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def one_blas_thread() -> AbstractContextManager[object]:
    return _blas().limit(limits=1)


@cache
def has_small_kernels() -> bool:
    return any(own.get("architecture") in ARCHITECTURES for own in _blas().info())


def _slices(count: int, most: int) -> list[slice]:
    """Even parts of at most `most`, if there are kernels that gain by it."""
    parts = -(-count // most) if most and has_small_kernels() else 1
    size = -(-count // parts)
    return [slice(first, first + size) for first in range(0, count, size)]


def _aligned(*shape: int) -> np.ndarray:
    """Unlike NumPy's own arrays, PyTorch's start on a cache line."""
    return torch.empty(shape, dtype=torch.float32).numpy()


class SmallProducts(torch.autograd.Function):
    """For float32: (copies, batch, inputs) by (copies, outputs, inputs), plus (copies, outputs).

    With `descent`, the backward pass steps the weight, which then gets no gradient.
    """

    @staticmethod
    def forward(
        ctx: Any, vectors: Tensor, weight: Tensor, bias: Tensor, descent: Descent | None
    ) -> Tensor:
        ctx.descent = descent
        x, w = ctx.arrays = np.ascontiguousarray(vectors.detach().numpy()), weight.detach().numpy()
        (_, batch, inputs), outputs = x.shape, w.shape[1]
        y = _aligned(*x.shape[:2], outputs)
        most = min(MOST_DOT_PRODUCTS, MOST_MULTIPLICATIONS // inputs) // batch
        with np.errstate(all="ignore"):  # A run reports divergence itself.
            for part in _slices(outputs, most):
                np.matmul(x, w[:, part].mT, out=y[..., part])
        return torch.from_numpy(y).add_(bias[:, None])

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, w), slopes = ctx.arrays, gradients[0].contiguous().numpy()
        (_, batch, inputs), outputs = x.shape, w.shape[1]
        of_x = _aligned(*x.shape) if ctx.needs_input_grad[0] else None
        of_w = _aligned(*w.shape) if ctx.needs_input_grad[1] and not ctx.descent else None
        with np.errstate(all="ignore"):
            if of_w is not None:
                for part in _slices(outputs, MOST_MULTIPLICATIONS // (batch * inputs)):
                    np.matmul(slopes[..., part].mT, x, out=of_w[:, part])
            if of_x is not None:
                for part in _slices(inputs, MOST_MULTIPLICATIONS // (batch * outputs)):
                    np.matmul(slopes, w[..., part], out=of_x[..., part])
        if ctx.descent:
            from sefl_lightning.training.kernels.descent import descend

            sizes = len(x), batch, inputs, outputs
            descend(*map(torch.from_numpy, (w, x, slopes)), sizes, *map(float, ctx.descent))
        found = (None if own is None else torch.from_numpy(own) for own in (of_x, of_w))
        return *found, gradients[0].sum(dim=1), None
