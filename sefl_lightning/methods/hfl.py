"""SeFL's baseline HFL: split learning, with the middle of the network on the server."""

from collections import OrderedDict

import numpy as np
import torch
from torch import Tensor, nn

from sefl_lightning.core.errors import require
from sefl_lightning.federation.inputs import Features
from sefl_lightning.federation.messages import Message, Visit
from sefl_lightning.federation.method import Exposure, Task
from sefl_lightning.methods.averaging import Averaging
from sefl_lightning.methods.frozen import OnboardEncoder, RowSet
from sefl_lightning.models.encoder import NeedsBlocks
from sefl_lightning.models.model_file import Classifier
from sefl_lightning.models.profile import profile
from sefl_lightning.models.weights import Weights
from sefl_lightning.training import process_group
from sefl_lightning.training.inputs import Inputs

C1_WIDTH = 512


class ServerActivations(Inputs):
    """C1's output, cut off from the server's graph as it is once it has crossed the air."""

    shape = (C1_WIDTH,)

    def __init__(self, maps: Features, method: "HFL") -> None:
        self._maps, self._method = maps, method

    def prepare(self) -> None:
        self._maps.prepare()

    def __call__(self, rows: np.ndarray, views: np.ndarray | None = None) -> Tensor:
        server = self._method.server.train(torch.is_grad_enabled() and len(rows) > 1)
        with self._method.trainer.precision_plugin.forward_context():
            self.on_server = server(
                self._maps(rows).contiguous(memory_format=torch.channels_last)
            ).float()
        return self.on_server.detach().requires_grad_(torch.is_grad_enabled())


class HFL(Averaging):
    """E1 is frozen on the vehicle, E2 and C1 train on the server, and C2 is `model`.

    Vehicles step together, and the server follows the mean of their gradients.
    """

    server_is_stateless = False
    inputs: ServerActivations

    def __init__(self, task: Task) -> None:
        encoder = task.encoder
        if encoder.last_block is None:
            raise NeedsBlocks(
                "method=hfl splits a ResNet at its last block. Use encoder=resnet18 or deeper."
            )
        require(
            task.optimizer.is_elementwise and task.objective.keeps_samples_apart,
            "method=hfl steps all vehicles together. Use optimizer=sgd or adamw, and a built-in "
            "objective.",
        )
        require(
            process_group.size() == 1,
            "method=hfl steps all vehicles through one server, so it cannot be shared out. "
            "Use trainer.devices=1.",
        )
        onboard = OnboardEncoder(task, encoder.up_to(encoder.last_block), unit_length=False)
        super().__init__(
            task, nn.Linear(C1_WIDTH, task.outputs), ServerActivations(onboard.features, self)
        )
        self.onboard, self.sent, self.stored = onboard, RowSet(task), RowSet(task)
        c1 = nn.Linear(encoder.profile.output_shape[0], C1_WIDTH)
        self.server = nn.Sequential(
            OrderedDict(e2=encoder.layers[encoder.last_block :], c1=c1, relu=nn.ReLU())
        )
        self._server_cost = profile(self.server, onboard.features.shape).training_flops

    def on_vehicles(self, visits: list[Visit]) -> None:
        for visit in visits:
            if len(unsent := visit.rows[~self.sent.holds(visit.rows)]):
                self.onboard.charge(visit, unsent)
                self.sent.add(unsent)
                visit.send(Message("maps", rows=unsent, samples=len(unsent), ages=False))
        # A vehicle's maps travel as one message, so the server has all of them or none.
        ready = [visit for visit in visits if self.stored.holds(visit.rows).all()]
        parameters: list[Tensor] = list(self.server.parameters())
        step_server = self.task.optimizer.start(parameters, self.learning_rate)

        def cross(numbers: list[int], sizes: list[int], activations: Tensor) -> None:
            assert activations.grad is not None
            for number, down, up in zip(
                numbers, activations.split(sizes), activations.grad.split(sizes), strict=True
            ):
                ready[number].exchange_down("activations", {"activations": down})
                ready[number].exchange_up("gradients", {"gradients": up})
            self.inputs.on_server.backward(activations.grad / len(numbers))
            if self.task.clipping:
                self.task.clipping([own.grad[None] for own in parameters if own.grad is not None])
            step_server(parameters)
            self.server_flops += len(activations) * self._server_cost

        self.send_models(
            ready,
            self.train_on_vehicles(
                ready, cohort_size=len(visits), may_stack=True, model_bytes=0, after_backward=cross
            ),
        )

    def on_fate(self, message: Message, fate: str) -> None:
        if fate == "lost":
            self.sent.remove(message.rows)

    def aggregate(self, messages: list[Message]) -> None:
        for message in messages:
            self.stored.add(message.rows)
        super().aggregate([message for message in messages if message.kind == "model"])

    def exposure(self) -> Exposure:
        return Exposure(self.stored.rows(), self.onboard.features)

    @property
    def row_bytes(self) -> int:
        return self.onboard.features.row_bytes

    def preinstalled(self) -> Weights:
        return self.onboard.weights() | super().preinstalled()

    def vehicle_memory(self) -> int:
        return self.onboard.memory() + super().vehicle_memory()

    def classifier(self) -> Classifier:
        encoder = self.task.encoder
        return Classifier(
            encoder.pixels, encoder.layers, nn.Sequential(*self.server[1:], self.model)
        )
