"""Whether something will fit on a disk or in memory, asked before the work starts."""

import shutil
from pathlib import Path

import psutil
import torch

from sefl_lightning.core.errors import require


def require_disk(folder: Path, needed: int, what: str, key: str) -> None:
    free = shutil.disk_usage(folder).free
    require(
        needed <= free,
        f"{what} need {needed / 2**30:.2f} GiB, and {folder} has {free / 2**30:.2f} GiB free. "
        f"Free some space, or set {key} to another disk.",
    )


def require_memory(device: torch.device, needed: int, what: str, cure: str) -> None:
    if device.type == "cuda":
        have = torch.cuda.get_device_properties(device).total_memory
    else:
        have = psutil.virtual_memory().total
    require(
        needed <= have,
        f"{what} needs at least {needed / 2**30:,.1f} GiB of memory, and the {device.type} has "
        f"{have / 2**30:,.1f} GiB. {cure}",
    )
