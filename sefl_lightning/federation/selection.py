"""Which vehicles take part in a round."""

import math
from dataclasses import dataclass

import numpy as np

from sefl_lightning.core.checks import AboveZero, Count, Fraction, Number, Positive
from sefl_lightning.network.network import Network
from sefl_lightning.network.scene import Scene


@dataclass(frozen=True)
class Candidates:
    """What a rule may look at. Arrays have an entry for every vehicle of the fleet."""

    available: np.ndarray
    """In range, with data and charge, and not busy."""
    scene: Scene
    network: Network
    rows: np.ndarray
    batch_size: int
    memory_needed: int
    seconds_needed: float
    """How long the slowest vehicle took in the last round that had any."""


@dataclass
class Random:
    """A fraction, rounded up, of the whole fleet's eligible vehicles. Rules narrow `eligible`."""

    fraction: AboveZero

    def eligible(self, candidates: Candidates) -> np.ndarray:
        return candidates.available

    def __call__(self, candidates: Candidates, rng: np.random.Generator) -> np.ndarray:
        eligible = np.flatnonzero(self.eligible(candidates) & candidates.available)
        count = math.ceil(round(self.fraction * len(eligible), 9))
        # Ranks for the whole fleet, so that rules which agree on a vehicle treat it alike.
        rank = rng.random(len(candidates.available))[eligible]
        return np.sort(eligible[np.argsort(rank)[:count]])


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
        hardware, scene = candidates.network.hardware, candidates.scene
        eligible = (
            (hardware.charge_left >= self.min_charge)
            & (hardware.memory_bytes >= candidates.memory_needed)
            & (candidates.rows >= (self.min_rows or candidates.batch_size))
        )
        if scene.round > 1 and scene.round % 2:
            eligible &= scene.motion.acceleration >= self.min_acceleration
        return eligible


@dataclass
class Dwell(Random):
    """Those that will stay in range long enough, if they keep their speed and heading."""

    dwell_seconds: Positive | None

    def eligible(self, candidates: Candidates) -> np.ndarray:
        scene, topology = candidates.scene, candidates.network.topology
        seconds = self.dwell_seconds or candidates.seconds_needed
        # Coverage is a disc, so a straight path that starts and ends in it never leaves it.
        end = scene.motion.position + scene.motion.velocity * seconds
        return np.linalg.norm(end - topology.positions[scene.station], axis=1) <= topology.range
