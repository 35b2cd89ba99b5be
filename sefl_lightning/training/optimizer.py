"""PyTorch's SGD and AdamW, on tensors whose first dimension runs over vehicles."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd


class Step(Protocol):
    def __call__(self, live: list[Tensor], pace: float = 1) -> None:
        """Update tensors from their `grad`, at `pace` times the rate.

        They may have lost trailing vehicles since the last step.
        """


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
        # Without momentum, the parameters only fill the place.
        velocities = [torch.zeros_like(own) if self.momentum else own for own in parameters]

        @torch.no_grad()
        def step(live: list[Tensor], pace: float = 1) -> None:
            used, gradients, (buffers,) = _with_gradients(live, velocities)
            sgd(
                used,
                gradients,
                [*buffers] if self.momentum else [None] * len(used),
                fused=True,
                weight_decay=self.weight_decay,
                momentum=self.momentum,
                lr=lr * pace,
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
        def step(live: list[Tensor], pace: float = 1) -> None:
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
                lr=lr * pace,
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
