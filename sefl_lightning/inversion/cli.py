"""sefl-invert: rebuild images from what a run's vehicles uploaded, beside the originals."""

import argparse
from pathlib import Path
from typing import Any

from sefl_lightning.atomic import atomic_write
from sefl_lightning.errors import exit_with_cause, require
from sefl_lightning.startup import quick_imports

SHOWN = 12


def main() -> None:
    parser = argparse.ArgumentParser("sefl-invert", description=__doc__)
    parser.add_argument("run", type=Path, metavar="RUN_DIR")
    parser.add_argument(
        "overrides", nargs="*", metavar="KEY=VALUE", help="such as a moved data.root"
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="by default, RUN_DIR/inversion.png"
    )
    parser.add_argument("--config-dir", "-cd", type=Path)
    arguments = parser.parse_intermixed_args()
    with exit_with_cause():
        require(
            (arguments.run / "run.json").is_file(),
            f"{arguments.run} holds no run. Name the folder of a finished one.",
        )
        out = arguments.out or arguments.run / "inversion.png"
        require(out.suffix == ".png", f"--out {out} must end in .png.")
        invert(arguments.run, arguments.overrides, arguments.config_dir, out)


def invert(folder: Path, overrides: list[str], config_dir: Path | None, out: Path) -> None:
    with quick_imports():
        from sefl_lightning.inversion import attack
        from sefl_lightning.inversion.exposed import SIDE, ExposedRun

    run = ExposedRun(folder, overrides, config_dir)
    known, seen, originals = run.known, run.seen, run.images(run.seen)
    guessed, rebuilt = attack.rebuild(
        *(run.features(known), run.images(known), run.labels(known)),
        *(run.features(seen), run.labels(seen)),
    )
    rows = {"Original": originals, "From the upload": rebuilt, "From the label alone": guessed}
    print(
        f"{run.method_name}: {len(seen):,} uploads, and a decoder fitted on {len(known):,} images"
    )
    for name in list(rows)[1:]:
        leak = attack.measure(rows[name], originals)
        print(f"  {name}: correlation {leak.correlation:.2f}, {leak.identified:.1%} identified")
    _draw(
        {
            name: images[:SHOWN].view(-1, SIDE, SIDE, images.shape[1] // SIDE**2)
            for name, images in rows.items()
        },
        out,
    )
    print(f"Wrote {out}")


def _draw(rows: dict[str, Any], out: Path) -> None:
    import numpy as np
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    for axes, (name, images) in zip(figure.subplots(len(rows)), rows.items(), strict=True):
        shown = (
            0.5 + 0.2 * images / images.std(dim=(1, 2, 3), keepdim=True).clamp(min=1e-9)
        ).clamp(0, 1)
        framed = np.pad(shown.numpy(), ((0, 0), (0, 0), (0, 2), (0, 0)), constant_values=1)
        axes.imshow(np.hstack(list(framed)), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set_title(name, loc="left", fontsize=9)
        axes.set_axis_off()
    with atomic_write(out) as file:
        figure.savefig(file, format="png", dpi=130)
