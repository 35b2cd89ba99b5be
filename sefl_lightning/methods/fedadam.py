"""FedAdam (Reddi et al., 2021): the server runs Adam on the vehicles' mean change."""

import torch
from torch import Tensor

from sefl_lightning.core.checks import Positive
from sefl_lightning.federation.messages import Message
from sefl_lightning.federation.method import Task
from sefl_lightning.methods.server_step import ServerStep
from sefl_lightning.models.weights import Weights, as_vector, from_vector

BETA_1, BETA_2 = 0.9, 0.99


class FedAdam(ServerStep):
    first: Tensor
    second: Tensor

    def __init__(self, task: Task, server_lr: Positive, tau: Positive) -> None:
        super().__init__(task, server_lr)
        self.tau = tau
        self.register_buffer("first", torch.zeros(self.model_profile.parameters))
        self.register_buffer("second", torch.full_like(self.first, tau**2))

    def direction(self, mean_change: Weights, messages: list[Message]) -> Weights:
        change = as_vector(mean_change)
        self.first.lerp_(change, 1 - BETA_1)
        self.second.lerp_(change.square(), 1 - BETA_2)
        return from_vector(self.first / (self.second.sqrt() + self.tau), mean_change)
