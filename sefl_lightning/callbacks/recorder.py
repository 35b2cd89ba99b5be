"""rounds.csv, the logger and the progress bar: a row as each round ends."""

import csv
import io
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer
from tqdm import tqdm

from sefl_lightning.callbacks.scoring import METRICS, Scoreboard
from sefl_lightning.core.state import Stateful
from sefl_lightning.federation.orchestrator import Orchestrator
from sefl_lightning.network.ledger import node_name
from sefl_lightning.storage.atomic import atomic_write

Row = dict[str, Any]


class Recorder(Stateful, Callback):
    saved = ("history",)

    def __init__(
        self, path: Path, orchestrator: Orchestrator, scoreboard: Scoreboard, started: float
    ) -> None:
        self._path, self._orchestrator, self._scoreboard = path, orchestrator, scoreboard
        self._started = started
        self.history: list[Row] = []
        self._bar = tqdm(disable=True)

    @property
    def wall_seconds(self) -> float:
        return time.monotonic() - self._started

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.history:
            self._started -= self.history[-1]["wall_seconds"]
        # Rows after the checkpoint are about to be run again.
        with atomic_write(self._path) as file:
            file.write(_lines([list(self._row()), *(list(row.values()) for row in self.history)]))
        self._bar = tqdm(
            desc="Round",
            total=trainer.max_epochs,
            initial=len(self.history),
            unit="round",
            mininterval=0.1 if sys.stderr.isatty() else 10,
        )

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        row = self._row()
        self.history.append(row)
        with self._path.open("ab") as file:
            file.write(_lines([list(row.values())]))
        traffic = row["uplink_bytes"] + row["downlink_bytes"]
        known = {key: value for key, value in row.items() if value is not None}
        for logger in trainer.loggers:
            logger.log_metrics(known | {"traffic_bytes": traffic})
        if row["test_accuracy"] is not None:
            self._bar.set_postfix_str(
                f"accuracy {row['test_accuracy']:.1%}, {traffic / 2**20:,.2f} MiB", refresh=False
            )
        self._bar.update()

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.close()

    def on_exception(self, *_: Any, **__: Any) -> None:
        self._bar.close()

    def _row(self) -> Row:
        orchestrator, scoreboard = self._orchestrator, self._scoreboard
        network, backhaul, scene = orchestrator.network, orchestrator.backhaul, orchestrator.scene
        split = orchestrator.method.task.data.split
        row: Row = {"round": orchestrator.round}
        for name, rows in (("val", split.val), ("test", split.test)):
            scores = scoreboard.metrics(rows) if 0 < scoreboard.round == orchestrator.round else {}
            row |= {f"{name}_{metric}": scores.get(metric) for metric in METRICS}
        vehicle_joules = float(network.hardware.vehicle_joules.sum())
        return row | {
            **{f"{direction}_bytes": size for direction, size in network.ledger.bytes.items()},
            **network.ledger.uplink_fates,
            "simulated_seconds": network.seconds,
            "compute_seconds": network.compute_seconds,
            "communication_seconds": network.seconds - network.compute_seconds,
            "energy_joules": vehicle_joules + network.hardware.infrastructure_joules,
            "vehicle_joules": vehicle_joules,
            "local_steps": orchestrator.local_steps,
            "global_rounds": backhaul.global_rounds,
            **network.events,
            "cloud_fallbacks": int(backhaul.fallbacks),
            "samples_lost_at_stations": float(backhaul.lost_samples),
            "in_range": int(scene.in_range.sum()),
            "selected": len(orchestrator.working),
            "stations_down": " ".join(map(str, np.flatnonzero(~scene.alive))),
            "aggregator": None if backhaul.aggregator is None else node_name(backhaul.aggregator),
            "wall_seconds": round(self.wall_seconds, 3),
        }


def _lines(rows: list[list[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
