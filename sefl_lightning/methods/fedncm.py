"""FedNCM (Legate et al., 2023): each class's weights are its mean feature, at length 1."""

from torch import nn

from sefl_lightning.methods.one_shot import OneShot
from sefl_lightning.models.weights import Weights


class FedNCM(OneShot):
    def solve(self) -> Weights:
        return {"weight": nn.functional.normalize(self.class_sums, dim=1)}
