"""The contract between a method and the orchestrator."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from sefl_lightning.core.batching import in_batches
from sefl_lightning.data.datamodule import ImageDataModule
from sefl_lightning.federation.inputs import Inputs
from sefl_lightning.federation.messages import Message, Visit
from sefl_lightning.models.encoder import Encoder
from sefl_lightning.models.model_file import Classifier
from sefl_lightning.models.profile import Profile, profile
from sefl_lightning.models.weights import Weights, load_weights, weights_of
from sefl_lightning.training import process_group
from sefl_lightning.training.batches import Job
from sefl_lightning.training.devices import cohorts_at_once, models_together
from sefl_lightning.training.local_training import LocalTrainer
from sefl_lightning.training.optimizer import SGD

# Small enough that a batch stays in the processor's cache.
SCORING_ROWS, SCORING_FLOATS = 128, 2**22
# Below this, casting the weights costs more than bf16 saves.
BF16_PARAMETERS = 1_000_000


@dataclass(frozen=True)
class Task:
    """What every method is given."""

    data: ImageDataModule
    encoder: Encoder
    optimizer: SGD
    device: torch.device
    seed: int
    vehicles: int
    holders: int
    """How many of the vehicles have training data."""
    budget: float
    """Bytes, uplink plus downlink. It may be infinite."""
    rounds: int
    local_epochs: int
    batch_size: int
    cohort_size: int
    inference_precision: str

    @property
    def classes(self) -> int:
        return len(self.data.corpus.classes)


@dataclass(frozen=True)
class Exposure:
    """What a server that is sent samples one by one gets to see."""

    rows: np.ndarray
    """Those that reached it."""
    received: Callable[[np.ndarray], Tensor]
    """What it holds, or would hold, of any rows."""


class FederatedMethod(LightningModule, ABC):
    """Says what vehicles compute, what the server does with it, and what comes back.

    It never simulates the network or counts bytes. All its state must be in `state_dict`.
    """

    sync_every = 1
    """Roadside units pass on what they hold every this many rounds."""
    quorum: int | None = None
    """If set, this many arrivals close a round, and vehicles stay busy until they finish."""
    server_is_stateless = False
    """Whether `aggregate` needs nothing but its messages, so that any roadside unit can run it."""
    can_add_rounds = True
    """Whether a round goes the same way however many follow it."""
    changes_every_round = True
    """If False, scores are kept from round to round until `forget_predictions` is called."""
    reaches_everyone = False
    """Whether each vehicle with data is charged for the last broadcast, selected or not."""
    smallest_upload = math.inf
    """Set it if uploads shrink to fit `link.capacity`, so that a tight deadline is not refused."""
    downlink_reserve = 0
    """The most that one vehicle will be sent in the whole run. The budget keeps it back."""

    def __init__(self, task: Task, model: nn.Module, inputs: Inputs) -> None:
        """`model` is the server's copy of what is broadcast. It reads `inputs`."""
        super().__init__()
        self.automatic_optimization = False
        self.task, self.model, self.inputs = task, model, inputs
        self.visits: list[Visit] = []
        self.server_flops = 0.0
        """Add to it whatever a hook computes on the server or a roadside unit."""
        self._predictions = np.full(len(task.data.corpus.labels), -1)

    @abstractmethod
    def on_vehicles(self, visits: list[Visit]) -> None:
        """Do each selected vehicle's work, add its FLOPs to `visit.flops`, and `visit.send`."""

    @abstractmethod
    def aggregate(self, messages: list[Message]) -> None:
        """Update the server from what arrived this round, which may be nothing."""

    @abstractmethod
    def classifier(self) -> Classifier:
        """The whole trained network, to save."""

    def broadcast(self) -> Weights | None:
        """What vehicles get after `aggregate`. With None, they keep what they have."""
        return weights_of(self.model)

    def adopt(self, received: Weights) -> None:
        """Under a codec: take the broadcast as vehicles decode it, so that theirs is scored."""
        load_weights(self.model, self._only_the_model(received))

    def preinstalled(self) -> Weights:
        """What each vehicle needs before round 1. Nothing here may be fitted to the data."""
        return weights_of(self.model)

    def introduce(self, visit: Visit) -> None:
        """Before round 1, a vehicle may send something. It always arrives."""

    def brief(self, messages: list[Message]) -> Message | None:
        """The server's answer to the introductions. Each vehicle gets it before it first works."""
        return None

    def combine(self, held: list[Message], arrived: list[Message]) -> list[Message]:
        """What a roadside unit holds after a round with arrivals. By default it only forwards."""
        return held + arrived

    def station_broadcast(self, held: list[Message]) -> Weights | None:
        """What a roadside unit gives its vehicles in a round without a global aggregation."""
        return None

    def on_fate(self, message: Message, fate: str) -> None:
        """Tells the sender: on_time, late, dropped, lost or diverged."""

    def typical_upload(self, rows: np.ndarray) -> Message:
        """Like what a vehicle with these rows sends. Only measured, to check the deadline."""
        return Message("model", weights_of(self.model))

    def vehicle_memory(self) -> int:
        """The bytes that a vehicle needs in order to take part."""
        return self.model_profile.training_bytes(self.task.batch_size)

    def exposure(self) -> Exposure | None:
        """For sefl-invert."""
        return None

    def scores(self, rows: np.ndarray) -> Tensor:
        return self.model(self.inputs(rows))

    @cached_property
    def model_profile(self) -> Profile:
        return profile(self.model, self.inputs.shape)

    @property
    def gains_from_bf16(self) -> bool:
        return sum(parameter.numel() for parameter in self.parameters()) > BF16_PARAMETERS

    @property
    def row_bytes(self) -> int:
        """What each of a message's `rows` costs."""
        return self.inputs.row_bytes

    @property
    def learning_rate(self) -> float:
        return self.task.optimizer.rate(self.current_epoch / self.task.rounds)

    def local_trainer(self, **changes: Any) -> LocalTrainer:
        """For `model` on `inputs`, with the run's settings unless `changes` replace them."""
        task = self.task
        each = self.model_profile.training_bytes(task.batch_size)
        settings: dict[str, Any] = {
            "model": self.model,
            "inputs": self.inputs,
            "labels": task.data.corpus.labels,
            "optimizer": task.optimizer,
            "lr": self.learning_rate,
            "batch_size": task.batch_size,
            "cohort_size": min(task.cohort_size, models_together(each, task.device)),
            "threads": cohorts_at_once(each, task.device),
            "precision": self.trainer.precision_plugin.forward_context,
        }
        return LocalTrainer(**(settings | changes))

    def train_on_vehicles(
        self, visits: list[Visit], contexts: list[Weights] | None = None, **changes: Any
    ) -> list[Weights]:
        """Each vehicle trains the model that it holds on its own rows, and is charged the FLOPs."""
        epochs = self.task.local_epochs
        jobs = []
        for visit, context in zip(visits, contexts or [{}] * len(visits), strict=True):
            visit.flops += epochs * len(visit.rows) * self.model_profile.training_flops
            visit.steps += epochs * math.ceil(len(visit.rows) / self.task.batch_size)
            jobs.append(
                Job(self._only_the_model(visit.model), visit.rows, visit.rng, context=context)
            )
        return self.local_trainer(**changes).train(jobs, epochs)

    @cached_property
    def _weight_names(self) -> set[str]:
        return set(self.model.state_dict())

    def _only_the_model(self, received: Weights) -> Weights:
        return {name: tensor for name, tensor in received.items() if name in self._weight_names}

    def training_step(self, *_: object) -> None:
        # Mixed precision is for forward passes alone. The local trainer turns it on for those.
        with torch.autocast(self.device.type, enabled=False):
            self.on_vehicles(self.visits)

    def validation_step(self, rows: np.ndarray, *_: object) -> Tensor:
        """The predicted class of each row."""
        size = max(1, min(SCORING_ROWS, SCORING_FLOATS // math.prod(self.inputs.shape)))
        parts = in_batches(rows[self._predictions[rows] < 0], size)
        found = process_group.shared_out(
            parts,
            lambda own: [{"labels": self.scores(part).argmax(dim=1)} for part in own],
            lambda part: {"labels": torch.empty(len(part), dtype=torch.long, device=self.device)},
        )
        for part, predicted in zip(parts, found, strict=True):
            self._predictions[part] = predicted["labels"].cpu().numpy()
        return torch.from_numpy(self._predictions[rows])

    def forget_predictions(self) -> None:
        self._predictions.fill(-1)

    def test_step(self, rows: np.ndarray, *_: object) -> Tensor:
        return self.validation_step(rows)

    def configure_optimizers(self) -> None:
        """None: each round of local training starts an optimiser of its own."""
