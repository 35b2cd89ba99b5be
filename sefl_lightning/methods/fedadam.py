"""FedAdam (Reddi et al., 2021): the server runs Adam on the vehicles' mean change."""

import torch
from torch import Tensor

from sefl_lightning.core.checks import BelowOne, Flag, Positive
from sefl_lightning.federation.messages import Message
from sefl_lightning.federation.method import Task
from sefl_lightning.methods.server_step import ServerStep
from sefl_lightning.models.weights import Weights, as_vector, from_vector

BETA_1 = 0.9


class FedAdam(ServerStep):
    first: Tensor
    second: Tensor
    steps: Tensor

    def __init__(
        self,
        task: Task,
        server_lr: Positive,
        tau: Positive,
        beta2: BelowOne = 0.99,
        bias_correction: Flag = False,
    ) -> None:
        super().__init__(task, server_lr)
        self.tau, self.beta2, self.bias_correction = tau, beta2, bias_correction
        self.register_buffer("first", torch.zeros(self.model_profile.parameters))
        self.register_buffer(
            "second", torch.full_like(self.first, 0 if bias_correction else tau**2)
        )
        if bias_correction:
            self.register_buffer("steps", torch.zeros((), dtype=torch.long))

    def direction(self, mean_change: Weights, messages: list[Message]) -> Weights:
        change = as_vector(mean_change)
        self.first.lerp_(change, 1 - BETA_1)
        self.second.lerp_(change.square(), 1 - self.beta2)
        step = self.first / (self.second.sqrt() + self.tau)
        if self.bias_correction:  # As Keras has it: the rate is corrected, and τ is not.
            steps = int(self.steps.add_(1))
            step *= (1 - self.beta2**steps) ** 0.5 / (1 - BETA_1**steps)
        return from_vector(step, mean_change)
