"""Checkpoints that are written whole or not at all, and hold nothing that can run code."""

import io
import pickle
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.io import CheckpointIO

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.federation.backhaul import ModelVersion
from sefl_lightning.federation.messages import Message
from sefl_lightning.federation.uplink import Flight
from sefl_lightning.storage.atomic import atomic_write

FORMAT_VERSION = 1
RECORDS: dict[str, Callable[..., Any]] = {
    "Message": Message,
    "Flight": Flight,
    "ModelVersion": ModelVersion,
}


class SafeCheckpointIO(CheckpointIO):
    def __init__(self, device: torch.device) -> None:
        self._device = device

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        # Through memory, because torch.save hides a full disk behind an error of its own.
        content = io.BytesIO()
        callbacks = _pack(checkpoint["callbacks"])
        torch.save(checkpoint | {"callbacks": callbacks, "format_version": FORMAT_VERSION}, content)
        with atomic_write(Path(path)) as file:
            file.write(content.getbuffer())

    def load_checkpoint(
        self, path: Any, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        try:
            # torch.load does not look at the archive's checksums.
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():
                    raise zipfile.BadZipFile
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError):
            raise InputError(
                f"{path} is corrupt. Delete it, and the run starts again from round 1."
            ) from None
        require(
            checkpoint.get("format_version") == FORMAT_VERSION,
            f"{path} is not from this release of sefl-lightning. Upgrade it.",
        )
        return checkpoint | {"callbacks": _unpack(checkpoint["callbacks"], self._device)}

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class Checkpointer(Callback):
    """Saves between rounds, now and then and after the last. It must follow those with state."""

    def __init__(self, path: Path, seconds: float) -> None:
        self._path, self._seconds = path, seconds
        self._saved_at = time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        last = trainer.current_epoch + 1 == trainer.max_epochs
        if last or time.monotonic() - self._saved_at >= self._seconds:
            trainer.save_checkpoint(self._path, weights_only=False)
            self._saved_at = time.monotonic()


def _pack(state: Any) -> Any:
    """To what PyTorch's safe loader accepts."""
    if isinstance(state, np.ndarray):
        return {"__type__": "array", "value": torch.from_numpy(state.copy())}
    if isinstance(state, np.generic):
        return state.item()
    if type(state) in RECORDS.values():
        return {"__type__": type(state).__name__, "value": _pack(vars(state))}
    if isinstance(state, dict):
        return {_pack(key): _pack(value) for key, value in state.items()}
    return [_pack(value) for value in state] if isinstance(state, list) else state


def _unpack(state: Any, device: torch.device) -> Any:
    if isinstance(state, torch.Tensor):
        return state.to(device)
    if isinstance(state, list):
        return [_unpack(value, device) for value in state]
    if not isinstance(state, dict):
        return state
    if "__type__" not in state:
        return {key: _unpack(value, device) for key, value in state.items()}
    if state["__type__"] == "array":
        return state["value"].numpy()
    return RECORDS[state["__type__"]](**_unpack(state["value"], device))
