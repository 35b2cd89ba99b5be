"""SeFL (Luo, Mao, Xiong and Anjum, 2026): vehicles upload features, the server trains a head."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from sefl_lightning.core.checks import Count, Flag
from sefl_lightning.core.randomness import keyed_rng
from sefl_lightning.federation.inputs import Standardised
from sefl_lightning.federation.messages import Message, Visit
from sefl_lightning.federation.method import Exposure, FederatedMethod, Task
from sefl_lightning.methods.frozen import OnboardEncoder, RowSet
from sefl_lightning.models.heads import Standardiser, UnitLength, zero_linear
from sefl_lightning.models.model_file import Classifier
from sefl_lightning.models.weights import Weights, load_weights, weights_of
from sefl_lightning.training.batches import Job


class SeFL(FederatedMethod):
    can_add_rounds = False
    row_weights: Tensor

    def __init__(self, task: Task, server_epochs: Count, standardise: Flag) -> None:
        onboard = OnboardEncoder(task, task.encoder)
        (width,) = onboard.features.shape
        super().__init__(task, zero_linear(width, task.outputs), onboard.features)
        self.onboard, self.sent, self.standardiser = onboard, RowSet(task), Standardiser(width)
        self.server_epochs, self.standardise = server_epochs, standardise
        # The server's store: the staleness weight of each row that has arrived, and 0 for the rest.
        self.register_buffer("row_weights", torch.zeros(len(task.data.corpus.labels)))

    def on_vehicles(self, visits: list[Visit]) -> None:
        for visit in visits:
            message = self._share(visit.rows[~self.sent.holds(visit.rows)], visit.round)
            if len(message.rows):
                self.onboard.charge(visit, message.rows)
                self.sent.add(message.rows)
                visit.send(message)

    def _share(self, unsent: np.ndarray, round: int) -> Message:
        """An even part for each round left, so a vehicle catches up on what it missed or lost."""
        rows = unsent[: math.ceil(len(unsent) / (self.task.rounds - round + 1))]
        return Message("features", rows=rows, samples=len(rows))

    def on_fate(self, message: Message, fate: str) -> None:
        if fate == "lost":
            self.sent.remove(message.rows)

    def aggregate(self, messages: list[Message]) -> None:
        for message in messages:
            self.row_weights[message.rows] = message.weight
            for moments in self.onboard.moments(message.rows) if self.standardise else ():
                self.standardiser.observe(*moments)
        weights = self.row_weights.cpu().numpy()
        rows = np.flatnonzero(weights)
        if len(rows):
            rng = keyed_rng(self.task.seed, "server", self.current_epoch)
            job = Job(self.standardiser.unfold(weights_of(self.model)), rows, rng, weights[rows])
            trainer = self.local_trainer(
                inputs=Standardised(self.onboard.features, self.standardiser)
            )
            (head,) = trainer.train([job], self.server_epochs)
            load_weights(self.model, self.standardiser.fold(head))
            self.server_flops += self.server_epochs * len(rows) * self.model_profile.training_flops

    def exposure(self) -> Exposure:
        return Exposure(np.flatnonzero(self.row_weights.cpu().numpy()), self.inputs)

    def typical_upload(self, rows: np.ndarray) -> Message:
        return self._share(rows, round=1)

    def preinstalled(self) -> Weights:
        return self.onboard.weights()

    def vehicle_memory(self) -> int:
        return self.onboard.memory()

    def classifier(self) -> Classifier:
        encoder = self.task.encoder
        return Classifier(encoder.pixels, encoder.layers, nn.Sequential(UnitLength(), self.model))
