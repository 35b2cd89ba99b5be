"""FedProx (Li et al., 2020): FedAvg, with each vehicle held near the model that it received."""

import torch
from torch import Tensor

from sefl_lightning.core.checks import NotNegative
from sefl_lightning.federation.messages import Visit
from sefl_lightning.federation.method import Task
from sefl_lightning.methods.averaging import FedAvg
from sefl_lightning.models.weights import Weights


class FedProx(FedAvg):
    def __init__(self, task: Task, mu: NotNegative) -> None:
        super().__init__(task)
        self.mu = mu

    def on_vehicles(self, visits: list[Visit]) -> None:
        received = [visit.model for visit in visits]
        models = self.train_on_vehicles(visits, received, penalty=self._proximal, pure=True)
        self.send_models(visits, models)

    def _proximal(self, parameters: Weights, received: Weights) -> Tensor:
        gaps = [(own - received[name]).square().sum() for name, own in parameters.items()]
        return self.mu / 2 * torch.stack(gaps).sum()
