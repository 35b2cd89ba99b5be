"""What every mobility model provides."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sefl_lightning.core.errors import require

ROUTE_MOMENTS = 60


@dataclass(frozen=True)
class Motion:
    """A row for each vehicle asked about, in metres and seconds."""

    position: np.ndarray
    velocity: np.ndarray
    acceleration: np.ndarray
    """Along the road: negative while braking."""
    present: np.ndarray
    """False for a vehicle that is off the map. Its other values are finite but mean nothing."""

    @property
    def speed(self) -> np.ndarray:
        return np.linalg.norm(self.velocity, axis=1)


class Mobility(Protocol):
    roads: np.ndarray
    """Segments (x1, y1, x2, y2) to draw. Empty where vehicles do not drive."""
    road_km: float | None
    """The length of the roads, where it is known."""
    sites: np.ndarray
    """Points (x, y) spread over where vehicles can be. Stations stand on some of them."""
    last_second: float
    """The last time that `at` can be asked about. Infinite, but for a trace."""

    def at(self, round: int, seconds: np.ndarray, vehicles: np.ndarray) -> Motion:
        """Each of `vehicles` at its own time on the simulated clock.

        The answer depends on the arguments and the seed alone, never on earlier calls.
        """


def routes(mobility: Mobility, vehicles: int, seconds: float) -> np.ndarray:
    """Positions (vehicles, moments, 2) over the first `seconds`, NaN while off the map."""
    require(
        seconds <= mobility.last_second,
        f"partition.horizon={seconds} is longer than the trace's {mobility.last_second:g} s. "
        "Lower it, or make a longer trace.",
    )
    everyone, positions = np.arange(vehicles), []
    for moment in np.linspace(0, seconds, ROUTE_MOMENTS):
        motion = mobility.at(1, np.full(vehicles, moment), everyone)
        positions.append(np.where(motion.present[:, None], motion.position, np.nan))
    return np.stack(positions, axis=1)
