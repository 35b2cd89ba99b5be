"""Where roadside units stand."""

import math
import re
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from sefl_lightning.errors import InputError, require
from sefl_lightning.tables import read_table

LLOYD_STEPS = 20
AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def spread_over(sites: np.ndarray, count: int) -> np.ndarray:
    """`count` of the sites, evenly spread. The same for every seed."""
    require(count <= len(sites), f"The map has room for {len(sites)} roadside units, not {count}.")
    gap = np.linalg.norm(sites - sites.mean(axis=0), axis=1)
    centres = np.empty((count, 2))
    for number in range(count):
        centres[number] = sites[gap.argmax()]
        gap = np.minimum(gap if number else np.inf, np.linalg.norm(sites - centres[number], axis=1))
    for _ in range(LLOYD_STEPS):
        nearest = KDTree(centres).query(sites)[1]
        for number in np.unique(nearest):
            centres[number] = sites[nearest == number].mean(axis=0)
    free = np.ones(len(sites), bool)
    for number, centre in enumerate(centres):
        site = np.where(free, np.linalg.norm(sites - centre, axis=1), np.inf).argmin()
        centres[number], free[site] = sites[site], False
    return centres


def read_positions(path: Path) -> np.ndarray:
    """From a table with columns x and y, in the map's metres. Rows number the units from 0."""
    require(
        path.is_file(), f"topology.file={path} does not exist. Pass a CSV with columns x and y."
    )
    rows = read_table(path.read_bytes(), str(path), ["x", "y"])
    require(rows, f"{path} lists no roadside units. Add a row for each.")
    return np.array([[_metres(row[axis], path) for axis in "xy"] for row in rows])


def _metres(text: str, path: Path) -> float:
    require(
        not AMBIGUOUS_NUMBER.fullmatch(text),
        f"In {path}, the comma in {text} may mark decimals or thousands. Write it without one.",
    )
    try:
        if math.isfinite(value := float(text.replace(",", "."))):
            return value
    except ValueError:
        pass
    raise InputError(f"{path} has {text!r} for a position. Write metres as a plain number.")
