"""What a late update is worth: Eq. 11 of Luo, Mao, Xiong and Anjum (2026)."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class StragglerPolicy:
    policy: str
    max_staleness: int
    staleness_decay: float

    @property
    def patience(self) -> float:
        """How many rounds late an update can be and keep its whole weight."""
        if self.policy == "drop":
            return self.max_staleness
        return 0 if self.weight(1) < 1 else math.inf

    def weight(self, staleness: int) -> float:
        if self.policy == "drop":
            return float(staleness <= self.max_staleness)
        return self.staleness_decay**staleness if self.policy == "weight" else 1.0
