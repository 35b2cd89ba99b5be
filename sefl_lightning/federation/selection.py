"""Which vehicles take part in a round."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from sefl_lightning.core.checks import AboveZero, Count, Fraction, Number, Positive, number
from sefl_lightning.core.errors import require
from sefl_lightning.federation.candidates import Candidates
from sefl_lightning.federation.schedule import Schedule

Rule = Callable[[Candidates, np.random.Generator], np.ndarray | Schedule]


@dataclass
class Random:
    """A fraction, rounded up, of the whole fleet's eligible vehicles. Rules narrow `eligible`."""

    fraction: AboveZero

    def eligible(self, candidates: Candidates) -> np.ndarray:
        return candidates.available

    def __call__(self, candidates: Candidates, rng: np.random.Generator) -> np.ndarray:
        eligible = np.flatnonzero(self.eligible(candidates) & candidates.available)
        # Ranks for the whole fleet, so that rules which agree on a vehicle treat it alike.
        rank = rng.random(len(candidates.available))[eligible]
        return np.sort(eligible[np.argsort(rank)[: _rounded_up(self.fraction * len(eligible))]])


class All(Random):
    def __init__(self) -> None:
        super().__init__(fraction=1.0)


@dataclass
class Resource(Random):
    """Alg. 2 of Qayyum et al. (2023)."""

    min_charge: Fraction
    min_rows: Count | None
    min_acceleration: Number

    def eligible(self, candidates: Candidates) -> np.ndarray:
        eligible = (
            (candidates.charge >= self.min_charge)
            & (candidates.memory_bytes >= candidates.memory_needed)
            & (candidates.rows >= (self.min_rows or candidates.batch_size))
        )
        if candidates.round > 1 and candidates.round % 2:
            eligible &= candidates.acceleration >= self.min_acceleration
        return eligible


@dataclass
class Dwell(Random):
    """Those that will stay in range long enough, if they keep their speed and heading."""

    dwell_seconds: Positive | None

    def eligible(self, candidates: Candidates) -> np.ndarray:
        return candidates.dwell_seconds >= (self.dwell_seconds or candidates.seconds_needed)


@dataclass
class FedCS(Random):
    """Alg. 3 of Nishio and Yonetani (2019), at each station. `fraction` are asked at random."""

    deadline_seconds: Positive | None

    def __call__(self, candidates: Candidates, rng: np.random.Generator) -> np.ndarray:
        deadline = self.deadline_seconds or candidates.network.round_seconds
        require(
            deadline,
            "selection=fedcs fits vehicles into a deadline, and this run's rounds have no length. "
            "Set selection.deadline_seconds or round_seconds.",
        )
        asked = super().__call__(candidates, rng)
        own, workload = candidates.only(asked), candidates.workload
        download = workload.download_bytes / own.downlink_rate
        upload = workload.upload_bytes / own.uplink_rate
        in_turn = candidates.network.follows_motion and not workload.broadcasts
        chosen = []
        for station in np.unique(own.station[asked]):
            here = asked[own.station[asked] == station]
            times = download[here], own.training_seconds[here], upload[here]
            chosen += here[fit_greedily(*times, deadline, in_turn)].tolist()
        return np.sort(np.array(chosen, int))


def fit_greedily(
    download: np.ndarray, update: np.ndarray, upload: np.ndarray, deadline: float, in_turn: bool
) -> list[int]:
    """Keeps adding whoever lengthens the round least, while uploads follow one another.

    The model goes out once, at the slowest rate, unless downloads are sent `in_turn` too.
    """
    chosen: list[int] = []
    distribution = elapsed = 0.0
    while len(chosen) < len(upload):
        distributions = distribution + download if in_turn else np.maximum(distribution, download)
        ends = np.maximum(elapsed, update) + upload
        totals = distributions + ends
        totals[chosen] = np.inf
        best = int(totals.argmin())
        if totals[best] >= deadline:
            break
        chosen.append(best)
        distribution, elapsed = distributions[best], ends[best]
    return chosen


@dataclass
class PowerOfChoice(Random):
    """Rpow-d of Cho, Wang and Joshi (2022): the highest last losses among a sample by data size."""

    oversampling: Annotated[float, number("a number from 1 up", lambda value: value >= 1)]

    def __call__(self, candidates: Candidates, rng: np.random.Generator) -> np.ndarray:
        eligible = np.flatnonzero(self.eligible(candidates) & candidates.available)
        if not len(eligible):
            return eligible
        count, rows = _rounded_up(self.fraction * len(eligible)), candidates.rows[eligible]
        size = min(_rounded_up(self.oversampling * count), len(eligible))
        asked = rng.choice(eligible, size, replace=False, p=rows / rows.sum())
        highest = np.argsort(-candidates.only(asked).loss[asked], kind="stable")
        return np.sort(asked[highest[:count]])


def _rounded_up(count: float) -> int:
    return math.ceil(round(count, 9))
