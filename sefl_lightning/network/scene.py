"""The world at the start of a round."""

from dataclasses import dataclass, field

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
    power_dbm: np.ndarray | None = None
    """The power that each vehicle is allotted to send with. NaN is the channel's own."""
    band_share: np.ndarray | None = None
    """Each vehicle's weight among those that send to its station. NaN is 1."""
    range: float = np.inf
    """How far a station reaches."""
    station_positions: np.ndarray = field(default_factory=lambda: np.zeros((1, 2)))

    @property
    def in_range(self) -> np.ndarray:
        return self.station != OUT_OF_RANGE

    def count_by_station(self, vehicles: np.ndarray) -> np.ndarray:
        """How many of `vehicles`, all in range, each station serves."""
        return np.bincount(self.station[vehicles], minlength=len(self.alive))

    def sharing(self, cohort: np.ndarray) -> np.ndarray:
        """For each of `cohort`, how many of the cohort use its station, itself included."""
        return self.count_by_station(cohort)[self.station[cohort]]


def allotted(allotments: np.ndarray | None, vehicles: np.ndarray) -> np.ndarray:
    return np.full(len(vehicles), np.nan) if allotments is None else allotments[vehicles]


def or_default(allotments: np.ndarray, default: float) -> np.ndarray:
    return np.where(np.isnan(allotments), default, allotments)
