"""Tables of GPS fixes, under the names that loggers and fleets give their columns."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.storage.tables import parse_number

log = logging.getLogger(__name__)
COLUMNS = "id, time, latitude, longitude"
_NUMBER, _OF = "(id|no|nr|number|name)?", "(gps|gnss|vehicle|position|pos|location)?"
_UNIT = "(utc|gmt|local|iso|unix|epoch)?(s|sec|secs|seconds|ms|millis|milliseconds)?"
_DEGREES = "(deg|degrees|dd|decimal|wgs84)?"
# Of a header's letters and digits. An earlier pattern wins: beside vehicle_id, id counts rows.
PATTERNS = {
    "id": (
        f"(vehicle|veh|car|taxi|cab|bus|truck){_NUMBER}|vin|(licen[cs]e|number)?plate",
        f"(device|tracker|unit|driver|user){_NUMBER}|imei",
        f"(trip|track|trajectory){_NUMBER}",
        "id",
        "name",
    ),
    "time": (
        f"{_OF}(timestamp|datetime){_UNIT}",
        f"{_OF}(utc|local|unix|epoch)?time{_UNIT}",
        f"(unix|epoch|utc)(timestamp)?{_UNIT}|ts|t|seconds|recordedat",
        "date",
    ),
    "date": (f"{_OF}(utc|local)?date",),
    "latitude": (f"{_OF}lat(itude)?{_DEGREES}",),
    "longitude": (f"{_OF}(lon|lng|long|longitude){_DEGREES}",),
}
MILLISECONDS = re.compile(r"(ms|millis|milliseconds)\W*$")
TIME_OF_DAY = re.compile(r"\d{1,2}:\d\d")
SMALL_NUMBER = re.compile(r"\d{1,6}([.,]\d*)?")
NO_FIX = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none", r"\n"}
# The two letters are the sign: positive, then negative.
LIMITS = {"latitude": (90, "ns"), "longitude": (180, "ew")}


def is_header(header: list[str]) -> bool:
    return all(_matches(header, column) for column in COLUMNS.split(", "))


def read_fixes(
    header: list[str], rows: Iterable[Sequence[Any]], path: Path
) -> Iterator[tuple[Any, str, float, float, None]]:
    """Time, vehicle, longitude and latitude. A speed column is not read: its unit is unknown."""
    vehicle, time, latitude, longitude = used = [
        _position(header, column, path) for column in COLUMNS.split(", ")
    ]
    date = next(iter(_matches(header, "date")), None)
    in_milliseconds, width = MILLISECONDS.search(header[time]), max(*used, date or 0) + 1
    name, lost = str(path), 0
    for row in rows:
        if len(row) < width:
            row = [*row, *[""] * width]
        if row[time] in ("", None):
            lost += 1
            continue
        x, y = (
            _degrees(row[longitude], "longitude", name),
            _degrees(row[latitude], "latitude", name),
        )
        # A receiver that has no fix yet writes zeros.
        if x is None or y is None or x == y == 0:
            lost += 1
            continue
        if row[vehicle] in ("", None):
            raise InputError(f"{path} has no {header[vehicle]} in the row {row}. Fill it in.")
        moment = row[time]
        if in_milliseconds:
            moment = parse_number(moment, name) / 1000
        elif date is not None and date != time:
            moment = _with_date(str(moment), row[date], name)
        yield moment, " ".join(str(row[vehicle]).split()), x, y, None
    log.info(
        f"Read {path.name} by its columns {', '.join(header[column] for column in used)}"
        + (f", without the {lost:,} rows that lack a time or a position" if lost else "")
    )


def _matches(header: list[str], column: str) -> list[int]:
    bare = [re.sub(r"\(.*\)|\[.*\]|[^a-z0-9]", "", cell) for cell in header]
    for pattern in PATTERNS[column]:
        if found := [place for place, cell in enumerate(bare) if re.fullmatch(pattern, cell)]:
            return found
    return []


def _position(header: list[str], column: str, path: Path) -> int:
    found = _matches(header, column)
    require(
        len(found) == 1,
        f"In {path}, each of the columns {', '.join(header[place] for place in found)} "
        f"may be the {column}. Keep one.",
    )
    return found[0]


def _with_date(time: str, date: Any, name: str) -> str:
    if SMALL_NUMBER.fullmatch(time):
        raise InputError(
            f"In {name}, the time {time} beside a date may be seconds or a time of day. "
            "Write it like 08:30:00, or remove the date column."
        )
    return f"{date} {time}" if TIME_OF_DAY.match(time) else time


def _degrees(cell: Any, axis: str, name: str) -> float | None:
    text, (limit, signs) = str(cell).lower(), LIMITS[axis]
    if text in NO_FIX:
        return None
    # No angle has thousands, so a comma marks decimals.
    value = parse_number(text.strip(f"{signs}° ").replace(",", ".").replace("−", "-"), name)
    if abs(value) > limit:
        raise InputError(
            f"{name} has the {axis} {cell}. Write decimal degrees from -{limit} to {limit}, "
            "and check that latitude and longitude are not swapped."
        )
    return -abs(value) if signs[1] in (text[0], text[-1]) else value
