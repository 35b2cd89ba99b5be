"""The fleet's part of a trace, in compact arrays."""

import logging
from array import array
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.network.mobility.fcd import Cell, read_records
from sefl_lightning.storage.tables import parse_number

log = logging.getLogger(__name__)
# SUMO's --human-readable-time writes [day:]hour:minute:second.
CLOCK_UNITS = (1, 60, 3600, 86400)


@dataclass(frozen=True)
class Tracks:
    """A row for each record, sorted by vehicle and then by time."""

    vehicle: np.ndarray
    seconds: np.ndarray
    """From the moment that the first vehicle appears."""
    position: np.ndarray
    speed: np.ndarray
    """NaN where the trace has none."""


def read_tracks(path: Path, vehicles: int) -> Tracks:
    """The first `vehicles` to appear, numbered in that order."""
    name, numbers, kept = str(path), dict[str, int](), array("d")
    step: Cell | None = None
    seconds = -np.inf
    for time, label, x, y, speed in read_records(path):
        if step is None or time != step:
            step, before, seconds = time, seconds, _parse_time(time, name)
            require(
                seconds >= before,
                f"{path} goes back from {before:g} s to {seconds:g} s. Sort its rows by time.",
            )
        if (number := numbers.setdefault(label, len(numbers))) < vehicles:
            pace = np.nan if speed is None else parse_number(speed, name)
            kept.extend((number, seconds, parse_number(x, name), parse_number(y, name), pace))
    _check_count(path, len(numbers), vehicles)
    table = np.frombuffer(kept).reshape(-1, 5)
    order = np.argsort(table[:, 0], kind="stable")
    tracks = Tracks(
        vehicle=table[order, 0].astype(np.int32),
        seconds=(table[order, 1] - table[0, 1]).round(3),  # SUMO counts in milliseconds.
        position=table[order, 2:4],
        speed=table[order, 4].astype(np.float32),
    )
    if (twice := (np.diff(tracks.vehicle) == 0) & (np.diff(tracks.seconds) == 0)).any():
        number, seconds = table[order[twice.argmax()], :2]
        raise InputError(
            f"{path} has vehicle {list(numbers)[int(number)]} twice at {seconds:g} s. Keep one row."
        )
    return tracks


def _parse_time(cell: Cell, name: str) -> float:
    parts = reversed(str(cell).split(":", len(CLOCK_UNITS) - 1))
    return sum(
        parse_number(part, name) * unit for part, unit in zip(parts, CLOCK_UNITS, strict=False)
    )


def _check_count(path: Path, found: int, vehicles: int) -> None:
    require(
        found,
        f"{path} has no vehicles. Pass what sumo --fcd-output writes; after --mesosim, its XML.",
    )
    require(
        found >= vehicles,
        f"{path} has {found} vehicles, and the run needs {vehicles}. "
        f"Set vehicles={found}, or make a trace with more.",
    )
    if found > vehicles:
        log.info(f"The trace has {found} vehicles; the fleet is the first {vehicles} to appear")
