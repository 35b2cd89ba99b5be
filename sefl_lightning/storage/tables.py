"""Tables as people save them: any usual separator, header case, title row or empty rows."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TextIO

from sefl_lightning.core.errors import InputError, require

SEPARATORS = ",;\t|"
MAX_TITLE_ROWS = 1000
AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class MissingHeader(InputError):
    pass


def read_table(
    content: bytes, name: str, required: Sequence[str], optional: Sequence[str] = ()
) -> list[dict[str, str]]:
    """The rows under the first line that holds every required column, with lower-case keys.

    A column may list alternatives, as in "path|filename". Rows use the first name.
    """
    names = [column.split("|") for column in (*required, *optional)]
    first_name = {alias: aliases[0] for aliases in names for alias in aliases}

    def renamed(header: list[str]) -> list[str]:
        # A column under its first name wins over one under another.
        return [
            cell if first_name.get(cell) in header else first_name.get(cell, cell)
            for cell in header
        ]

    text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")
    columns = ", ".join(column.replace("|", " or ") for column in required)
    needed = {column.split("|")[0] for column in required}
    header, rows = stream_table(text, name, columns, lambda cells: set(renamed(cells)) >= needed)
    header = renamed(header)
    for column, *_ in names:
        require(header.count(column) <= 1, f"{name} has two {column} columns. Keep one.")
    return [dict(zip(header, row + [""] * len(header), strict=False)) for row in rows]


def stream_table(
    text: TextIO, name: str, columns: str, is_header: Callable[[list[str]], bool]
) -> tuple[list[str], Iterator[list[str]]]:
    """The header in lower case, and the rows under it. `columns` describes it for the error."""
    for separator in SEPARATORS:
        text.seek(0)
        lines = _cells(text, separator, name)
        for cells in islice(lines, MAX_TITLE_ROWS):
            if is_header(header := [cell.lower() for cell in cells]):
                return header, _rows(lines, cells, name)
    raise MissingHeader(f"{name} has no header with the columns {columns}. Add that line.")


def parse_number(cell: str | float, name: str) -> float:
    """With a decimal point or a decimal comma."""
    if isinstance(cell, str) and "," in cell:
        require(
            not AMBIGUOUS_NUMBER.fullmatch(cell),
            f"In {name}, the comma in {cell} may mark decimals or thousands. Write it without one.",
        )
    try:
        if math.isfinite(value := float(cell.replace(",", ".") if isinstance(cell, str) else cell)):
            return value
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name} has {cell!r} where a number belongs. Write a plain number.")


def inert(text: str) -> str:
    """For a CSV that we write: a spreadsheet would run text that starts like a formula."""
    formula = re.match(r"\s*[=+\-@]", text) and not re.fullmatch(r"[+-][0-9.]+", text)
    return f"'{text}" if formula else text


def _cells(text: TextIO, separator: str, name: str) -> Iterator[list[str]]:
    try:
        for row in csv.reader(text, delimiter=separator, skipinitialspace=True):
            if any(cells := [cell.strip() for cell in row]):
                yield cells
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise InputError(f"{name} is not a CSV file ({error}). Save it as CSV UTF-8.") from None


def _rows(lines: Iterator[list[str]], header: list[str], name: str) -> Iterator[list[str]]:
    for cells in lines:
        if any(cells[len(header) :]):
            raise InputError(
                f"{name} has more cells than columns in the row {cells}. Correct that row."
            )
        if cells != header:
            yield cells
