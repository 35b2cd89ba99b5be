"""Where the stations are, and which one serves a vehicle."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.spatial import KDTree

from sefl_lightning.network.ledger import SERVER
from sefl_lightning.network.mobility.motion import Mobility, Motion
from sefl_lightning.network.scene import OUT_OF_RANGE


@dataclass(frozen=True)
class Aggregator:
    node: int = SERVER
    wait_seconds: float = 0.0
    """Processing and queueing there, beyond the aggregation's own FLOPs."""


class Star:
    """One base station in the middle of the map, which reaches everyone and is the server."""

    has_backhaul = False
    aggregates_at_rsu = False

    def __init__(self, mobility: Mobility) -> None:
        self.positions = (mobility.sites.min(axis=0) + mobility.sites.max(axis=0))[None] / 2
        self.range = np.inf

    def alive(self, round: int) -> np.ndarray:
        return np.ones(len(self.positions), bool)

    def nodes(self, stations: np.ndarray) -> np.ndarray:
        """The stations' numbers in the ledger."""
        return np.full_like(stations, SERVER)

    def choose_aggregator(self, alive: np.ndarray, clients: np.ndarray, size: int) -> Aggregator:
        return Aggregator()

    def backhaul(
        self, stations: np.ndarray, node: int, sizes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Seconds of transfer, and of latency, between each of `stations` and `node`."""
        return np.zeros(len(stations)), np.zeros(len(stations))

    def associate(self, motion: Motion, alive: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each vehicle's nearest working station if that is in range, and its distance."""
        return self._nearest(motion.position, motion.present, alive)

    def hand_over(self, motion: Motion, station: np.ndarray, alive: np.ndarray) -> np.ndarray:
        """A vehicle keeps its station while that is in range, and then takes the nearest."""
        distance = np.hypot(*(motion.position - self.positions[station]).T)
        leaves = ~motion.present | (distance > self.range) | (station == OUT_OF_RANGE)
        station = station.copy()
        if leaves.any():
            position, present = motion.position[leaves], motion.present[leaves]
            station[leaves] = self._nearest(position, present, alive)[0]
        return station

    def _nearest(
        self, position: np.ndarray, present: np.ndarray, alive: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        distance, nearest = _tree(self.positions[alive].astype(float).tobytes()).query(position)
        in_range = present & np.isfinite(distance) & (distance <= self.range)
        station = np.full(len(distance), OUT_OF_RANGE)
        station[in_range] = np.flatnonzero(alive)[nearest[in_range]]
        return station, distance


@lru_cache(maxsize=1)
def _tree(positions: bytes) -> KDTree:
    """A round's transfers ask for the same working stations many times."""
    return KDTree(np.frombuffer(positions).reshape(-1, 2))
