"""Whether something will fit on a disk, asked before the work starts."""

import shutil
from pathlib import Path

from sefl_lightning.errors import require


def require_disk(folder: Path, needed: int, what: str, key: str) -> None:
    free = shutil.disk_usage(folder).free
    require(
        needed <= free,
        f"{what} need {needed / 2**30:.2f} GiB, and {folder} has {free / 2**30:.2f} GiB free. "
        f"Free some space, or set {key} to another disk.",
    )
