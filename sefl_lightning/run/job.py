"""One run, from its config to its result files."""

import logging
import time
import uuid
import warnings
from collections.abc import Sequence
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment

from sefl_lightning.data.datamodule import ImageDataModule
from sefl_lightning.federation.method import FederatedMethod
from sefl_lightning.fingerprint import fingerprint
from sefl_lightning.models.hardware import keep_freed_memory
from sefl_lightning.models.model_file import SavedModel, save_model
from sefl_lightning.models.weights import weights_digest
from sefl_lightning.run import assembly, results
from sefl_lightning.run.checkpoint import Checkpointer, SafeCheckpointIO
from sefl_lightning.run.film import Film
from sefl_lightning.run.folder import RunFolder
from sefl_lightning.run.footprint import require_room
from sefl_lightning.run.recorder import Recorder
from sefl_lightning.run.scoring import Scoreboard
from sefl_lightning.run.settings import Config, identity
from sefl_lightning.run.tracking import Labels, tracking

log = logging.getLogger(__name__)


def run_job(
    config: Config,
    folder: RunFolder,
    labels: Labels,
    resuming: bool = False,
    callbacks: Sequence[Callback] = (),
) -> dict[str, Any]:
    """Run it, go on from its checkpoint, or find it finished. Returns what result.json holds."""
    started = time.monotonic()
    keep_freed_memory()
    data = assembly.build_data(config)
    config = assembly.fit_to_data(config, data)
    settings = identity(config, data.digest)
    with folder.locked():
        folder.require_same_run(settings, config["seed"], resuming)
        result = folder.read("result.json")
        if result and result["rounds"] == config["rounds"]:
            log.info(f"Already finished: {folder.path}")
            return result
        return _train(config, settings, data, folder, labels, started, callbacks)


def _train(
    config: Config,
    settings: Config,
    data: ImageDataModule,
    folder: RunFolder,
    labels: Labels,
    started: float,
    callbacks: Sequence[Callback],
) -> dict[str, Any]:
    described: Config = {
        "config": config,
        "config_hash": fingerprint(settings),
        "settings": settings,
    }
    if began := (folder.read("run.json") or {}).get("environment"):
        # On another machine, "auto" must not change a run's precision halfway.
        trainer_keys = config["trainer"] | {"precision": began["precision"]}
        config = config | {
            "trainer": trainer_keys,
            "inference_precision": began["inference_precision"],
        }
    network = assembly.build_network(config)
    owners = assembly.partition(config, data, network)
    orchestrator = assembly.build_orchestrator(config, data, network, owners)
    method, scoreboard, film = orchestrator.method, Scoreboard(data), Film(orchestrator)
    recorder = Recorder(folder.path / "rounds.csv", orchestrator, scoreboard, started)
    checkpointer = Checkpointer(folder.checkpoint, config["checkpoint_seconds"])
    trainer = _trainer(
        config, method, [*callbacks, orchestrator, scoreboard, film, recorder, checkpointer]
    )
    require_room(orchestrator, folder.path)
    described["environment"] = results.environment(config, method.task.device, trainer.precision)
    method.inputs.prepare()
    untrained = weights_digest(method.model)

    run_id, labels = _announce(folder, described, labels, method)
    with (
        tracking(config, labels, folder.path, run_id, fingerprint(settings)) as logger,
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", module="lightning")
        trainer.logger = logger
        trainer.fit(
            method,
            datamodule=data,
            ckpt_path=folder.checkpoint if folder.checkpoint.exists() else None,
        )
        trainer.test(method, datamodule=data, verbose=False)
        result = results.summarise(config, orchestrator, scoreboard, recorder.history[-1])
        result["trained"] = weights_digest(method.model) != untrained
        _log_summary(logger, result)
    results.write_tables(folder.path, orchestrator, scoreboard, film, owners)
    model = _saved_model(method, described["environment"])
    save_model(folder.path / "model.safetensors", model, config["encoder"])
    result |= {"wall_seconds": round(recorder.wall_seconds, 3)} | described
    # Last, because it marks the run as finished.
    folder.write("result.json", result)
    return result


def _saved_model(method: FederatedMethod, environment: Config) -> SavedModel:
    classifier, data = method.classifier(), method.task.data
    frozen = not set(classifier.encoder.parameters()) <= set(method.parameters())
    precision = environment["inference_precision" if frozen else "precision"]
    precision = "bf16" if precision.startswith("bf16") else "fp32"
    return SavedModel(classifier, data.corpus.classes, data.shrink_to, precision)


def _announce(
    folder: RunFolder, described: Config, labels: Labels, method: FederatedMethod
) -> tuple[str, Labels]:
    """Write run.json. A resumed run keeps the W&B run and the name that it began with."""
    config, earlier = described["config"], folder.read("run.json") or {}
    constant_rate = config["optimizer"].get("schedule", "constant") == "constant"
    manifest = {
        "seed": config["seed"],
        "run_id": earlier.get("run_id") or uuid.uuid4().hex[:12],
        "labels": earlier.get("labels") or vars(labels),
        "can_add_rounds": method.can_add_rounds and constant_rate,
    }
    folder.write("run.json", manifest | described)
    return manifest["run_id"], Labels(**manifest["labels"])


def _trainer(config: Config, method: FederatedMethod, callbacks: list[Callback]) -> Trainer:
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    device = method.task.device
    chosen = config["trainer"] | {
        "accelerator": device.type,
        "devices": [device.index] if device.type == "cuda" else 1,
        "precision": assembly.training_precision(config, method),
    }
    chosen.setdefault("deterministic", "warn" if device.type == "cuda" else None)
    return Trainer(
        **chosen,
        max_epochs=config["rounds"],
        check_val_every_n_epoch=config["eval_every"],
        callbacks=callbacks,
        # On SLURM, Lightning would otherwise requeue with checkpoints of its own.
        plugins=[SafeCheckpointIO(device), LightningEnvironment()],
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def _log_summary(logger: Logger | None, result: dict[str, Any]) -> None:
    if logger:
        rounds, traffic = result["rounds"], result["uplink_bytes"] + result["downlink_bytes"]
        summary = {
            "traffic_mib": traffic / 2**20,
            "seconds_a_round": result["simulated_seconds"] / rounds,
        }
        logger.log_metrics(summary | {"round": rounds, "setup_bytes": result["setup_bytes"]})
