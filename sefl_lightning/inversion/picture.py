"""Rows of images, one above the other."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from sefl_lightning.storage.atomic import atomic_write

SHOWN, CONTRAST, GAP = 12, 0.2, 2


def draw_rows(rows: dict[str, Tensor], side: int, out: Path) -> None:
    """Each row's images are flat and centred, and are shown at one contrast."""
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for axes, (name, images) in zip(figure.subplots(len(rows)), rows.items(), strict=True):
        flat = images[:SHOWN].numpy()
        levels = 0.5 + CONTRAST * flat / flat.std(axis=1, keepdims=True).clip(1e-9)
        tiles = levels.clip(0, 1).reshape(len(flat), side, side, -1)
        spaced = np.pad(tiles, ((0, 0), (0, 0), (0, GAP), (0, 0)), constant_values=1)
        axes.imshow(np.hstack(list(spaced)), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set_title(name, loc="left", fontsize=9)
        axes.set_axis_off()
    with atomic_write(out) as file:
        figure.savefig(file, format="png", dpi=130)
