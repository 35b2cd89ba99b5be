"""What one input costs a model. Simulated time and memory come from here, never from a clock."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sefl_lightning.models.flops import count_flops

FLOAT_BYTES = 4


@dataclass(frozen=True)
class Profile:
    output_shape: tuple[int, ...]
    flops: int
    """Of the forward pass, with two for a multiply-add."""
    parameters: int
    activations: int

    @property
    def training_flops(self) -> int:
        """The backward pass costs twice the forward."""
        return 3 * self.flops

    def training_bytes(self, batch_size: int) -> int:
        """Weights, gradients and momentum, and every layer's output for a batch."""
        return FLOAT_BYTES * (3 * self.parameters + batch_size * self.activations)


def profile(model: nn.Module, input_shape: tuple[int, ...]) -> Profile:
    model = copy.deepcopy(model).cpu().eval()
    outputs: list[int] = []

    def count(layer: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and not any(layer.children()):
            outputs.append(output.numel())

    for layer in model.modules():
        layer.register_forward_hook(count)
    results: list[Tensor] = []
    flops = count_flops(lambda: results.append(model(torch.zeros(1, *input_shape))))
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return Profile(tuple(results[0].shape[1:]), flops, parameters, sum(outputs))
