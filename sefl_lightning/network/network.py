"""Mobility, topology, channel and hardware, joined by one clock and one ledger."""

import logging
from dataclasses import dataclass

import numpy as np

from sefl_lightning.core.state import Stateful
from sefl_lightning.network.channels.channel import Channel, Transmission
from sefl_lightning.network.hardware import Hardware
from sefl_lightning.network.ledger import SERVER, Ledger
from sefl_lightning.network.mobility.motion import Mobility
from sefl_lightning.network.scene import OUT_OF_RANGE, Scene
from sefl_lightning.network.topology import Star

log = logging.getLogger(__name__)
IDLE_SECONDS = 1.0
# How often a vehicle's coverage is checked until its upload ends, and at most how many times.
CHECK_SECONDS, MAX_CHECKS = 5.0, 64


@dataclass(frozen=True)
class Uploads:
    """What became of each vehicle's upload. Times count from the start of the round."""

    sent: Transmission
    lost: np.ndarray
    station: np.ndarray
    staleness: np.ndarray
    compute_seconds: np.ndarray
    finish_seconds: np.ndarray


class Network(Stateful):
    saved = ("ledger", "hardware", "seconds", "compute_seconds", "events")

    def __init__(
        self, mobility: Mobility, topology: Star, channel: Channel, hardware: Hardware
    ) -> None:
        self.mobility, self.topology = mobility, topology
        self.channel, self.hardware = channel, hardware
        self.ledger = Ledger()
        self.seconds = 0.0
        self.compute_seconds = 0.0
        """The part of `seconds` that was spent computing."""
        self.events = {"handovers": 0, "left_coverage": 0, "flat_batteries": 0}
        self._outlasted_trace = False

    def advance(self, seconds: float, computing: float = 0.0) -> None:
        self.seconds += float(seconds)
        self.compute_seconds += float(computing)

    def advance_to(self, seconds: float, computing: float) -> None:
        """Wait until a time, unless it is past, for something that took `computing` to compute."""
        self.compute_seconds += min(computing, max(seconds - self.seconds, 0))
        self.seconds = max(seconds, self.seconds)

    @property
    def idle_seconds(self) -> float:
        """The length of a round in which nothing arrives."""
        return self.channel.threshold or IDLE_SECONDS

    def scene(self, round: int, seconds: float) -> Scene:
        everyone = np.arange(self.hardware.vehicles)
        motion = self.mobility.at(round, np.full(len(everyone), seconds), everyone)
        alive = self.topology.alive(round)
        return Scene(round, seconds, motion, *self.topology.associate(motion, alive), alive)

    def carry(
        self, round: int, scene: Scene, cohort: np.ndarray, kind: str, sizes: np.ndarray, up: bool
    ) -> np.ndarray:
        """Move `sizes` bytes between each of `cohort` and its station, never late or lost.

        Returns the seconds that each takes. Only those with bytes to move share the air.
        """
        moves = sizes > 0
        vehicles, sizes = cohort[moves], sizes[moves]
        links = self.channel.links(scene, vehicles)
        seconds = sizes / (links.uplink_rate if up else links.downlink_rate)
        stations = self.topology.nodes(scene.station[vehicles])
        ends = (vehicles, stations) if up else (stations, vehicles)
        self.ledger.record(round, *ends, kind, sizes, seconds)
        airtime = self.channel.airtime(scene, vehicles, sizes, seconds, up)
        if up:
            joules = airtime * self.channel.transmit_watts
            self.hardware.drain(vehicles, np.zeros(len(vehicles)), joules)
        else:
            self._transmit_from_infrastructure(airtime)
        return _zero_elsewhere(seconds, moves)

    def exchange(
        self, round: int, scene: Scene, cohort: np.ndarray, kind: str, sizes: np.ndarray, up: bool
    ) -> np.ndarray:
        """As `carry`, but between each vehicle and the server, over any backhaul."""
        stations = np.arange(len(scene.alive))
        by_station = np.bincount(scene.station[cohort], sizes, len(stations)).astype(int)
        wired = self.backhaul(round, stations, SERVER, kind, by_station, to_node=up)
        on_air = self.carry(round, scene, cohort, kind, sizes, up)
        return on_air + wired[scene.station[cohort]] * (sizes > 0)

    def upload(
        self,
        scene: Scene,
        cohort: np.ndarray,
        sizes: np.ndarray,
        flops: np.ndarray,
        busy_seconds: np.ndarray,
    ) -> Uploads:
        """Each of `cohort` is busy on the air, computes `flops`, then sends `sizes` bytes."""
        sends = sizes > 0
        sent, airtime = self._transmit(scene, cohort, sizes, sends)
        compute = flops / self.hardware.flops_rate[cohort]
        finish = busy_seconds + compute + sent.transfer_seconds + sent.delay_seconds
        flat = self.hardware.drain(cohort, flops, airtime * self.channel.transmit_watts)
        start, end = scene.station[cohort], self._station_after(scene, cohort, finish)
        left = end == OUT_OF_RANGE
        self.events["handovers"] += int((sends & ~left & (end != start)).sum())
        self.events["left_coverage"] += int((sends & left).sum())
        self.events["flat_batteries"] += int(flat.sum())
        staleness = self.channel.staleness(sent.transfer_seconds, sent.delay_seconds)
        return Uploads(
            sent, sent.lost | left | flat, np.where(left, start, end), staleness, compute, finish
        )

    def backhaul(
        self,
        round: int,
        stations: np.ndarray,
        node: int,
        kind: str,
        sizes: np.ndarray,
        to_node: bool,
    ) -> np.ndarray:
        """Move `sizes` bytes between each of `stations` and `node`. Returns each one's seconds."""
        nodes = self.topology.nodes(stations)
        moves = (nodes != node) & (sizes > 0)
        transfer, latency = self.topology.backhaul(stations, node, sizes)
        seconds = (transfer + latency) * moves
        sender, receiver = (nodes[moves], node) if to_node else (node, nodes[moves])
        self.ledger.record(round, sender, receiver, kind, sizes[moves], seconds[moves])
        self._transmit_from_infrastructure(transfer[moves])
        return seconds

    def _transmit_from_infrastructure(self, seconds: np.ndarray) -> None:
        self.hardware.infrastructure_joules += float(seconds.sum()) * self.channel.transmit_watts

    def _transmit(
        self, scene: Scene, cohort: np.ndarray, sizes: np.ndarray, sends: np.ndarray
    ) -> tuple[Transmission, np.ndarray]:
        """With each vehicle's airtime. One that sends nothing takes no share of the air."""
        senders, sizes = cohort[sends], sizes[sends]
        sent = self.channel.transmit(scene, senders, sizes)
        airtime = self.channel.airtime(scene, senders, sizes, sent.transfer_seconds, up=True)
        columns = {name: _zero_elsewhere(column, sends) for name, column in vars(sent).items()}
        return Transmission(**columns), _zero_elsewhere(airtime, sends)

    def _station_after(self, scene: Scene, cohort: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """Each vehicle's station after its `seconds`, or OUT_OF_RANGE if it had none on the way."""
        most = MAX_CHECKS if np.isfinite(self.topology.range) else 1
        checks = np.ceil(seconds / CHECK_SECONDS).clip(1, most).astype(int)
        station = scene.station[cohort]
        for check in range(1, checks.max(initial=0) + 1):
            on = np.flatnonzero((check <= checks) & (station != OUT_OF_RANGE))
            moment = scene.seconds + seconds[on] * (check / checks[on])
            motion = self.mobility.at(scene.round, self._within_trace(moment), cohort[on])
            station[on] = self.topology.hand_over(motion, station[on], scene.alive)
        return station

    def _within_trace(self, seconds: np.ndarray) -> np.ndarray:
        """A late upload may outlast a trace whose end the run's own clock never reaches."""
        last = self.mobility.last_second
        if not self._outlasted_trace and (seconds > last).any():
            self._outlasted_trace = True
            log.warning(
                f"Some uploads end after the trace's {last:g} s, so their coverage is checked "
                "only until then. A longer trace would show whether they arrive."
            )
        return np.minimum(seconds, last)


def _zero_elsewhere(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    full = np.zeros(len(where), values.dtype)
    full[where] = values
    return full
