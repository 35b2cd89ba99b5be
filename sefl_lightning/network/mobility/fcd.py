"""SUMO's floating-car data as a stream of records, whichever form the file has."""

import gzip
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.parsers import expat

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.storage.tables import stream_table

Cell = str | float
Record = tuple[Cell, str, Cell, Cell, Cell | None]
"""Time, vehicle, x, y and, if the file has it, speed. Numbers are not parsed yet."""

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
XML_BLOCK_BYTES = 2**20
COLUMNS = "timestep_time, vehicle_id, vehicle_x, vehicle_y"
TIME_COLUMNS = ("time", "timestep_time")
# SUMO names the columns after whatever it writes first, which may not be a vehicle.
PREFIXES = [
    *(f"{step}{tag}_" for tag in ("vehicle", "person", "container") for step in ("", "timestep_")),
    "",
]
DEFAULT_NON_VEHICLES = ("DEFAULT_PEDTYPE", "DEFAULT_CONTAINERTYPE")


def read_records(path: Path) -> Iterator[Record]:
    """The vehicles' records in the file's order. As in SUMO, the file's name gives its form."""
    name = path.name.lower()
    opener: Callable[..., Any] = gzip.open if name.endswith(".gz") else open
    try:
        if name.endswith(".parquet"):
            yield from _from_parquet(path)
        elif name.removesuffix(".gz").endswith(TABLE_SUFFIXES):
            with opener(path, "rt", encoding="utf-8-sig", newline="") as text:
                header, rows = stream_table(text, str(path), COLUMNS, _is_header)
                yield from _from_rows(header, rows, path)
        else:
            with opener(path, "rb") as file:
                yield from _from_xml(iter(lambda: file.read(XML_BLOCK_BYTES), b""), path)
    except (EOFError, gzip.BadGzipFile, zlib.error, expat.ExpatError) as error:
        raise _truncated(path, error) from None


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


def _from_parquet(path: Path) -> Iterator[Record]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise InputError("A Parquet trace needs pyarrow. Run pip install '.[sumo]'.") from None
    try:
        with parquet.ParquetFile(path) as file:
            header = [column.lower() for column in file.schema_arrow.names]
            require(
                _is_header(header),
                f"{path} lacks the columns {COLUMNS}. Pass what sumo --fcd-output writes.",
            )
            for batch in file.iter_batches():
                rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
                yield from _from_rows(header, rows, path)
    except ArrowException as error:
        raise _truncated(path, error) from None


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
    return _columns(header).keys() >= {"time", "id", "x", "y"}


def _truncated(path: Path, cause: object) -> InputError:
    return InputError(
        f"{path} is truncated, or is not in the form that its name says ({cause}). "
        "Let SUMO finish writing it, or copy it again."
    )
