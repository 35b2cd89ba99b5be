"""A square city of two-way streets. Vehicles do not see each other: no queues, no lights."""

from typing import Annotated

import numpy as np

from sefl_lightning.core.checks import NOT_NEGATIVE, Positive, range_of
from sefl_lightning.core.errors import require
from sefl_lightning.core.randomness import keyed_rng
from sefl_lightning.network.clock import seconds_to_cross
from sefl_lightning.network.mobility.motion import Motion
from sefl_lightning.network.mobility.recurrence import Recurrence

HEADINGS = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]], np.int16)
LANE_OFFSET = 1.6
SITES_A_BLOCK = 10


class Grid:
    """A vehicle keeps easing towards a new random speed, and turns at random, never back."""

    last_second = np.inf

    def __init__(
        self,
        vehicles: int,
        seed: int,
        side: Positive,
        block: Positive,
        speed: Annotated[tuple[float, float], range_of(NOT_NEGATIVE)],
        acceleration: Positive,
    ) -> None:
        self._blocks = round(side / block)
        require(
            1 <= self._blocks <= 200 and np.isclose(self._blocks * block, side),
            f"mobility.side={side} must be 1 to 200 whole blocks of mobility.block={block}.",
        )
        self._vehicles, self._seed, self._block, self._speed = vehicles, seed, block, speed
        # The time that the largest change of speed takes at the largest acceleration.
        self._tick = max((speed[1] - speed[0]) / acceleration, 1.0)
        self._lay_out_streets(side)
        self.crossing_seconds = seconds_to_cross(side, speed)

        start = keyed_rng(seed, "grid").random((vehicles, 3))
        street = self.roads[(start[:, 0] * len(self.roads)).astype(int)].reshape(-1, 2, 2)
        ends = np.rint(street / block).astype(np.int16)
        ends = np.where(start[:, 1, None, None] < 0.5, ends, ends[:, ::-1])
        self._route = Recurrence(np.hstack([ends[:, 0], ends[:, 1] - ends[:, 0]]), self._turn)
        odometer = start[:, 2] * block
        self._pace = Recurrence(np.c_[odometer, self._speeds(0), self._speeds(1)], self._drive)

    def _lay_out_streets(self, side: float) -> None:
        along, across = np.mgrid[: self._blocks, : self._blocks + 1].reshape(2, -1)
        eastward = np.c_[along, across, along + 1, across] * float(self._block)
        self.roads = np.vstack([eastward, eastward[:, [1, 0, 3, 2]]])
        self.road_km: float | None = 2 * (self._blocks + 1) * side / 1000
        share = np.linspace(0, 1, SITES_A_BLOCK + 1)[:, None, None]
        points = self.roads[:, :2] + share * (self.roads[:, 2:] - self.roads[:, :2])
        self.sites = np.unique(points.reshape(-1, 2).round(3), axis=0)

    def at(self, round: int, seconds: np.ndarray, vehicles: np.ndarray) -> Motion:
        tick, elapsed = np.divmod(seconds, self._tick)
        odometer, speed, next_speed = self._pace.at(tick.astype(int), vehicles).T
        acceleration = (next_speed - speed) / self._tick
        driven = odometer + speed * elapsed + acceleration * elapsed**2 / 2
        blocks, along = np.divmod(driven, self._block)
        corner, heading = np.hsplit(self._route.at(blocks.astype(int), vehicles).astype(float), 2)
        right = heading[:, ::-1] * [1, -1]
        return Motion(
            position=corner * self._block + heading * along[:, None] + right * LANE_OFFSET,
            velocity=heading * (speed + acceleration * elapsed)[:, None],
            acceleration=acceleration,
            present=np.ones(len(vehicles), bool),
        )

    def _speeds(self, tick: int) -> np.ndarray:
        return keyed_rng(self._seed, "speed", tick).uniform(*self._speed, self._vehicles)

    def _drive(self, pace: np.ndarray, tick: int) -> np.ndarray:
        """Rows are (odometer, speed, speed at the next tick)."""
        odometer, before, speed = pace.T
        odometer = odometer + (before + speed) / 2 * self._tick
        return np.stack([odometer, speed, self._speeds(tick + 1)], axis=1)

    def _turn(self, leg: np.ndarray, number: int) -> np.ndarray:
        """Rows are (x, y) of the last corner, in blocks, and (x, y) of the heading."""
        corner = leg[:, :2] + leg[:, 2:]
        ahead = corner[:, None] + HEADINGS
        on_map = ((ahead >= 0) & (ahead <= self._blocks)).all(axis=2)
        allowed = on_map & (leg[:, 2:] @ HEADINGS.T >= 0)
        liking = 1 + keyed_rng(self._seed, "turn", number).random(allowed.shape)
        return np.hstack([corner, HEADINGS[(liking * allowed).argmax(axis=1)]])
