"""Methods from outside the package, each leaning on another part of the contract."""

import torch
from torch import nn

from sefl_lightning.federation.inputs import Pixels
from sefl_lightning.federation.messages import Message
from sefl_lightning.federation.method import FederatedMethod
from sefl_lightning.models.model_file import Classifier


class Tally(FederatedMethod):
    """Each vehicle sends a 1, and the server adds them up in its head's bias."""

    def __init__(self, task):
        pixels = Pixels(task.data, task.encoder.preprocessing, task.device)
        super().__init__(task, nn.Linear(1, 1), pixels)
        nn.init.zeros_(self.model.bias)

    def on_vehicles(self, visits):
        for visit in visits:
            visit.send(Message("count", {"count": torch.ones(1)}))

    def aggregate(self, messages):
        self.model.bias.data += sum(
            message.tensors["count"] * message.weight for message in messages
        )

    def scores(self, rows):
        return torch.zeros(len(rows), self.task.classes)

    def vehicle_memory(self):
        return 2**20

    def classifier(self):
        return Classifier(self.task.encoder.preprocessing, nn.Identity(), nn.Sequential(self.model))


class Split(Tally):
    def on_vehicles(self, visits):
        for visit in visits:
            for _ in range(3):
                visit.exchange_up("activations", {"a": torch.zeros(10)})
                visit.exchange_down("gradients", {"g": torch.zeros(10, dtype=torch.half)})
        super().on_vehicles(visits)


class TwoTier(Tally):
    sync_every = 2

    def combine(self, held, arrived):
        return [
            Message("count", {"count": sum(message.tensors["count"] for message in held + arrived)})
        ]


class Buffered(Tally):
    quorum = 2


class Forgetful(Tally):
    """Broadcasts every third round. Each vehicle reports the sum of all the models it has held."""

    def on_vehicles(self, visits):
        for visit in visits:
            visit.memory["seen"] = visit.memory.get("seen", 1) + visit.model["bias"]
            visit.send(Message("count", {"count": visit.memory["seen"]}))

    def broadcast(self):
        return super().broadcast() if self.current_epoch % 3 == 2 else None


class Thrifty(Tally):
    """Sends as much as its link carries within the threshold, while the budget lasts."""

    def on_vehicles(self, visits):
        for visit in visits:
            size = int(min(visit.link.rate * visit.link.threshold, visit.link.bytes_left))
            visit.send(Message("fill", {"fill": torch.zeros(size, dtype=torch.uint8)}))

    def aggregate(self, messages):
        pass

    def broadcast(self):
        return None
