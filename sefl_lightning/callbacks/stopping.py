"""Ends a run before its last round, and remembers that it has ended."""

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping, Timer

from sefl_lightning.callbacks.scoring import Scoreboard
from sefl_lightning.core.state import Stateful
from sefl_lightning.federation.orchestrator import Orchestrator


class Stopping(Stateful, Checkpoint):
    """As a Checkpoint, it gets the end of a round after every callback that might stop the run."""

    state_key = "stopping"
    saved = ("reason",)

    def __init__(
        self,
        orchestrator: Orchestrator,
        scoreboard: Scoreboard,
        stop_seconds: float | None,
        stop_at: float | None,
    ) -> None:
        self._orchestrator, self._scoreboard = orchestrator, scoreboard
        self._seconds, self._target = stop_seconds, stop_at
        self.reason: str | None = None

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop = self.reason is not None

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        round = self._orchestrator.round
        if round == trainer.max_epochs or trainer.current_epoch + 1 < (trainer.min_epochs or 0):
            return
        self.reason = self._reason(trainer)
        if self.reason:
            trainer.should_stop = True
            self._orchestrator.charge_the_rest()
            self._scoreboard.score(round)

    def _reason(self, trainer: Trainer) -> str | None:
        board = self._scoreboard
        if self._seconds is not None and self._orchestrator.network.seconds >= self._seconds:
            return "stop_seconds"
        value = board.scores["val"].get(board.headline)
        fresh = board.round == self._orchestrator.round
        if self._target is not None and value is not None and fresh:
            gap = value - self._target if board.higher_is_better else self._target - value
            if gap >= 0:
                return "stop_at"
        if not trainer.should_stop:
            return None
        timers = (own for own in trainer.callbacks if isinstance(own, Timer))  # type: ignore[attr-defined]
        if any((own.time_remaining() or 0) < 0 for own in timers):
            return "trainer.max_time"
        early = (own for own in trainer.early_stopping_callbacks if isinstance(own, EarlyStopping))
        return "EarlyStopping" if any(own.stopped_epoch for own in early) else "trainer.should_stop"
