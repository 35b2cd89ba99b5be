"""What a report is made of. Each is drawn or filled in only if it is shown."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from matplotlib.figure import Figure


@dataclass
class Table:
    header: list[str]
    rows: list[list[str]]
    text_columns: int
    """How many columns, from the left, hold no numbers."""
    wraps: bool = False
    """Whether the last column is running text."""


@dataclass
class Exhibit:
    caption: str
    identity: str
    """Tells it from others of its kind, in file names."""
    make: Callable[[], Figure | Table]
    replay: Callable[[], dict[str, Any]] | None = None
    """For a map that the page can play."""


@dataclass
class Kind:
    name: str
    """The stem of its files."""
    title: str
    explanation: str
    exhibits: list[Exhibit]
