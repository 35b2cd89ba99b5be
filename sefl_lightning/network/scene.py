"""The world at the start of a round."""

from dataclasses import dataclass

import numpy as np

from sefl_lightning.network.mobility.motion import Motion

OUT_OF_RANGE = -1


@dataclass(frozen=True)
class Scene:
    round: int
    seconds: float
    motion: Motion
    station: np.ndarray
    """Each vehicle's station, or OUT_OF_RANGE."""
    distance: np.ndarray
    """Each vehicle's distance from its station."""
    alive: np.ndarray
    """Whether each station works."""

    @property
    def in_range(self) -> np.ndarray:
        return self.station != OUT_OF_RANGE

    def count_by_station(self, vehicles: np.ndarray) -> np.ndarray:
        """How many of `vehicles`, all in range, each station serves."""
        return np.bincount(self.station[vehicles], minlength=len(self.alive))

    def sharing(self, cohort: np.ndarray) -> np.ndarray:
        """For each of `cohort`, how many of the cohort use its station, itself included."""
        return self.count_by_station(cohort)[self.station[cohort]]
