"""IEEE 802.11p as an analytic contention model (Bianchi's), not a packet simulation."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from sefl_lightning.core.checks import NotNegative, Positive, Whole
from sefl_lightning.network.channels.channel import BYTES_A_MBIT, LIGHT_SPEED, Channel, Links
from sefl_lightning.network.scene import Scene

SLOT, SIFS, PREAMBLE = 13e-6, 32e-6, 40e-6
DIFS = SIFS + 2 * SLOT
FIRST_WINDOW, DOUBLINGS = 16, 6
PAYLOAD_BYTES, HEADER_BYTES, ACK_BYTES = 1500, 28, 14
# Beacons contend like any frame, so they never take the whole channel.
MAX_BEACON_SHARE = 0.9


@dataclass(kw_only=True)
class Wave(Channel):
    """Collided frames are sent again, which costs rate. No upload is lost on the air."""

    mbps: Positive
    beacon_bytes: Whole
    beacon_hz: NotNegative

    def peak_rate(self, vehicles: np.ndarray) -> np.ndarray:
        return np.full(len(vehicles), self._rate)

    def links(self, scene: Scene, cohort: np.ndarray) -> Links:
        beaconing = scene.count_by_station(np.flatnonzero(scene.in_range)) + 1
        beacon_seconds = DIFS + _frame_seconds(self.beacon_bytes, self._rate)
        beacon_share = (beaconing * self.beacon_hz * beacon_seconds).clip(max=MAX_BEACON_SHARE)
        share = (1 - beacon_share[scene.station[cohort]]) / scene.sharing(cohort)
        uplink = share * self._contention(scene, cohort)[0]
        # The station alone sends on the downlink, to its vehicles in turn.
        downlink = share * saturation(1, self._rate).throughput
        return Links(uplink, downlink, scene.distance[cohort] / LIGHT_SPEED)

    def airtime(
        self, scene: Scene, cohort: np.ndarray, sizes: np.ndarray, seconds: np.ndarray, up: bool
    ) -> np.ndarray:
        """A sender radiates for its own frames, collided ones too, but not while others send."""
        once = sizes / PAYLOAD_BYTES * _frame_seconds(PAYLOAD_BYTES, self._rate)
        return once * self._contention(scene, cohort)[1] if up else once

    @property
    def _rate(self) -> float:
        return self.mbps * BYTES_A_MBIT

    def _contention(self, scene: Scene, cohort: np.ndarray) -> np.ndarray:
        """A row for each field of Saturation, and a column for each of `cohort`."""
        counts, position = np.unique(scene.sharing(cohort), return_inverse=True)
        solved = np.array([saturation(count, self._rate) for count in counts.tolist()])
        return solved.reshape(-1, 2)[position].T


class Saturation(NamedTuple):
    throughput: float
    """Payload bytes a second that get through, from all contenders together."""
    tries: float
    """How often a frame is sent, on average, until it gets through."""


@cache
def saturation(contenders: int, rate: float) -> Saturation:
    """The channel when all contenders always have a frame to send."""

    def send_chance(collision: float) -> float:
        backoff = sum((2 * collision) ** stage for stage in range(DOUBLINGS))
        return 2 / (1 + FIRST_WINDOW + collision * FIRST_WINDOW * backoff)

    collision = brentq(lambda p: 1 - (1 - send_chance(p)) ** (contenders - 1) - p, 0, 1)
    sends = send_chance(collision)
    others_silent = (1 - sends) ** (contenders - 1)
    idle = (1 - sends) * others_silent
    success = contenders * sends * others_silent
    busy_seconds = DIFS + _frame_seconds(PAYLOAD_BYTES, rate)
    ack_seconds = SIFS + PREAMBLE + ACK_BYTES / rate
    mean_slot = idle * SLOT + (1 - idle) * busy_seconds + success * ack_seconds
    return Saturation(success * PAYLOAD_BYTES / mean_slot, 1 / others_silent)


def _frame_seconds(payload_bytes: int, rate: float) -> float:
    return PREAMBLE + (HEADER_BYTES + payload_bytes) / rate
