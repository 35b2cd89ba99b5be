"""Maps that one run reads many times, and that may not fit in memory."""

import math
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sefl_lightning.room import require_disk


class ScratchMaps:
    """fp16, in a file without a name, which goes when the process does."""

    def __init__(self, folder: Path, count: int, shape: tuple[int, ...]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        require_disk(folder, 2 * count * math.prod(shape), "The run's maps", "cache_dir")
        with tempfile.TemporaryFile(dir=folder) as file:
            table = np.memmap(file, np.float16, "w+", shape=(count, *shape[1:], shape[0]))
        self._table = torch.from_numpy(table)

    def __setitem__(self, rows: np.ndarray, maps: Tensor) -> None:
        self._table[rows] = maps.movedim(1, 3).to("cpu", torch.float16)

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        """float32, channels last."""
        return self._table.index_select(0, torch.from_numpy(rows)).float().movedim(3, 1)
