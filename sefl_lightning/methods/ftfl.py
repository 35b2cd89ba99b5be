"""SeFL's baseline FTFL: vehicles train a head on a frozen encoder, and the server averages it."""

import copy

from torch import nn

from sefl_lightning.core.checks import Flag
from sefl_lightning.federation.inputs import Standardised
from sefl_lightning.federation.messages import Message, Visit
from sefl_lightning.federation.method import Task
from sefl_lightning.methods.averaging import Averaging
from sefl_lightning.methods.frozen import OnboardEncoder
from sefl_lightning.models.heads import Standardiser, UnitLength, zero_linear
from sefl_lightning.models.model_file import Classifier
from sefl_lightning.models.weights import Weights, load_weights, weights_of


class FTFL(Averaging):
    """Features are standardised as SeFL's are, by statistics that travel before round 1."""

    def __init__(self, task: Task, standardise: Flag) -> None:
        onboard = OnboardEncoder(task, task.encoder)
        (width,) = onboard.features.shape
        standardiser = Standardiser(width)
        super().__init__(
            task, zero_linear(width, task.outputs), Standardised(onboard.features, standardiser)
        )
        self.onboard, self.standardiser, self.standardise = onboard, standardiser, standardise

    def introduce(self, visit: Visit) -> None:
        if self.standardise:
            self.onboard.charge(visit, visit.rows)
            own = Standardiser(*self.inputs.shape).to(self.device)
            for moments in self.onboard.moments(visit.rows):
                own.observe(*moments)
            mean, variance = own.moments()
            statistics = {"mean": mean.float(), "variance": variance.float()}
            visit.send(Message("statistics", statistics, samples=len(visit.rows)))

    def brief(self, messages: list[Message]) -> Message | None:
        for message in messages:
            self.standardiser.observe(message.samples, **message.tensors)
        answer = {"mean": self.standardiser.mean, "scale": self.standardiser.scale}
        return Message("statistics", answer) if messages else None

    def on_vehicles(self, visits: list[Visit]) -> None:
        for visit in visits:
            self.onboard.charge(visit, visit.rows)
        super().on_vehicles(visits)

    def preinstalled(self) -> Weights:
        return self.onboard.weights()

    def vehicle_memory(self) -> int:
        return self.onboard.memory() + super().vehicle_memory()

    def classifier(self) -> Classifier:
        head, encoder = copy.deepcopy(self.model), self.task.encoder
        load_weights(head, self.standardiser.fold(weights_of(head)))
        return Classifier(encoder.pixels, encoder.layers, nn.Sequential(UnitLength(), head))
