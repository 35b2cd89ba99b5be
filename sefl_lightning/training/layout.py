"""Channels last in memory, which is faster for convolutions, where a model can bear it."""

from collections.abc import Callable

import torch
from torch import nn

from sefl_lightning.models.weights import copy_of


def to_channels_last(model: nn.Module) -> nn.Module:
    """PyTorch's own conversion fails on the weights of a Conv3d."""
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.dim() == 4:
            tensor.data = tensor.data.to(memory_format=torch.channels_last)
    return model


def bears_channels_last(model: nn.Module, run: Callable[[nn.Module], object]) -> bool:
    """A model that flattens its maps with `view` does not."""
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            run(to_channels_last(copy_of(model).eval()))
    except RuntimeError as error:
        return "view size is not compatible" not in str(error)
    return True
