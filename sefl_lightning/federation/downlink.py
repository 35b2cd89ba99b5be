"""Models on their way to the vehicles, and which one each vehicle holds."""

import numpy as np

from sefl_lightning.core.state import Stateful
from sefl_lightning.federation.backhaul import Backhaul
from sefl_lightning.federation.messages import Message
from sefl_lightning.federation.method import FederatedMethod
from sefl_lightning.network.ledger import SERVER
from sefl_lightning.network.network import Downloads, Network
from sefl_lightning.network.scene import Scene
from sefl_lightning.network.transfers import Contenders


class Downlink(Stateful):
    saved = ("versions", "briefing", "briefed", "begun", "begun_bytes", "bytes_spared")

    def __init__(
        self, network: Network, method: FederatedMethod, backhaul: Backhaul, broadcasts: bool
    ) -> None:
        self._network, self._method, self._backhaul = network, method, backhaul
        self.broadcasts = broadcasts
        vehicles = network.hardware.vehicles
        self.versions = np.zeros(vehicles, int)
        """Which model each vehicle last received."""
        self.briefing: Message | None = None
        self.briefed = np.zeros(vehicles, bool)
        self.begun, self.begun_bytes = np.zeros((2, vehicles), int)
        """The model whose download broke off, and how much of it the vehicle has."""
        self.bytes_spared = 0
        """What vehicles received by broadcast, less what was sent. Misses can make it negative."""

    @property
    def bytes_left(self) -> float:
        """Of the run's budget, once each vehicle has had all that the method will send it."""
        spent, task = self._network.ledger.bytes, self._method.task
        reserve = self._method.downlink_reserve * task.holders - self.bytes_spared
        reserve *= self._method.downlink_reserve > 0
        return task.budget - spent["uplink"] - max(spent["downlink"], reserve)

    def send(
        self, round: int, scene: Scene, cohort: np.ndarray, wait: float, contenders: Contenders
    ) -> Downloads:
        """Bring each of `cohort` what it lacks. The seconds count from the scene."""
        numbers, sizes = self._backhaul.downloads(scene.station[cohort], self.versions[cohort])
        had = self._part_held(cohort, numbers)
        model = self._carry(round, scene, cohort, "model", sizes, had, wait, contenders)
        self.versions[cohort[~model.lost]] = numbers[~model.lost]
        self.begun[cohort] = numbers
        self.begun_bytes[cohort] = (had + model.bytes_received) * model.lost
        seconds = wait + model.seconds
        if not self.briefing:
            return Downloads(seconds, model.lost, model.bytes_received)
        sizes = self.briefing.size(self._method.row_bytes) * ~(self.briefed[cohort] | model.lost)
        kind = self.briefing.kind
        briefing = self._carry(round, scene, cohort, kind, sizes, 0, seconds, contenders)
        lost = model.lost | briefing.lost
        self.briefed[cohort[~lost]] = True
        received = model.bytes_received + briefing.bytes_received
        return Downloads(seconds + briefing.seconds, lost, received)

    def charge_the_rest(self, round: int, holders: np.ndarray) -> None:
        """Those without the last model will fetch it at their next contact, after the run."""
        latest = self._backhaul.latest
        rest = holders[self.versions[holders] != latest.number]
        if len(rest):
            sizes = latest.cost(self.versions[rest]) - self._part_held(rest, latest.number)
            self._network.ledger.record(round, SERVER, rest, "model", sizes, 0)
            self.versions[rest] = latest.number

    def _part_held(self, vehicles: np.ndarray, numbers: np.ndarray | int) -> np.ndarray:
        return self.begun_bytes[vehicles] * (self.begun[vehicles] == numbers)

    def _carry(
        self,
        round: int,
        scene: Scene,
        cohort: np.ndarray,
        kind: str,
        sizes: np.ndarray,
        had: np.ndarray | int,
        waits: np.ndarray | float,
        contenders: Contenders,
    ) -> Downloads:
        network = self._network
        if not (self.broadcasts and self._can_afford_a_miss(scene.station[cohort], sizes)):
            return network.download(round, scene, cohort, kind, sizes - had, waits, contenders)
        # The longest chain of coded changes holds every shorter one, so it serves all listeners.
        before = network.ledger.bytes["downlink"]
        done = network.broadcast(round, scene, cohort, kind, sizes, waits, contenders)
        sent = network.ledger.bytes["downlink"] - before
        self.bytes_spared += int((sizes - had)[~done.lost].sum()) - sent
        return done

    def _can_afford_a_miss(self, stations: np.ndarray, sizes: np.ndarray) -> bool:
        """A method that spends its whole budget has kept back only one copy for each vehicle."""
        if not (self._method.downlink_reserve and self._network.follows_motion):
            return True
        return self.bytes_left >= sizes.max(initial=0) * len(np.unique(stations[sizes > 0]))
