"""The two kernels as one differentiable operation."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sefl_lightning.training.pooled.backward import backward_kernel
from sefl_lightning.training.pooled.forward import forward_kernel
from sefl_lightning.training.pooled.shape import Shape
from sefl_lightning.training.pooled.simd import LANES


class PooledConvolution(torch.autograd.Function):
    """For float32, with no stride, padding, dilation or groups. All tensors are (copies, ...)."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        images, filters = _array(maps), _array(weight.movedim(2, 4))
        copies, batch, inputs, height, width = images.shape
        ctx.shape = shape = Shape(height, width, inputs, *filters.shape[1:4])
        assert filters.shape[::4] == (copies, inputs) and bias.shape == filters.shape[:2]
        sizes = copies, batch, shape.outputs, *shape.pooled
        # With room for the end of the last vector.
        pooled, winners = (np.empty(math.prod(sizes) + LANES, kind) for kind in ("f4", "i4"))
        forward_kernel(shape)(images, filters, _array(bias), pooled, winners)
        ctx.arrays = images, filters, winners
        return torch.from_numpy(pooled[:-LANES].reshape(sizes))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (images, filters, winners), to_maps = ctx.arrays, ctx.needs_input_grad[0]
        of_maps, of_filters = np.empty_like(images), np.empty_like(filters)
        of_bias, slopes = np.zeros(filters.shape[:2], np.float32), _array(gradients[0]).reshape(-1)
        kernel = backward_kernel(ctx.shape, to_maps)
        kernel(images, filters, winners, slopes, of_maps, of_filters, of_bias)
        return (
            torch.from_numpy(of_maps) if to_maps else None,
            torch.from_numpy(of_filters.transpose(0, 1, 4, 2, 3)),
            torch.from_numpy(of_bias),
        )


def _array(tensor: Tensor) -> np.ndarray:
    assert tensor.dtype == torch.float32
    return np.ascontiguousarray(tensor.detach().numpy())
