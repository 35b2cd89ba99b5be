"""Vehicles that follow a trace: floating-car data from SUMO, or a table of GPS fixes."""

import logging
from pathlib import Path
from typing import Annotated

import numpy as np

from sefl_lightning.core.checks import Flag, PathKey, Positive, one_of
from sefl_lightning.core.errors import InputError, require
from sefl_lightning.network.mobility.fleet import FLEETS, Fleet
from sefl_lightning.network.mobility.motion import Motion
from sefl_lightning.network.mobility.tracks import Tracks, read_tracks

log = logging.getLogger(__name__)
# A step longer than this speed allows, plus a change of lanes, is a teleport.
TOP_SPEED, LANE_CHANGE_METRES = 150.0, 10.0
WALKING_SPEED = 1.0
# A GPS receiver may miss some fixes and still be driving: this many steps, within these seconds.
GPS_GAP_STEPS, GPS_GAP_SECONDS = 3, (60, 900)
CELL_METRES = 50.0


class Trace:
    """Between two records in a row a vehicle drives straight. In a gap it is off the map."""

    def __init__(
        self,
        trace: PathKey | None,
        vehicles: int,
        seed: int = 0,
        fleet: Annotated[str, one_of(*FLEETS)] = "first",
        start_together: Flag = False,
        max_gap: Positive | None = None,
        day_first: Flag | None = None,
    ) -> None:
        require(
            trace is not None,
            "This mobility needs a trace. Set mobility.trace=FILE; sefl-sumo makes one.",
        )
        self._path = path = Path(str(trace)).expanduser()
        require(path.is_file(), f"mobility.trace={path} is not a file. Correct the path.")
        tracks = read_tracks(path, Fleet(vehicles, fleet, seed), start_together, day_first)
        self.last_second = float(tracks.seconds.max())
        self._keys = self._key(tracks.vehicle, tracks.seconds)
        self._position, self._projection = tracks.position, tracks.projection
        self._drives_on, self._speed = self._join(tracks, max_gap)
        self.road_km: float | None = None
        self.sites, self.roads = self._map(without_strays=tracks.from_gps)

    def project(self, longitude: np.ndarray, latitude: np.ndarray) -> np.ndarray:
        """Places in degrees as rows (x, y) on this trace's map."""
        if self._projection is None:
            raise InputError(
                f"{self._path} is in metres, so degrees have no place on its map. "
                "Give x and y in those metres, or use a trace in degrees."
            )
        require(
            (np.abs(np.c_[longitude, latitude]) <= (180, 90)).all(),
            "A place is not on the globe. Give longitudes up to ±180 and latitudes up to ±90.",
        )
        return self._projection(longitude, latitude)

    def at(self, round: int, seconds: np.ndarray, vehicles: np.ndarray) -> Motion:
        latest = seconds.max(initial=0)
        require(
            latest <= self.last_second,
            f"The fleet's trace in {self._path} ends after {self.last_second:g} s, and the run "
            f"needs it at {latest:.1f} s (round {round}). Make a longer trace, or "
            "lower rounds, or shorten them with channel.threshold or a codec.",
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

    def _join(self, tracks: Tracks, max_gap: float | None) -> tuple[np.ndarray, np.ndarray]:
        """Whether the vehicle drives from each record to its next, and each record's speed."""
        seconds = np.diff(tracks.seconds, append=0)
        metres = np.hypot(*(np.diff(axis, append=axis[-1]) for axis in tracks.position.T))
        same = np.diff(tracks.vehicle, append=-1) == 0
        soon = same & _without_gap(tracks, seconds, same, max_gap)
        drives_on = soon & (metres <= TOP_SPEED * seconds + LANE_CHANGE_METRES)
        pace = np.divide(metres, seconds, out=np.zeros(len(metres)), where=drives_on)
        if tracks.from_gps:
            self._check_fixes(soon.sum(), pace[drives_on])
        if soon.sum() < 0.75 * same.sum():
            log.warning(
                f"{1 - soon.sum() / same.sum():.0%} of the steps in {self._path.name} count as "
                "gaps, in which a vehicle is off the map. To bridge them, raise mobility.max_gap."
            )
        self._state_presence(seconds[drives_on].sum(), tracks.vehicle[-1] + 1)
        # As in SUMO, a record's speed is that of the step which led to it.
        pace = np.where(np.roll(drives_on, 1), np.roll(pace, 1), pace)
        return drives_on, np.where(np.isnan(tracks.speed), pace, tracks.speed).astype(np.float32)

    def _check_fixes(self, short_steps: int, speeds: np.ndarray) -> None:
        """A column that was mistaken, or times in another unit, show in the motion."""
        require(
            len(speeds) >= short_steps / 2,
            f"Most steps in {self._path} are faster than {TOP_SPEED:g} m/s. "
            "Write its times as seconds or as dates, and give each vehicle an id of its own.",
        )
        if len(speeds) and speeds.max() < WALKING_SPEED:
            log.warning(
                f"No vehicle in {self._path.name} reaches {WALKING_SPEED:g} m/s. "
                "If its times are milliseconds, name their column time_ms."
            )

    def _state_presence(self, driven_seconds: float, vehicles: int) -> None:
        if not self.last_second:
            return
        present = driven_seconds / self.last_second
        stated = (
            f"The fleet's trace lasts {self.last_second:,.0f} s, and on average "
            f"{present:,.1f} of its {vehicles:,} vehicles are on the map"
        )
        if present < 0.5:
            log.warning(f"{stated}. For more, raise vehicles or set mobility.start_together=true.")
        else:
            log.info(stated)

    def _map(self, without_strays: bool) -> tuple[np.ndarray, np.ndarray]:
        """A site in each cell that the fleet visits, and a road between cells that it drives."""
        position, drives_on = self._position, self._drives_on
        if without_strays and drives_on.any():  # One bad fix would draw a unit far off the roads.
            driven = drives_on | np.roll(drives_on, 1)
            position, drives_on = position[driven], drives_on[driven]
        x, y = (np.rint((axis - axis.min()) / CELL_METRES).astype(int) for axis in position.T)
        key = x * (y.max() + 1) + y
        cells, visits = np.unique(key, return_counts=True)
        cell = np.searchsorted(cells, key)
        sites = np.stack([np.bincount(cell, axis) / visits for axis in position.T], axis=1)
        crossings = np.flatnonzero(drives_on & (cell != np.roll(cell, -1)))
        pairs = np.unique(np.sort(np.c_[cell[crossings], cell[crossings + 1]]), axis=0)
        return sites, sites[pairs].reshape(-1, 4)


def _without_gap(
    tracks: Tracks, seconds: np.ndarray, same: np.ndarray, max_gap: float | None
) -> np.ndarray:
    """Of each record's step of `seconds`. `same` marks the steps that stay with one vehicle."""
    if max_gap is not None:
        return seconds.round(3) <= max_gap
    if not tracks.from_gps:
        return seconds < 1.5 * (np.median(seconds[same]) if same.any() else 0)
    own_steps = np.split(seconds, np.flatnonzero(~same)[:-1] + 1)
    usual = np.array([np.median(steps[:-1]) if len(steps) > 1 else 0 for steps in own_steps])
    return seconds.round(3) <= (GPS_GAP_STEPS * usual).clip(*GPS_GAP_SECONDS)[tracks.vehicle]
