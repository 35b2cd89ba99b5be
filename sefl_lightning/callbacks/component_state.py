"""Puts in each checkpoint whatever the user's components hold, so that a resume is exact."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from sefl_lightning.core.errors import InputError
from sefl_lightning.core.global_randomness import global_state, set_global_state
from sefl_lightning.storage.snapshot import Snapshots, Unsaved


class ComponentState(Callback):
    state_key = "components"

    def __init__(self, components: dict[str, Any]) -> None:
        """Make it before any of them is used."""
        self._components = components = {
            group: own for group, own in components.items() if own is not None
        }
        self._snapshots = Snapshots(list(components.values()))
        self._generators: list[Any] | None = None

    def state_dict(self) -> dict[str, Any]:
        states = {group: self._snapshots.take(own) for group, own in self._components.items()}
        return {"components": states, "generators": global_state()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for group, state in state_dict["components"].items():
            try:
                self._snapshots.restore(state)
            except Unsaved as error:
                raise InputError(
                    f"This run cannot be resumed: its {group} holds a {error}, which a checkpoint "
                    "cannot. Keep that state in tensors or plain data, or give the class "
                    "state_dict and load_state_dict, and start the run anew."
                ) from None
        self._generators = state_dict["generators"]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._generators:
            set_global_state(self._generators)
