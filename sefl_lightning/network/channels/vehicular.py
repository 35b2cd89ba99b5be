"""SeFL's channel: Eq. 6-10 and 12 of Luo, Mao, Xiong and Anjum (2026)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from sefl_lightning.core.checks import Fraction, NotNegative, Positive, whole
from sefl_lightning.core.errors import require
from sefl_lightning.core.randomness import keyed_rng
from sefl_lightning.network.channels.channel import (
    BYTES_A_MBIT,
    Channel,
    Links,
    Transmission,
    count_attempts,
)
from sefl_lightning.network.scene import Scene


@dataclass(kw_only=True)
class Vehicular(Channel):
    level_mbps: list[Positive]
    level_delay: list[NotNegative]
    level_loss: list[Fraction]
    radius: Positive
    distance_delay: NotNegative
    speed_limit: Positive
    speed_factor_limit: NotNegative
    jitter: NotNegative
    delay_scale: NotNegative
    congestion: Positive
    reliability: Fraction
    retry_decay: Fraction
    retries: Annotated[int, whole(0, 100)]

    def __post_init__(self) -> None:
        require(
            len(self.level_mbps) == len(self.level_delay) == len(self.level_loss),
            "channel.level_mbps, level_delay and level_loss need one entry each for every level.",
        )

    def peak_rate(self, vehicles: np.ndarray) -> np.ndarray:
        return _in_turn(self.level_mbps, vehicles) * BYTES_A_MBIT / self.congestion

    def links(self, scene: Scene, cohort: np.ndarray) -> Links:
        base = _in_turn(self.level_delay, cohort)
        base = base + scene.distance[cohort] / self.radius * self.distance_delay
        velocity = np.minimum(
            scene.motion.speed[cohort] / self.speed_limit, self.speed_factor_limit
        )
        rate = self.peak_rate(cohort)
        return Links(rate, rate, base * velocity * self.delay_scale)

    def transmit(self, scene: Scene, cohort: np.ndarray, sizes: np.ndarray) -> Transmission:
        links = self.links(scene, cohort)
        # Drawn for the whole fleet, so that a vehicle's luck does not depend on who else sends.
        fading = keyed_rng(self.seed, "delay", scene.round).normal(1, self.jitter, self.vehicles)
        luck = keyed_rng(self.seed, "loss", scene.round).random((self.vehicles, self.retries + 1))
        first_fails = _in_turn(self.level_loss, cohort) * (1 - self.reliability)
        decay = self.retry_decay ** np.arange(self.retries + 1)
        attempts, lost = count_attempts(luck[cohort] < np.outer(first_fails, decay))
        transfer = attempts * sizes / links.uplink_rate
        return Transmission(attempts, lost, transfer, links.mean_delay * fading[cohort].clip(0))


def _in_turn(levels: list[float], vehicles: np.ndarray) -> np.ndarray:
    return np.array(levels, float)[vehicles % len(levels)]
