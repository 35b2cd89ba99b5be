"""The federated round, as a Lightning callback. One epoch is one round."""

import copy
from functools import partial
from typing import Any

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer

from sefl_lightning.coding.weights import Codec
from sefl_lightning.core.errors import require
from sefl_lightning.core.randomness import keyed_rng
from sefl_lightning.core.state import Stateful
from sefl_lightning.federation import feasibility
from sefl_lightning.federation.backhaul import Backhaul
from sefl_lightning.federation.messages import Link, Message, Visit
from sefl_lightning.federation.method import FederatedMethod
from sefl_lightning.federation.selection import Candidates, Random
from sefl_lightning.federation.staleness import StragglerPolicy
from sefl_lightning.federation.uplink import Uplink
from sefl_lightning.models.weights import Weights, size_in_bytes
from sefl_lightning.network.ledger import SERVER
from sefl_lightning.network.network import Network
from sefl_lightning.network.scene import Scene


class Orchestrator(Stateful, Callback):
    """Moves and selects vehicles, carries messages, and keeps time. It knows no method by name.

    A round ends by sending the new model to the next round's cohort, so a round's traffic
    includes the delivery of the model that it is scored on.
    """

    state_key = "orchestrator"
    saved = (
        *("network", "uplink", "backhaul", "round", "cohort", "download_seconds"),
        *("versions", "briefing", "briefed", "memories", "rounds_selected", "local_steps"),
    )

    def __init__(
        self,
        method: FederatedMethod,
        network: Network,
        selection: Random,
        policy: StragglerPolicy,
        holdings: list[np.ndarray],
        codec: Codec | None,
    ) -> None:
        """`holdings` are each vehicle's training rows."""
        self.method, self.network, self.holdings = method, network, holdings
        self._selection, self._policy, self._codec = selection, policy, codec
        self._row_counts = np.array([len(rows) for rows in holdings])
        self._memory_needed = method.vehicle_memory()
        self.setup_bytes = size_in_bytes(method.preinstalled()) * method.task.holders
        self.uplink = Uplink(network, method, policy, codec)
        self.backhaul = Backhaul(network, method, codec)
        self.round = 0
        """The last round that has begun."""
        self.cohort = np.empty(0, int)
        self.download_seconds = np.empty(0)
        self.versions = np.zeros(len(holdings), int)
        """Which model each vehicle last received."""
        self.briefing: Message | None = None
        self.briefed = np.zeros(len(holdings), bool)
        self.memories: dict[int, Weights] = {}
        self.rounds_selected = np.zeros(len(holdings), int)
        self.local_steps = 0

        self._next_scene = self.scene = network.scene(1, 0.0)
        self.working = self.cohort
        self._look_ahead()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.round:
            self._next_scene = self.network.scene(self.round + 1, self.network.seconds)
        else:
            self._introduce()
            self._invite_next_cohort()

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        self.round += 1
        self.method.training_losses.clear()
        if self.method.changes_every_round:
            self.method.forget_predictions()
        self.scene = self._next_scene
        self.rounds_selected[self.cohort] += 1
        # A vehicle short of memory was sent the model, but cannot do anything with it.
        able = self._able[self.cohort]
        self.working, self.download_seconds = self.cohort[able], self.download_seconds[able]
        self.method.visits = self._visits(self.working)

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        """Runs before Lightning's validation loop, which therefore scores this round's model."""
        visits, self.method.visits = self.method.visits, []
        self.local_steps += sum(visit.steps for visit in visits)
        busy_seconds = self.download_seconds + self._exchange(visits)
        self.uplink.send(self.scene, self.working, visits, busy_seconds)
        arrived = self.uplink.receive(self.scene)
        self.backhaul.run_server()
        self.backhaul.absorb(self.scene, self.cohort, arrived)
        self._invite_next_cohort()
        if self.round == self.method.task.rounds:
            self.charge_the_rest()
        require(
            self._bytes_left >= 0,
            f"The run passed budget_mib in round {self.round}: this method does not keep to a "
            "budget. Raise it, or leave it out.",
        )

    def charge_the_rest(self) -> None:
        """Those without the last model will fetch it at their next contact, after the run."""
        latest = self.backhaul.latest
        rest = np.flatnonzero((self._row_counts > 0) & (self.versions != latest.number))
        if self.method.reaches_everyone and len(rest):
            sizes = latest.cost(self.versions[rest])
            self.network.ledger.record(self.round, SERVER, rest, "model", sizes, 0)
            self.versions[rest] = latest.number

    @property
    def _able(self) -> np.ndarray:
        return self.network.hardware.memory_bytes >= self._memory_needed

    @property
    def _bytes_left(self) -> float:
        spent, method = self.network.ledger.bytes, self.method
        downlink = max(spent["downlink"], method.downlink_reserve * method.task.holders)
        return method.task.budget - spent["uplink"] - downlink

    def _look_ahead(self) -> None:
        """Refuse a run that cannot work, and let the channel fit its threshold to the payload."""
        network, method, holders = self.network, self.method, np.flatnonzero(self._row_counts)
        feasibility.check_method(network, method, holders)
        self._first_cohort = self._select(self.scene, self._selection)
        scene, cohort = self.scene, self._first_cohort
        if not len(cohort):  # On a copy, because a rule may keep count of its calls.
            select = partial(self._select, rule=copy.deepcopy(self._selection))
            scene, cohort = feasibility.first_cohort(network, holders, select, method.task.rounds)
        self.first_cohort_size = len(cohort)
        sizes = feasibility.typical_sizes(
            method, [self.holdings[holder] for holder in holders], self._codec
        )
        network.channel.fit_threshold(float(sizes.mean()), int(scene.sharing(cohort).max()))
        if not method.quorum:
            sizes = sizes.clip(max=method.smallest_upload)
            feasibility.check_deadline(network, self._policy, holders, sizes, method.task.rounds)

    def _available(self, scene: Scene) -> np.ndarray:
        charged = self.network.hardware.charge_left > 0
        free = self.uplink.busy_until <= scene.seconds
        return scene.in_range & (self._row_counts > 0) & charged & free

    def _select(self, scene: Scene, rule: Random) -> np.ndarray:
        task = self.method.task
        candidates = Candidates(
            available=self._available(scene),
            scene=scene,
            network=self.network,
            rows=self._row_counts,
            batch_size=task.batch_size,
            memory_needed=self._memory_needed,
            seconds_needed=self.uplink.slowest_seconds,
        )
        return rule(candidates, keyed_rng(task.seed, "selection", scene.round))

    def _visits(self, cohort: np.ndarray) -> list[Visit]:
        channel, seed = self.network.channel, self.method.task.seed
        links = channel.links(self.scene, cohort)
        bytes_left = self._bytes_left / max(len(cohort), 1)
        rounds_late = min(self._policy.patience, self.method.task.rounds - self.round)
        capacities = channel.capacity(links, rounds_late)
        return [
            Visit(
                vehicle=vehicle,
                round=self.round,
                seed=seed,
                rows=self.holdings[vehicle],
                model=self.backhaul.offers[self.scene.station[vehicle]].weights,
                memory=self.memories.setdefault(vehicle, {}),
                link=Link(
                    rate, delay, channel.threshold, bytes_left, channel.most_attempts, capacity
                ),
            )
            for vehicle, rate, delay, capacity in zip(
                *(
                    own.tolist()
                    for own in (cohort, links.uplink_rate, links.mean_delay, capacities)
                ),
                strict=True,
            )
        ]

    def _introduce(self) -> None:
        """Round 0: every vehicle within reach may send something, and the server answers."""
        network, method, scene = self.network, self.method, self.scene
        self.working = np.flatnonzero(self._available(scene) & self._able)
        visits = self._visits(self.working)
        for visit in visits:
            method.introduce(visit)
            for message in visit.outbox:
                visit.exchanged_up[message.kind] += message.size(method.row_bytes)
        messages = [message for visit in visits for message in visit.outbox]
        if any(visit.exchanged_up or visit.exchanged_down or visit.flops for visit in visits):
            flops = np.array([visit.flops for visit in visits])
            network.hardware.drain(self.working, flops, np.zeros(len(flops)))
            compute = flops / network.hardware.flops_rate[self.working]
            delays = [visit.link.mean_delay * bool(visit.exchanged_up) for visit in visits]
            seconds = compute + self._exchange(visits) + delays
            network.advance(seconds.max(), compute[seconds.argmax()])
        self.briefing = method.brief(messages)
        self.backhaul.run_server()
        if self.briefing:
            stations, briefing = np.flatnonzero(scene.alive), self.briefing
            network.advance(
                self.backhaul.scatter(0, stations, SERVER, briefing.kind, briefing.tensors)
            )

    def _exchange(self, visits: list[Visit]) -> np.ndarray:
        """Charge what crossed at once, to or from the server. Returns each vehicle's seconds."""
        seconds = np.zeros(len(visits))
        for up in (True, False):
            counts = [visit.exchanged_up if up else visit.exchanged_down for visit in visits]
            for kind in sorted({kind for count in counts for kind in count}):
                sizes = np.array([count[kind] for count in counts])
                seconds += self.network.exchange(
                    self.round, self.scene, self.working, kind, sizes, up
                )
        return seconds

    def _invite_next_cohort(self) -> None:
        network, round = self.network, self.round
        self._next_scene = scene = network.scene(round + 1, network.seconds)
        if round:
            self.cohort = cohort = self._select(scene, self._selection)
        else:  # It was picked before the introductions, which take time.
            self.cohort = cohort = self._first_cohort[self._available(scene)[self._first_cohort]]
        self.backhaul.prepare(scene, cohort, round)
        numbers, sizes = self.backhaul.downloads(scene.station[cohort], self.versions[cohort])
        self.versions[cohort] = numbers
        self.download_seconds = network.carry(round, scene, cohort, "model", sizes, up=False)
        if self.briefing:
            sizes = self.briefing.size(self.method.row_bytes) * ~self.briefed[cohort]
            self.download_seconds += network.carry(
                round, scene, cohort, self.briefing.kind, sizes, up=False
            )
            self.briefed[cohort] = True
