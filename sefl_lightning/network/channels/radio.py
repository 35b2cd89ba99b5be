"""A physical vehicle-to-infrastructure link, after 3GPP TR 36.885."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from sefl_lightning.core.checks import Decibels, NotNegative, Positive, whole
from sefl_lightning.core.errors import require
from sefl_lightning.core.randomness import keyed_rng
from sefl_lightning.network.channels.channel import (
    LIGHT_SPEED,
    Channel,
    Links,
    Transmission,
    count_attempts,
)
from sefl_lightning.network.scene import Scene

THERMAL_NOISE_DBM_A_HZ = -174.0
NEAREST_METRES = 10.0
SHADOW_WAVES = 128
THRESHOLD_BITS_A_HZ = 2.0


@dataclass(kw_only=True)
class Radio(Channel):
    bandwidth_mhz: Positive
    antenna_gain_db: Decibels
    noise_figure_db: Decibels
    shadowing_db: NotNegative
    shadowing_metres: Positive
    snr_floor_db: Decibels
    retries: Annotated[int, whole(0, 100)]

    def __post_init__(self) -> None:
        require(
            self.deadline == "total",
            "channel=radio has next to no latency, so only channel.deadline=total makes sense.",
        )
        self._shadow_waves: dict[int, np.ndarray] = {}

    def fit_threshold(self, size: float, sharing: int) -> None:
        if self.threshold is None:
            self.threshold = size * 8 * sharing / (THRESHOLD_BITS_A_HZ * self.bandwidth_mhz * 1e6)

    def links(self, scene: Scene, cohort: np.ndarray) -> Links:
        rate = self._rate(self._band(scene, cohort), self.mean_snr(scene, cohort))
        return Links(rate, rate, scene.distance[cohort] / LIGHT_SPEED)

    def transmit(self, scene: Scene, cohort: np.ndarray, sizes: np.ndarray) -> Transmission:
        rng = keyed_rng(self.seed, "fading", scene.round)
        rayleigh_power = rng.exponential(size=(self.vehicles, self.retries + 1))[cohort]
        snr = self.mean_snr(scene, cohort)[:, None] * rayleigh_power
        attempts, lost = count_attempts(snr < self._floor)
        airtime = sizes[:, None] / self._rate(self._band(scene, cohort)[:, None], snr)
        made = np.arange(self.retries + 1) < attempts[:, None]
        delay = scene.distance[cohort] / LIGHT_SPEED
        return Transmission(attempts, lost, (airtime * made).sum(axis=1), delay)

    def mean_snr(self, scene: Scene, cohort: np.ndarray) -> np.ndarray:
        """As a ratio, after path loss and shadowing but before fading."""
        path_loss = 128.1 + 37.6 * np.log10(scene.distance[cohort].clip(NEAREST_METRES) / 1000)
        shadow = self.shadowing(scene.station[cohort], scene.motion.position[cohort])
        noise = (
            THERMAL_NOISE_DBM_A_HZ + 10 * np.log10(self._band(scene, cohort)) + self.noise_figure_db
        )
        return 10 ** ((self.power_dbm + self.antenna_gain_db - path_loss - shadow - noise) / 10)

    def shadowing(self, stations: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """In dB, from a fixed random map for each station, made as a sum of plane waves."""
        shadow = np.empty(len(stations))
        for station in np.unique(stations).tolist():
            waves, served = self._waves(station), stations == station
            shadow[served] = np.cos(positions[served] @ waves[:2] + waves[2]).sum(axis=1)
        return shadow * self.shadowing_db * np.sqrt(2 / SHADOW_WAVES)

    def _waves(self, station: int) -> np.ndarray:
        if station not in self._shadow_waves:
            rng = keyed_rng(self.seed, "shadowing", station)
            # Cauchy wave numbers give the correlation exp(-distance / shadowing_metres).
            cauchy = rng.normal(size=(2, SHADOW_WAVES)) / np.abs(rng.normal(size=SHADOW_WAVES))
            phase = rng.uniform(0, 2 * np.pi, SHADOW_WAVES)
            self._shadow_waves[station] = np.vstack([cauchy / self.shadowing_metres, phase])
        return self._shadow_waves[station]

    @property
    def _floor(self) -> float:
        return 10 ** (self.snr_floor_db / 10)

    def _band(self, scene: Scene, cohort: np.ndarray) -> np.ndarray:
        return self.bandwidth_mhz * 1e6 / scene.sharing(cohort)

    def _rate(self, band: np.ndarray, snr: np.ndarray) -> np.ndarray:
        """Shannon's rate in bytes. Below the floor, a radio still sends at its slowest rate."""
        return band * np.log2(1 + np.maximum(snr, self._floor)) / 8
