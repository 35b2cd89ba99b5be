"""A straight two-way road. Vehicles do not see each other: no queues, no changes of lane."""

from typing import Annotated

import numpy as np

from sefl_lightning.core.checks import NOT_NEGATIVE, Positive, range_of, whole
from sefl_lightning.core.randomness import keyed_rng
from sefl_lightning.network.clock import seconds_to_cross
from sefl_lightning.network.mobility.motion import Motion

SITES = 2001


class Highway:
    """A vehicle keeps its lane and its speed. When it leaves at one end, it enters at the other."""

    last_second = np.inf

    def __init__(
        self,
        vehicles: int,
        seed: int,
        length: Positive,
        lanes: Annotated[int, whole(1, 100)],
        lane_width: Positive,
        speed: Annotated[tuple[float, float], range_of(NOT_NEGATIVE)],
    ) -> None:
        self._length, self.crossing_seconds = length, seconds_to_cross(length, speed)
        self.roads = np.array([[0.0, 0.0, length, 0.0]])
        self.road_km: float | None = length / 1000
        self.sites = np.c_[np.linspace(0, length, SITES), np.zeros(SITES)]

        start, pace = keyed_rng(seed, "highway").random((vehicles, 2)).T
        eastward = 1 - 2 * (np.arange(vehicles) % 2)
        slowest, fastest = speed
        self._start = start * length
        self._velocity = eastward * (fastest - (fastest - slowest) * pace)
        # Traffic keeps right, and the fastest lane is next to the centre line.
        self._y = -eastward * (np.floor(pace * lanes) + 0.5) * lane_width

    def at(self, round: int, seconds: np.ndarray, vehicles: np.ndarray) -> Motion:
        velocity = self._velocity[vehicles]
        x = (self._start[vehicles] + velocity * seconds) % self._length
        return Motion(
            position=np.c_[x, self._y[vehicles]],
            velocity=np.c_[velocity, np.zeros(len(vehicles))],
            acceleration=np.zeros(len(vehicles)),
            present=np.ones(len(vehicles), bool),
        )
