"""The run's Trainer, for one process or several."""

import logging
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from sefl_lightning.callbacks.checkpoint import SafeCheckpointIO
from sefl_lightning.core.errors import require
from sefl_lightning.federation.orchestrator import Orchestrator
from sefl_lightning.run.assembly import training_precision
from sefl_lightning.run.processes import Place, on_each_machine
from sefl_lightning.run.settings import Config


class Started(LightningEnvironment):
    """The processes are running already. On SLURM, this also stops Lightning from requeueing."""

    def __init__(self, place: Place, on_each_machine: int) -> None:
        super().__init__()
        self._place, self._on_each_machine = place, on_each_machine

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def teardown(self) -> None:
        """The launcher's variables must stay for the next job."""

    def local_rank(self) -> int:
        return self._place.local_rank

    def node_rank(self) -> int:
        return self._place.rank // self._on_each_machine


class Replicas(DDPStrategy):
    """Processes train different vehicles, so their gradients must not be averaged."""

    def configure_ddp(self) -> None:
        pass

    def barrier(self, *_: Any, **__: Any) -> None:
        """Only the leader saves checkpoints, and nobody need wait for it."""


class InStep(Callback):
    """Stops a run whose processes no longer simulate the same thing."""

    def __init__(self, orchestrator: Orchestrator) -> None:
        self._orchestrator = orchestrator

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any
    ) -> None:
        network, weights = self._orchestrator.network, self._orchestrator.method.model.parameters()
        size = sum(float(tensor.detach().abs().sum()) for tensor in weights)
        own = torch.tensor(
            [size, network.seconds, *network.ledger.bytes.values()], dtype=torch.float64
        )
        everyone = trainer.strategy.all_gather(own.to(pl_module.device))
        require(
            torch.allclose(everyone, everyone[0], rtol=1e-6, atol=0),
            "The run's processes have drifted apart. Give them like hardware, and the same "
            "releases and data, or use one process.",
        )


def make_trainer(
    config: Config, orchestrator: Orchestrator, place: Place, callbacks: list[Callback]
) -> Trainer:
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    method = orchestrator.method
    device, count = method.task.device, on_each_machine(config["trainer"])
    chosen = config["trainer"] | {
        "accelerator": device.type,
        "precision": training_precision(config, method),
    }
    if device.type == "cpu":
        chosen["devices"] = count
    chosen.setdefault("deterministic", "warn" if device.type == "cuda" else None)
    return Trainer(
        **chosen,
        strategy=Replicas() if place.size > 1 else "auto",
        use_distributed_sampler=False,
        max_epochs=config["rounds"],
        check_val_every_n_epoch=config["eval_every"],
        callbacks=[
            *callbacks,
            LastRoundIsScored(),
            *([InStep(orchestrator)] if place.size > 1 else []),
        ],
        plugins=[SafeCheckpointIO(device), Started(place, count)],
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


class LastRoundIsScored(Callback):
    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.current_epoch + 1 == trainer.max_epochs:
            trainer.check_val_every_n_epoch = 1
