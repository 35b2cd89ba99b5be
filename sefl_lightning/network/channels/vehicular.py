"""SeFL's channel: Eq. 6-10 and 12 of Luo, Mao, Xiong and Anjum (2026)."""

from dataclasses import dataclass

import numpy as np

from sefl_lightning.errors import require
from sefl_lightning.network.channels.channel import (
    BYTES_A_MBIT,
    Channel,
    Links,
    Transmission,
    count_attempts,
)
from sefl_lightning.network.scene import Scene
from sefl_lightning.randomness import keyed_rng


@dataclass(kw_only=True)
class Vehicular(Channel):
    level_mbps: list[float]
    level_delay: list[float]
    level_loss: list[float]
    radius: float
    distance_delay: float
    speed_limit: float
    speed_factor_limit: float
    jitter: float
    delay_scale: float
    congestion: float
    reliability: float
    retry_decay: float
    retries: int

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
