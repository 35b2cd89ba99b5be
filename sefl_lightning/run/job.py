"""One run, from its config to its result files."""

import json
import logging
import time
import uuid
import warnings
from collections.abc import Sequence
from typing import Any

import yaml
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger

from sefl_lightning.callbacks.checkpoint import Checkpointer
from sefl_lightning.callbacks.position_log import PositionLog
from sefl_lightning.callbacks.recorder import Recorder
from sefl_lightning.callbacks.scoring import Scoreboard
from sefl_lightning.core.errors import require
from sefl_lightning.core.fingerprint import fingerprint
from sefl_lightning.data.datamodule import ImageDataModule
from sefl_lightning.federation.method import FederatedMethod
from sefl_lightning.models.model_file import SavedModel, save_model
from sefl_lightning.models.weights import weights_digest
from sefl_lightning.run import assembly, processes, results
from sefl_lightning.run.folder import RunFolder
from sefl_lightning.run.footprint import require_room
from sefl_lightning.run.lightning_setup import make_trainer
from sefl_lightning.run.processes import Place
from sefl_lightning.run.settings import Config, identity, in_precision
from sefl_lightning.run.tracking import Labels, tracking
from sefl_lightning.training.devices import keep_freed_memory

log = logging.getLogger(__name__)


def run_job(
    config: Config,
    folder: RunFolder,
    labels: Labels,
    resuming: bool = False,
    callbacks: Sequence[Callback] = (),
) -> dict[str, Any]:
    """Run it, go on from its checkpoint, or find it finished. Returns what result.json holds.

    In a process that only follows another, that is nothing.
    """
    started = time.monotonic()
    keep_freed_memory()
    with processes.joined(config["trainer"]) as place:
        if place.rank:
            follow(place)
            return {}
        data = assembly.build_data(config)
        config = assembly.fit_to_data(config, data)
        settings = identity(config, data.digest)
        with folder.locked():
            folder.require_same_run(settings, config["seed"], resuming)
            result = folder.read("result.json")
            if result and result["rounds"] == config["rounds"]:
                log.info(f"Already finished: {folder.path}")
                return result
            return _train(config, settings, data, folder, labels, started, callbacks, place)


def follow(place: Place) -> None:
    """Run what the leader orders, and write nothing."""
    keep_freed_memory()
    if (order := place.take_order()) is None:
        return
    logging.getLogger("sefl_lightning").setLevel(logging.ERROR)
    config = order["config"]
    data = assembly.build_data(config)
    require(data.digest == order["data"], "The machines hold different data. Copy data.root anew.")
    orchestrator, _ = assembly.assemble(config, data, place.local_rank)
    trainer = make_trainer(config, orchestrator, place, [orchestrator])
    orchestrator.method.inputs.prepare()
    _fit_and_test(trainer, orchestrator.method, order["checkpoint"])


def _fit_and_test(trainer: Trainer, method: FederatedMethod, checkpoint: str | None) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        trainer.fit(method, datamodule=method.task.data, ckpt_path=checkpoint)
        trainer.test(method, datamodule=method.task.data, verbose=False)


def _train(
    config: Config,
    settings: Config,
    data: ImageDataModule,
    folder: RunFolder,
    labels: Labels,
    started: float,
    callbacks: Sequence[Callback],
    place: Place,
) -> dict[str, Any]:
    described: Config = {
        "config": config,
        "config_hash": fingerprint(settings),
        "settings": settings,
    }
    if began := (folder.read("run.json") or {}).get("environment"):
        # On another machine, "auto" must not change a run's precision halfway.
        config = in_precision(config, began)
    orchestrator, owners = assembly.assemble(config, data)
    method, scoreboard, positions = orchestrator.method, Scoreboard(data), PositionLog(orchestrator)
    recorder = Recorder(folder.path / "rounds.csv", orchestrator, scoreboard, started)
    checkpointer = Checkpointer(folder.checkpoint, config["checkpoint_seconds"])
    trainer = make_trainer(
        config,
        orchestrator,
        place,
        [*callbacks, orchestrator, scoreboard, positions, recorder, checkpointer],
    )
    require_room(orchestrator, folder.path)
    described["environment"] = results.environment(config, method.task.device, trainer.precision)
    checkpoint = str(folder.checkpoint.absolute()) if folder.checkpoint.exists() else None
    # On other machines, "auto" must mean what it does here.
    agreed = in_precision(config, described["environment"])
    place.give_order({"config": agreed, "data": data.digest, "checkpoint": checkpoint})
    method.inputs.prepare()
    untrained = weights_digest(method.model)

    run_id, labels = _announce(folder, described, labels, method)
    with tracking(config, labels, folder.path, run_id, fingerprint(settings)) as logger:
        trainer.logger = logger
        _fit_and_test(trainer, method, checkpoint)
        result = results.summarise(config, orchestrator, scoreboard, recorder.history[-1])
        result["trained"] = weights_digest(method.model) != untrained
        _log_summary(logger, result)
    results.write_tables(folder.path, orchestrator, scoreboard, positions, owners)
    model = _saved_model(method, described["environment"])
    save_model(folder.path / "model.safetensors", model, config["encoder"])
    result |= {"wall_seconds": round(recorder.wall_seconds, 3)} | described
    # Last, because it marks the run as finished.
    folder.write("result.json", result)
    return result


def _saved_model(method: FederatedMethod, environment: Config) -> SavedModel:
    classifier, data = method.classifier(), method.task.data
    frozen = not set(classifier.encoder.parameters()) <= set(method.parameters())
    precision: str = environment["inference_precision" if frozen else "precision"]
    precision = {"bf16-mixed": "bf16", "32-true": "fp32"}.get(precision, precision)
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
    if json.loads(json.dumps(config)) != config:  # JSON turns keys that are numbers into text.
        manifest["exact_config"] = yaml.safe_dump(config, sort_keys=False)
    folder.write("run.json", manifest | described)
    return manifest["run_id"], Labels(**manifest["labels"])


def _log_summary(logger: Logger | None, result: dict[str, Any]) -> None:
    if logger:
        rounds, traffic = result["rounds"], result["uplink_bytes"] + result["downlink_bytes"]
        summary = {
            "traffic_mib": traffic / 2**20,
            "seconds_a_round": result["simulated_seconds"] / rounds,
        }
        logger.log_metrics(summary | {"round": rounds, "setup_bytes": result["setup_bytes"]})
