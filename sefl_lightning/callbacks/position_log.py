"""Where the vehicles were, in a sample of rounds, for the report's map."""

import math

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer

from sefl_lightning.core.state import Stateful
from sefl_lightning.federation.orchestrator import Orchestrator

MAX_FRAMES, MAX_VEHICLES = 200, 500
COLUMNS = ("round", "vehicle", "x", "y", "station", "selected")


class PositionLog(Stateful, Callback):
    state_key = "positions"
    saved = ("frames",)

    def __init__(self, orchestrator: Orchestrator) -> None:
        self._orchestrator = orchestrator
        self.frames = [np.empty((0, len(COLUMNS)), np.int32)]

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        orchestrator, scene = self._orchestrator, self._orchestrator.scene
        if scene.round % math.ceil(orchestrator.method.task.rounds / MAX_FRAMES) == 0:
            shown = np.flatnonzero(scene.motion.present[:MAX_VEHICLES])
            position = scene.motion.position[shown].round()
            selected = np.isin(shown, orchestrator.working)
            frame = np.c_[
                np.full(len(shown), scene.round), shown, position, scene.station[shown], selected
            ]
            self.frames.append(frame.astype(np.int32))

    def table(self) -> dict[str, np.ndarray]:
        return dict(zip(COLUMNS, np.vstack(self.frames).T, strict=True))
