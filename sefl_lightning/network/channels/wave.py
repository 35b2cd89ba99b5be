"""IEEE 802.11p as an analytic contention model (Bianchi's), not a packet simulation."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.optimize import brentq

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

    mbps: float
    beacon_bytes: int
    beacon_hz: float

    def peak_rate(self, vehicles: np.ndarray) -> np.ndarray:
        return np.full(len(vehicles), self.mbps * BYTES_A_MBIT)

    def links(self, scene: Scene, cohort: np.ndarray) -> Links:
        rate = self.mbps * BYTES_A_MBIT
        contenders = scene.sharing(cohort)
        beaconing = scene.count_by_station(np.flatnonzero(scene.in_range)) + 1
        beacon_seconds = DIFS + PREAMBLE + (HEADER_BYTES + self.beacon_bytes) / rate
        beacon_share = (beaconing * self.beacon_hz * beacon_seconds).clip(max=MAX_BEACON_SHARE)
        share = (1 - beacon_share[scene.station[cohort]]) / contenders
        uplink = share * np.array([saturation_throughput(n, rate) for n in contenders.tolist()])
        # The station alone sends on the downlink, to its vehicles in turn.
        downlink = share * saturation_throughput(1, rate)
        return Links(uplink, downlink, scene.distance[cohort] / LIGHT_SPEED)


@cache
def saturation_throughput(contenders: int, rate: float) -> float:
    """Payload bytes a second that get through when all contenders always have a frame to send."""

    def send_chance(collision: float) -> float:
        backoff = sum((2 * collision) ** stage for stage in range(DOUBLINGS))
        return 2 / (1 + FIRST_WINDOW + collision * FIRST_WINDOW * backoff)

    collision = brentq(lambda p: 1 - (1 - send_chance(p)) ** (contenders - 1) - p, 0, 1)
    sends = send_chance(collision)
    idle = (1 - sends) ** contenders
    success = contenders * sends * (1 - sends) ** (contenders - 1)
    frame_seconds = DIFS + PREAMBLE + (HEADER_BYTES + PAYLOAD_BYTES) / rate
    ack_seconds = SIFS + PREAMBLE + ACK_BYTES / rate
    mean_slot = idle * SLOT + (1 - idle) * frame_seconds + success * ack_seconds
    return success * PAYLOAD_BYTES / mean_slot
