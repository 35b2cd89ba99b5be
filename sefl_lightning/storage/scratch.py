"""Maps that one run reads many times, and that may not fit in memory."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sefl_lightning.storage.mapped import MappedFile
from sefl_lightning.storage.room import require_disk


class ScratchMaps:
    """fp16, on disk in the order of writing: scattered writes would dirty each page many times."""

    def __init__(self, folder: Path, count: int, shape: tuple[int, ...]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        size = 2 * count * math.prod(shape)
        require_disk(folder, size, "The run's maps", "cache_dir")
        self._file = MappedFile.temporary(folder, size)
        table = self._file.content.view(np.float16).reshape(count, *shape[1:], shape[0])
        self._table, self._places, self._used = torch.from_numpy(table), np.full(count, -1), 0

    def holds(self, rows: np.ndarray) -> np.ndarray:
        return self._places[rows] >= 0

    def __setitem__(self, rows: np.ndarray, maps: Tensor) -> None:
        new = np.unique(rows[~self.holds(rows)])
        self._places[new], self._used = self._used + np.arange(len(new)), self._used + len(new)
        self._table[self._touch(rows)] = maps.movedim(1, 3).to("cpu", torch.float16)

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        """float32, channels last."""
        return self._table.index_select(0, self._touch(rows)).float().movedim(3, 1)

    def _touch(self, rows: np.ndarray) -> Tensor:
        self._file.note_use(len(rows), len(rows) * self._table[0].nbytes)
        return torch.from_numpy(self._places[rows])
