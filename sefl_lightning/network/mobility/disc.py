"""SeFL's scenario: vehicles scattered over a disc around the origin."""

from typing import Annotated

import numpy as np

from sefl_lightning.core.checks import NOT_NEGATIVE, Positive, range_of
from sefl_lightning.core.randomness import keyed_rng
from sefl_lightning.network.mobility.motion import Motion


class Redrawn:
    """Position and speed are drawn anew each round."""

    last_second = np.inf

    def __init__(
        self,
        vehicles: int,
        seed: int,
        radius: Positive,
        speed: Annotated[tuple[float, float], range_of(NOT_NEGATIVE)],
    ) -> None:
        self._vehicles, self._seed, self._radius, self._speed = vehicles, seed, radius, speed
        self.roads = np.empty((0, 4))
        self.road_km: float | None = None
        lattice = np.mgrid[-20:21, -20:21].reshape(2, -1).T * radius / 20
        self.sites = lattice[np.linalg.norm(lattice, axis=1) <= radius]

    def at(self, round: int, seconds: np.ndarray, vehicles: np.ndarray) -> Motion:
        draws = keyed_rng(self._seed, "position", round).random((self._vehicles, 4))
        area, bearing, pace, heading = draws[vehicles].T
        slowest, fastest = self._speed
        return Motion(
            position=_vectors(self._radius * np.sqrt(area), bearing),
            velocity=_vectors(slowest + (fastest - slowest) * pace, heading),
            acceleration=np.zeros(len(vehicles)),
            present=np.ones(len(vehicles), bool),
        )


class Static(Redrawn):
    """Position and speed are drawn once."""

    def at(self, round: int, seconds: np.ndarray, vehicles: np.ndarray) -> Motion:
        return super().at(0, seconds, vehicles)


def _vectors(length: np.ndarray, turns: np.ndarray) -> np.ndarray:
    angle = 2 * np.pi * turns
    return length[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
