"""Vehicles that follow a trace of floating-car data from SUMO."""

from pathlib import Path

import numpy as np

from sefl_lightning.core.checks import PathKey
from sefl_lightning.core.errors import require
from sefl_lightning.network.mobility.motion import Motion
from sefl_lightning.network.mobility.tracks import read_tracks

# A step longer than this speed allows, plus a change of lanes, is a teleport.
TOP_SPEED, LANE_CHANGE_METRES = 150.0, 10.0
# No vehicle drives this many degrees a second, and any drives more metres.
DEGREES_A_SECOND = 0.01
CELL_METRES = 50.0


class Trace:
    """Between two records in a row a vehicle drives straight. In a gap it is off the map."""

    def __init__(self, trace: PathKey | None, vehicles: int) -> None:
        require(
            trace is not None,
            "mobility=sumo needs a trace. Set mobility.trace=FILE; sefl-sumo makes one.",
        )
        self._path = path = Path(str(trace)).expanduser()
        require(path.is_file(), f"mobility.trace={path} is not a file. Correct the path.")
        tracks = read_tracks(path, vehicles)
        self.last_second = float(tracks.seconds.max())
        self._keys = self._key(tracks.vehicle, tracks.seconds)
        self._position = tracks.position

        # Each record's step to the vehicle's next record.
        seconds = np.diff(tracks.seconds, append=0)
        metres = np.hypot(*np.diff(tracks.position, axis=0, append=tracks.position[-1:]).T)
        same = np.diff(tracks.vehicle, append=-1) == 0
        period = np.median(seconds[same]) if same.any() else 0
        self._drives_on = (
            same & (seconds < 1.5 * period) & (metres <= TOP_SPEED * seconds + LANE_CHANGE_METRES)
        )
        pace = np.divide(metres, seconds, out=np.zeros(len(metres)), where=self._drives_on)
        self._refuse_degrees(pace[pace > 0])
        # As in SUMO, a record's speed is that of the step which led to it.
        pace = np.where(np.roll(self._drives_on, 1), np.roll(pace, 1), pace)
        self._speed = np.where(np.isnan(tracks.speed), pace, tracks.speed).astype(np.float32)
        self.road_km: float | None = None
        self.sites, self.roads = self._map()

    def at(self, round: int, seconds: np.ndarray, vehicles: np.ndarray) -> Motion:
        latest = seconds.max(initial=0)
        require(
            latest <= self.last_second,
            f"The fleet's trace in {self._path} ends after {self.last_second:g} s, and the run "
            f"needs it at {latest:.1f} s (round {round}). Make a longer trace, or lower rounds.",
        )
        keys = self._key(vehicles, seconds)
        record = np.searchsorted(self._keys, keys, side="right") - 1
        # Before a vehicle enters, this is another's last record, which never drives on.
        # Vehicle 0 has no such time: the clock starts when it enters.
        present = self._drives_on[record] | (self._keys[record] == keys)
        # The last record before a gap ends the step that led to it.
        start = record - (~self._drives_on[record] & self._drives_on[record - 1])
        end = start + self._drives_on[start]
        duration = np.where(end > start, self._keys[end] - self._keys[start], np.inf)
        share = ((keys - self._keys[start]) / duration).clip(0, 1)
        step = self._position[end] - self._position[start]
        change = self._speed[end] - self._speed[start]
        bearing = np.arctan2(step[:, 1], step[:, 0])
        heading = np.c_[np.cos(bearing), np.sin(bearing)]
        return Motion(
            position=self._position[start] + share[:, None] * step,
            velocity=heading * (self._speed[start] + share * change)[:, None],
            acceleration=change / duration,
            present=present,
        )

    def _key(self, vehicles: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """The vehicles' timelines end to end, so that one search serves them all."""
        return vehicles * np.ceil(self.last_second + 1) + seconds

    def _refuse_degrees(self, paces: np.ndarray) -> None:
        on_globe = (np.abs(self._position) <= (180, 90)).all()
        require(
            not (on_globe and len(paces) and np.median(paces) < DEGREES_A_SECOND),
            f"{self._path} is in degrees, not metres. Write it again without --fcd-output.geo.",
        )

    def _map(self) -> tuple[np.ndarray, np.ndarray]:
        """A site in each cell that the fleet visits, and a road between cells that it drives."""
        x, y = np.rint((self._position - self._position.min(axis=0)) / CELL_METRES).astype(int).T
        _, cell, visits = np.unique(x * (y.max() + 1) + y, return_inverse=True, return_counts=True)
        sites = np.stack([np.bincount(cell, axis) / visits for axis in self._position.T], axis=1)
        crossings = np.flatnonzero(self._drives_on & (cell != np.roll(cell, -1)))
        pairs = np.unique(np.sort(np.c_[cell[crossings], cell[crossings + 1]]), axis=0)
        return sites, sites[pairs].reshape(-1, 4)
