"""The wired side: what stations hold and offer, and how that reaches the aggregator and returns."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from sefl_lightning.coding.weights import Codec
from sefl_lightning.core.errors import require
from sefl_lightning.core.randomness import keyed_rng
from sefl_lightning.core.state import Stateful
from sefl_lightning.federation.messages import Message
from sefl_lightning.federation.method import FederatedMethod
from sefl_lightning.models.weights import (
    Weights,
    is_finite,
    size_in_bytes,
    unbounded_buffers,
    weights_of,
)
from sefl_lightning.network.ledger import SERVER
from sefl_lightning.network.network import Network
from sefl_lightning.network.scene import Scene


@dataclass
class ModelVersion:
    """A model on offer to vehicles."""

    number: int
    weights: Weights
    changes: dict[int, int] = field(default_factory=dict)
    """Under a codec: the bytes of the coded changes since each earlier version, if that is less."""

    def cost(self, held: np.ndarray) -> np.ndarray:
        """The bytes for vehicles that hold these versions."""
        known, whole = self.changes | {self.number: 0}, size_in_bytes(self.weights)
        return np.array([known.get(number, whole) for number in held.tolist()], int)


class Backhaul(Stateful):
    saved = (
        "latest",
        "offers",
        "held",
        "behind",
        "versions",
        "global_rounds",
        "fallbacks",
        "lost_samples",
    )

    def __init__(self, network: Network, method: FederatedMethod, codec: Codec | None) -> None:
        self._network, self._method, self._codec = network, method, codec
        self._only_relays = method.sync_every == 1 and not network.topology.aggregates_at_rsu
        self._unbounded = unbounded_buffers(method)
        stations = len(network.topology.positions)
        self.latest = ModelVersion(0, weights_of(method.model))
        self.offers = [self.latest] * stations
        self.held: dict[int, list[Message]] = {}
        self.behind = np.zeros(stations, bool)
        """Stations that missed the latest global model."""
        self.versions = 0
        self.aggregator: int | None = None
        """The node that aggregated this round, if any did."""
        self.global_rounds = 0
        self.fallbacks = 0
        """How often no roadside unit was eligible, and the cloud aggregated."""
        self.lost_samples = 0.0
        """The samples behind what failed stations held."""

    def absorb(self, scene: Scene, cohort: np.ndarray, arrived: dict[int, list[Message]]) -> None:
        """Combine at the stations, and aggregate if this is a round for it."""
        method, network = self._method, self._network
        syncs = scene.round % method.sync_every == 0 or scene.round == method.task.rounds
        slowest = 0.0
        for station, messages in sorted(arrived.items()):
            held = self.held.get(station, [])
            wired = network.topology.has_backhaul
            self.held[station] = method.combine(held, messages) if wired else messages
            if not syncs and (weights := method.station_broadcast(self.held[station])) is not None:
                self.offers[station] = self._publish(weights, self.offers[station])
            slowest = max(slowest, self._compute_seconds(at_rsu=True))
        network.advance(slowest, slowest)
        self.aggregator = None
        if syncs:
            self._aggregate(scene, cohort)

    def _aggregate(self, scene: Scene, cohort: np.ndarray) -> None:
        method, network = self._method, self._network
        size = size_in_bytes(self.latest.weights)
        aggregator = network.topology.choose_aggregator(
            scene.alive, scene.count_by_station(cohort), size
        )
        self.aggregator = node = aggregator.node
        self.global_rounds += 1
        self.fallbacks += network.topology.aggregates_at_rsu and node == SERVER
        held, self.held = dict(sorted(self.held.items())), {}
        network.advance(self.gather(scene.round, held, node) + aggregator.wait_seconds)
        method.aggregate([message for messages in held.values() for message in messages])
        require(
            is_finite(
                dict(method.named_parameters()) | dict(method.named_buffers()), self._unbounded
            ),
            f"The server's model diverged in round {scene.round}. Lower optimizer.lr.",
        )
        weights = method.broadcast()
        self.run_server(at_rsu=node != SERVER)
        if weights is not None and (any(held.values()) or not self._is_no_news(weights)):
            self.latest = self._publish(weights, self.latest)
            if self._codec:
                method.adopt(self.latest.weights)
                self.run_server(at_rsu=node != SERVER)
            self.behind[:] = True
            self._distribute(scene, node)

    def _is_no_news(self, weights: Weights) -> bool:
        """SeFL's channel counts a downlink every round, as its paper does."""
        latest = self.latest.weights
        alike = self._network.follows_motion and weights.keys() == latest.keys()
        return alike and all(own.equal(latest[name]) for name, own in weights.items())

    def _distribute(self, scene: Scene, node: int) -> None:
        network, weights = self._network, self.latest.weights
        size = np.array([size_in_bytes(weights)])
        if self._only_relays:
            # The time passes now. Which stations need the model shows once the cohort is picked.
            transfer, latency = network.topology.backhaul(np.zeros(1, int), SERVER, size)
            network.advance((transfer + latency).item())
            return
        stations = self._catch_up(scene.alive)
        network.advance(self.scatter(scene.round, stations, node, "model", weights))
        if node != SERVER:  # The cloud keeps a copy, for stations that fail and come back.
            source = np.array([SERVER - 1 - node])
            network.backhaul(scene.round, source, SERVER, "model", size, to_node=True)

    def prepare(self, scene: Scene, cohort: np.ndarray, round: int) -> None:
        """A failed station loses what it held. One that lacks the model gets it from the cloud."""
        for station in np.flatnonzero(~scene.alive).tolist():
            lost = self.held.pop(station, [])
            self.lost_samples += sum(message.samples * message.weight for message in lost)
            self.behind[station] = True
        in_need = scene.count_by_station(cohort) > 0 if self._only_relays else scene.alive
        self.scatter(round, self._catch_up(in_need), SERVER, "model", self.latest.weights)

    def gather(self, round: int, held: dict[int, list[Message]], node: int) -> float:
        """Carry messages from their stations to `node`. Returns the slowest station's seconds."""
        sizes: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(self.offers), int))
        for station, messages in held.items():
            for message in messages:
                sizes[message.kind][station] += message.size(self._method.row_bytes)
        stations, seconds = np.arange(len(self.offers)), np.zeros(len(self.offers))
        for kind, own in sizes.items():
            seconds += self._network.backhaul(round, stations, node, kind, own, to_node=True)
        return float(seconds.max())

    def scatter(
        self, round: int, stations: np.ndarray, node: int, kind: str, weights: Weights
    ) -> float:
        sizes = np.full(len(stations), size_in_bytes(weights))
        return float(
            self._network.backhaul(round, stations, node, kind, sizes, to_node=False).max(initial=0)
        )

    def run_server(self, at_rsu: bool = False) -> None:
        """Let the time pass that the method has spent on the server."""
        seconds = self._compute_seconds(at_rsu)
        self._network.advance(seconds, seconds)

    def _compute_seconds(self, at_rsu: bool) -> float:
        flops, self._method.server_flops = self._method.server_flops, 0.0
        return self._network.hardware.compute_on_infrastructure(flops, at_rsu)

    def _catch_up(self, in_need: np.ndarray) -> np.ndarray:
        stations = np.flatnonzero(self.behind & in_need)
        self.behind[stations] = False
        for station in stations:
            self.offers[station] = self.latest
        return stations

    def downloads(self, stations: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For vehicles at `stations` with versions `held`: the version each gets, and its bytes."""
        numbers, sizes = np.zeros((2, len(stations)), int)
        for station in np.unique(stations).tolist():
            here, offer = stations == station, self.offers[station]
            numbers[here], sizes[here] = offer.number, offer.cost(held[here])
        return numbers, sizes

    def _publish(self, weights: Weights, base: ModelVersion) -> ModelVersion:
        self.versions += 1
        if not self._codec:
            return ModelVersion(self.versions, weights)
        rng = keyed_rng(self._method.task.seed, "edition", self.versions)
        weights, size = self._codec.carry(weights, base.weights, rng)
        since, whole = base.changes | {base.number: 0}, size_in_bytes(weights)
        changes = {number: own + size for number, own in since.items() if own + size < whole}
        return ModelVersion(self.versions, weights, changes)
