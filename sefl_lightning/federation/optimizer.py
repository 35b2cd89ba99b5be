"""PyTorch's SGD and AdamW, on tensors whose first dimension runs over vehicles."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

Step = Callable[[list[Tensor]], None]
"""Updates tensors from their `grad`. They may have lost trailing vehicles since the last step."""


@dataclass(kw_only=True)
class SGD:
    lr: float
    momentum: float
    weight_decay: float
    schedule: str = "constant"

    def rate(self, progress: float) -> float:
        """`progress` is the share of the run's rounds that are over."""
        return self.lr * (
            (1 + math.cos(math.pi * progress)) / 2 if self.schedule == "cosine" else 1
        )

    def start(self, parameters: list[Tensor], lr: float) -> Step:
        velocities = [torch.zeros_like(parameter) for parameter in parameters]

        @torch.no_grad()
        def step(live: list[Tensor]) -> None:
            used, gradients, (buffers,) = _with_gradients(live, velocities)
            sgd(
                used,
                gradients,
                [*buffers] if self.momentum else [None] * len(used),
                fused=True,
                weight_decay=self.weight_decay,
                momentum=self.momentum,
                lr=lr,
                dampening=0,
                nesterov=False,
                maximize=False,
            )

        return step


class AdamW(SGD):
    """`momentum` is the first moment's decay."""

    def start(self, parameters: list[Tensor], lr: float) -> Step:
        moments = [[torch.zeros_like(parameter) for parameter in parameters] for _ in range(2)]
        counters = [parameter.new_zeros(1) for parameter in parameters]

        @torch.no_grad()
        def step(live: list[Tensor]) -> None:
            used, gradients, (first, second, steps) = _with_gradients(live, *moments, counters)
            adamw(
                used,
                gradients,
                first,
                second,
                [],
                steps,
                fused=True,
                amsgrad=False,
                beta1=self.momentum,
                beta2=0.999,
                lr=lr,
                weight_decay=self.weight_decay,
                eps=1e-8,
                maximize=False,
            )

        return step


def _with_gradients(
    live: list[Tensor], *states: list[Tensor]
) -> tuple[list[Tensor], list[Tensor], list[list[Tensor]]]:
    """The tensors with a gradient, those gradients (taken away), and their part of each state."""
    found = [(i, tensor, tensor.grad) for i, tensor in enumerate(live) if tensor.grad is not None]
    for _, tensor, _ in found:
        tensor.grad = None
    parts = [[state[i][: len(tensor)] for i, tensor, _ in found] for state in states]
    return [tensor for _, tensor, _ in found], [gradient for _, _, gradient in found], parts
