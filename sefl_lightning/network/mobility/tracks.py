"""The fleet's part of a trace, in compact arrays."""

import logging
from array import array
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sefl_lightning.core.errors import require
from sefl_lightning.network.mobility.fcd import Cell, open_records
from sefl_lightning.network.mobility.fleet import Fleet
from sefl_lightning.network.mobility.projection import Projection
from sefl_lightning.network.mobility.times import TimeReader
from sefl_lightning.storage.tables import parse_number

log = logging.getLogger(__name__)
# No vehicle drives this many degrees a second, and any drives more metres.
DEGREES_A_SECOND = 0.01
# About a second's drive: loggers often write several fixes under one whole second.
SAME_PLACE_METRES = 50.0


@dataclass(frozen=True)
class Tracks:
    """A row for each record, sorted by vehicle and then by time."""

    vehicle: np.ndarray
    seconds: np.ndarray
    """From the moment that the first vehicle appears."""
    position: np.ndarray
    """In metres."""
    speed: np.ndarray
    """NaN where the trace has none."""
    projection: Projection | None
    """None for a trace in metres."""
    from_gps: bool


@dataclass(slots=True)
class Visit:
    """A vehicle's time in the trace. Vehicles are numbered in the file's order."""

    number: int
    label: str
    enters: float
    leaves: float
    entrance: tuple[Cell, Cell]


def read_tracks(path: Path, fleet: Fleet, start_together: bool, day_first: bool | None) -> Tracks:
    """The fleet's vehicles, numbered in the order in which they appear."""
    # Most often the fleet is the file's first vehicles, and one pass is enough.
    visits, table, from_gps = _scan(path, range(fleet.size), day_first)
    renumbered = np.empty(len(visits), np.int32)
    if from_gps and visits:
        visits = _with_two_fixes(path, visits)
    _check_count(path, len(visits), fleet.size)
    # The order of a GPS table's rows means nothing, so there the ids break ties.
    visits.sort(key=lambda visit: (visit.enters, visit.label if from_gps else ""))
    stays = np.array([visit.leaves - visit.enters for visit in visits])
    members = [visits[place] for place in fleet.choose(stays.round(3))]
    numbers = [visit.number for visit in members]
    if max(numbers) >= fleet.size:
        table = _scan(path, set(numbers), day_first)[1]

    renumbered[numbers] = np.arange(fleet.size)
    vehicle = renumbered[table[:, 0].astype(np.int32)]
    order = np.lexsort((table[:, 1], vehicle))
    starts = np.array([(visit if start_together else members[0]).enters for visit in members])
    vehicle, position = vehicle[order], table[order, 2:4]
    seconds = (table[order, 1] - starts[vehicle]).round(3)  # SUMO counts in milliseconds.
    speed = table[order, 4].astype(np.float32)
    del table, order

    projection = None
    if from_gps or _in_degrees(vehicle, seconds, position):
        projection, position = _project(path, visits, position)
    repeats = np.flatnonzero((np.diff(vehicle) == 0) & (np.diff(seconds) == 0)) + 1
    if len(repeats):
        apart = np.linalg.norm(position[repeats] - position[repeats - 1], axis=1)
        worst = repeats[apart.argmax()]
        require(
            apart.max() <= SAME_PLACE_METRES,
            f"{path} has vehicle {members[vehicle[worst]].label} twice at "
            f"{starts[vehicle[worst]] + seconds[worst]:.13g} s, {apart.max():,.0f} m apart. "
            "Keep one row, or write the times in seconds or as dates with seconds.",
        )
        log.info(f"Merged {len(repeats):,} rows of the trace that repeat a vehicle and a time")
        kept = np.delete(np.arange(len(vehicle)), repeats)
        position = np.add.reduceat(position, kept) / np.diff(kept, append=len(vehicle))[:, None]
        vehicle, seconds, speed = vehicle[kept], seconds[kept], speed[kept]
    return Tracks(vehicle, seconds, position, speed, projection, from_gps)


def _scan(
    path: Path, wanted: Container[int], day_first: bool | None
) -> tuple[list[Visit], np.ndarray, bool]:
    """Every visit, the wanted records (number, seconds, x, y, speed), and whether it is GPS."""
    name, visits, kept = str(path), dict[str, Visit](), array("d")
    step: Cell | None = None
    with open_records(path) as (rows, from_gps):
        read_time = TimeReader(name, from_gps, day_first)
        for time, label, x, y, speed in rows:
            if step is None or time != step:
                step, seconds = time, read_time(time)
            if (visit := visits.get(label)) is None:
                visit = visits[label] = Visit(len(visits), label, seconds, seconds, (x, y))
            elif seconds > visit.leaves:
                visit.leaves = seconds
            elif seconds < visit.enters:
                visit.enters, visit.entrance = seconds, (x, y)
            if (number := visit.number) in wanted:
                pace = np.nan if speed is None else parse_number(speed, name)
                kept.extend((number, seconds, parse_number(x, name), parse_number(y, name), pace))
    return list(visits.values()), np.frombuffer(kept).reshape(-1, 5), from_gps


def _with_two_fixes(path: Path, visits: list[Visit]) -> list[Visit]:
    """A vehicle with one fix, such as a mistyped id, could never take part."""
    kept = [visit for visit in visits if visit.leaves > visit.enters]
    require(
        kept,
        f"No vehicle in {path} has fixes at two times. "
        "Name the column that tells the vehicles apart vehicle_id, and the times' column time.",
    )
    if single := len(visits) - len(kept):
        log.warning(f"Passed over {single:,} vehicles of {path.name} that have only one fix")
    return kept


def _in_degrees(vehicle: np.ndarray, seconds: np.ndarray, position: np.ndarray) -> bool:
    """SUMO's --fcd-output.geo writes degrees under the names x and y."""
    if (np.abs(position) > (180, 90)).any():
        return False
    distance, duration = np.hypot(*np.diff(position, axis=0).T), np.diff(seconds)
    moves = (np.diff(vehicle) == 0) & (distance > 0) & (duration > 0)
    return bool(moves.any() and np.median(distance[moves] / duration[moves]) < DEGREES_A_SECOND)


def _project(path: Path, visits: list[Visit], degrees: np.ndarray) -> tuple[Projection, np.ndarray]:
    """Around the middle of all vehicles' entrances, so that every fleet has the same map."""
    entrances = [[parse_number(cell, str(path)) for cell in visit.entrance] for visit in visits]
    # Never a mean of two: longitudes wrap around.
    longitude, latitude = np.quantile(entrances, 0.5, axis=0, method="lower").tolist()
    projection = Projection(longitude, latitude)
    position = projection(*degrees.T)
    log.info(f"The trace is in degrees. Its map's origin is {latitude} north, {longitude} east")
    if (far := np.mean(np.hypot(*position.T) > projection.REACH_METRES)) > 0.01:
        log.warning(
            f"{far:.0%} of the fleet's records lie over {projection.REACH_METRES / 1000:,.0f} km "
            "from the map's origin, where it stretches distances. Keep to one region."
        )
    return projection, position


def _check_count(path: Path, found: int, vehicles: int) -> None:
    require(
        found,
        f"{path} has no vehicles with a position. "
        "From SUMO, pass what --fcd-output writes; after --mesosim, its XML.",
    )
    require(
        found >= vehicles,
        f"{path} has {found} vehicles, and the run needs {vehicles}. "
        f"Set vehicles={found}, or make a trace with more.",
    )
