"""Tables as people save them: any usual separator, header case, title row or empty rows."""

import csv
import io
from collections.abc import Sequence

from sefl_lightning.errors import InputError, require

SEPARATORS = ",;\t|"


def read_table(content: bytes, name: str, required: Sequence[str]) -> list[dict[str, str]]:
    """The rows under the first line that holds every required column, with lower-case keys.

    A required column may list alternatives, as in "path|filename". Rows use the first name.
    """
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text. Save it as CSV UTF-8.") from None
    first_name = {alias: column.split("|")[0] for column in required for alias in column.split("|")}
    for separator in SEPARATORS:
        lines = _cells(text, separator, name)
        for position, cells in enumerate(lines):
            header = [first_name.get(cell.lower(), cell.lower()) for cell in cells]
            if set(header) >= set(first_name.values()):
                for column in set(first_name.values()):
                    require(
                        header.count(column) == 1, f"{name} has two {column} columns. Keep one."
                    )
                return [_row(header, row, name) for row in lines[position + 1 :] if row != cells]
    columns = ", ".join(column.replace("|", " or ") for column in required)
    raise InputError(f"{name} has no header with the columns {columns}. Add that line.")


def _cells(text: str, separator: str, name: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        return [cells for row in reader if any(cells := [cell.strip() for cell in row])]
    except csv.Error as error:
        raise InputError(f"{name} is not a CSV file ({error}). Save it as CSV UTF-8.") from None


def _row(header: list[str], cells: list[str], name: str) -> dict[str, str]:
    if any(cells[len(header) :]):
        raise InputError(
            f"{name} has more cells than columns in the row {cells}. Correct that row."
        )
    return dict(zip(header, cells + [""] * len(header), strict=False))
