"""What one input costs a model. Simulated time and memory come from here, never from a clock."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from sefl_lightning.core.structure import leaves
from sefl_lightning.models.flops import count_flops
from sefl_lightning.models.weights import copy_of

FLOAT_BYTES = 4
# The backward pass costs twice the forward.
TRAINING_PASSES = 3


@dataclass(frozen=True)
class Profile:
    output_shape: tuple[int, ...]
    flops: int
    """Of the forward pass, with two for a multiply-add."""
    parameters: int
    activations: int

    @property
    def training_flops(self) -> int:
        return TRAINING_PASSES * self.flops

    def training_bytes(self, batch_size: int) -> int:
        """Weights, gradients and momentum, and every layer's output for a batch."""
        return FLOAT_BYTES * (3 * self.parameters + batch_size * self.activations)


def profile(model: nn.Module, input_shape: tuple[int, ...]) -> Profile:
    return profile_run(model, lambda own: own(torch.zeros(1, *input_shape)), samples=1)


def profile_run(model: nn.Module, run: Callable[[nn.Module], Any], samples: int) -> Profile:
    """`run` passes so many samples through a copy of the model, on the CPU."""
    model = copy_of(model).cpu().eval()
    outputs: list[int] = []

    def count(layer: nn.Module, inputs: object, output: object) -> None:
        if not any(layer.children()):
            outputs.extend(own.numel() for own in leaves(output) if isinstance(own, Tensor))

    for layer in model.modules():
        layer.register_forward_hook(count)
    results: list[Any] = []
    flops = count_flops(lambda: results.append(run(model)))
    shape = tuple(results[0].shape[1:]) if isinstance(results[0], Tensor) else ()
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return Profile(shape, flops // samples, parameters, sum(outputs) // samples)
