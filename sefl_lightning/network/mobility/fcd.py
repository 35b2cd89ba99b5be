"""Floating-car data, from SUMO or from GPS, as a stream of records, whatever the file's form."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from xml.parsers import expat

from bs4 import UnicodeDammit

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.network.mobility import gps
from sefl_lightning.storage.tables import stream_table

Cell = str | float
Record = tuple[Cell, str, Cell, Cell, Cell | None]
"""Time, vehicle, x, y and, if the file has it, speed. Numbers are not parsed yet."""

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
BLOCK_BYTES = 2**20
COLUMNS = f"{gps.COLUMNS} (or id, time, x, y in metres, or SUMO's)"
TIME_COLUMNS = ("time", "timestep_time")
# SUMO names the columns after whatever it writes first, which may not be a vehicle.
PREFIXES = [
    *(f"{step}{tag}_" for tag in ("vehicle", "person", "container") for step in ("", "timestep_")),
    "",
]
DEFAULT_NON_VEHICLES = ("DEFAULT_PEDTYPE", "DEFAULT_CONTAINERTYPE")


class Records(NamedTuple):
    rows: Iterator[Record]
    from_gps: bool = False
    """Then x is the longitude, y is the latitude, and the steps may be irregular."""


@contextmanager
def open_records(path: Path) -> Iterator[Records]:
    """The vehicles' records in the file's order. As in SUMO, the file's name gives its form."""
    name = path.name.lower()
    opener: Callable[..., Any] = gzip.open if name.endswith(".gz") else open
    try:
        if name.endswith(".parquet"):
            with _open_parquet(path) as records:
                yield records
        elif name.removesuffix(".gz").endswith(TABLE_SUFFIXES):
            with opener(path, "rb") as file:
                text = io.TextIOWrapper(file, _encoding(file.read(BLOCK_BYTES)), newline="")
                yield _from_table(*stream_table(text, str(path), COLUMNS, _is_header), path)
        else:
            with opener(path, "rb") as file:
                yield Records(_from_xml(iter(lambda: file.read(BLOCK_BYTES), b""), path))
    except (EOFError, gzip.BadGzipFile, zlib.error, expat.ExpatError) as error:
        raise _truncated(path, error) from None


def _encoding(start: bytes) -> str:
    """From whole lines, since a block may end inside a character."""
    lines = start.rpartition(b"\n")[0]
    found = str(UnicodeDammit(lines, user_encodings=["utf-8", "cp1252"]).original_encoding)
    return found if found == "cp1252" else "utf-16" if "16" in found else "utf-8-sig"


def _from_xml(blocks: Iterable[bytes], path: Path) -> Iterator[Record]:
    records: list[Record] = []
    step: dict[str, str] = {}

    def start(tag: str, values: dict[str, str]) -> None:
        if tag == "timestep":
            step.update(values)
        elif tag == "vehicle":
            place = (step["time"], values["id"], values["x"], values["y"])
            records.append((*place, values.get("speed")))

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    try:
        for block in blocks:
            parser.Parse(block)
            yield from records
            records.clear()
        parser.Parse(b"", True)
    except KeyError as missing:
        raise InputError(
            f"{path} has a vehicle with no {missing}. Pass what sumo --fcd-output writes."
        ) from None
    yield from records


@contextmanager
def _open_parquet(path: Path) -> Iterator[Records]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise InputError("A Parquet trace needs pyarrow. Run pip install '.[sumo]'.") from None
    try:
        with parquet.ParquetFile(path) as file:
            header = [column.lower() for column in file.schema_arrow.names]
            require(_is_header(header), f"{path} lacks the columns {COLUMNS}. Rename its columns.")
            rows = (
                row
                for batch in file.iter_batches()
                for row in zip(*(column.to_pylist() for column in batch.columns), strict=True)
            )
            yield _from_table(header, rows, path)
    except ArrowException as error:
        raise _truncated(path, error) from None


def _from_table(header: list[str], rows: Iterable[Sequence[Any]], path: Path) -> Records:
    if _is_sumo_header(header):
        return Records(_from_rows(header, rows, path))
    return Records(gps.read_fixes(header, rows, path), from_gps=True)


def _from_rows(header: list[str], rows: Iterable[Sequence[Any]], path: Path) -> Iterator[Record]:
    columns = _columns(header)
    time, vehicle, x, y = (columns[key] for key in ("time", "id", "x", "y"))
    speed, edge, kind = (columns.get(key) for key in ("speed", "edge", "type"))
    require(
        edge is not None or not any(tag in header[vehicle] for tag in ("person", "container")),
        f"{path} has persons or containers, and no edge column to tell them from vehicles. "
        "Write it again with sumo --person-fcd-output, or as XML.",
    )
    width = max(position for position, column in enumerate(header) if column) + 1
    for row in rows:
        if len(row) <= vehicle or row[vehicle] in ("", None):
            continue  # A time step with nobody on the map.
        if len(row) < width:
            raise _truncated(path, f"the row {row} is cut short")
        # Persons and containers share the vehicles' columns, but are on an edge, not a lane.
        if (edge is not None and row[edge]) or (
            kind is not None and row[kind] in DEFAULT_NON_VEHICLES
        ):
            continue
        yield row[time], str(row[vehicle]), row[x], row[y], None if speed is None else row[speed]


def _columns(header: list[str]) -> dict[str, int]:
    """Each attribute's position, for any of SUMO's styles of header."""
    prefix = next((prefix for prefix in PREFIXES if f"{prefix}id" in header), "")
    return {
        "time" if column in TIME_COLUMNS else column.removeprefix(prefix): position
        for position, column in enumerate(header)
        if column in TIME_COLUMNS or column.startswith(prefix)
    }


def _is_header(header: list[str]) -> bool:
    return _is_sumo_header(header) or gps.is_header(header)


def _is_sumo_header(header: list[str]) -> bool:
    return _columns(header).keys() >= {"time", "id", "x", "y"}


def _truncated(path: Path, cause: object) -> InputError:
    return InputError(
        f"{path} is truncated, or is not in the form that its name says ({cause}). "
        "Let SUMO finish writing it, or copy it again. A table's name ends in .csv."
    )
