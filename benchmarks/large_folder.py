"""Peak memory and time of SeFL on a large folder of small drawn images.

python benchmarks/large_folder.py WORK_DIR [--images 500000] [KEY=VALUE ...]
"""

import argparse
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from sefl_lightning.data.drawn import SIDE, DrawnSigns


def write_images(root: Path, count: int) -> None:
    """The drawn signs over and over, each time with new noise."""
    corpus = DrawnSigns(str(root)).corpus
    signs = corpus.images.batch(np.arange(len(corpus.labels)), SIDE)
    rng = np.random.default_rng(0)
    for name in corpus.classes:
        (root / name).mkdir(parents=True)
    for number in range(count):
        row = number % len(signs)
        pixels = signs[row] ^ rng.integers(16, size=signs[row].shape, dtype=np.uint8)
        Image.fromarray(pixels).save(root / corpus.classes[corpus.labels[row]] / f"{number}.jpg")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--images", type=int, default=500_000)
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_intermixed_args()
    images = arguments.work / f"images-{arguments.images}"
    if not images.exists():
        write_images(images, arguments.images)
    settings = [
        "method=sefl",
        "encoder=shallow",
        "data=folder",
        f"data.root={images}",
        "logger=csv",
    ]
    folders = [
        f"cache_dir={arguments.work}/cache",
        f"hydra.run.dir={arguments.work}/run-{time.time_ns()}",
    ]
    start = time.perf_counter()
    script = Path(__file__).parents[1] / "train.py"
    subprocess.run([sys.executable, script, *settings, *folders, *arguments.overrides], check=True)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20  # Linux gives KiB.
    print(f"{arguments.images:,} images: {peak:.2f} GiB at the peak, {seconds:.0f} s")


if __name__ == "__main__":
    main()
