"""FedNCM (Legate et al., 2023): each class's weights are its mean feature, at length 1."""

from torch import Tensor, nn

from sefl_lightning.methods.one_shot import OneShot


class FedNCM(OneShot):
    def solve(self) -> Tensor:
        return nn.functional.normalize(self.class_sums, dim=1)
