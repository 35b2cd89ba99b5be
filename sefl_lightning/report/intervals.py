"""Means over seeds, with 95% Student-t intervals."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

NOTHING = "—"


@dataclass(frozen=True)
class Estimate:
    mean: Any
    margin: Any
    """Half the interval's width. NaN for one seed."""
    is_range: bool = False
    """Whether the margin reaches just to the values of two seeds."""

    def text(self, decimals: int | None = None, sign: str = "") -> str:
        if math.isnan(self.mean):
            return NOTHING
        places = decimals_for(self.mean) if decimals is None else decimals
        mean, low, high = (
            f"{self.mean + side:{sign}z,.{places}f}".replace("-", "−")
            for side in (0, -self.margin, self.margin)
        )
        if math.isnan(self.margin):
            return mean
        if self.is_range:
            return mean if low == high else f"{mean} ({low} and {high})"
        return f"{mean} ± {self.margin:,.{places}f}"


def interval(by_seed: ArrayLike) -> Estimate:
    """Along the first axis. A seed without a value leaves the mean without one."""
    values = np.asarray(by_seed, float)
    seeds, mean = len(values), values.mean(axis=0)
    if seeds == 1:
        return Estimate(mean, mean * np.nan)
    return Estimate(mean, stdtrit(seeds - 1, 0.975) * values.std(axis=0, ddof=1) / math.sqrt(seeds))


def estimate(by_seed: ArrayLike) -> Estimate:
    """For display. Two seeds are shown themselves: their interval is 12.7 times as wide."""
    values = np.asarray(by_seed, float)
    if len(values) == 2:
        return Estimate(values.mean(axis=0), abs(values[0] - values[1]) / 2, is_range=True)
    return interval(values)


def decimals_for(value: float) -> int:
    """Enough for three significant figures."""
    return max(0, 2 - math.floor(math.log10(abs(value)))) if abs(value) > 1e-9 else 0
