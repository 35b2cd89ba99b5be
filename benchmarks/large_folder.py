"""Peak memory and time of SeFL on a large folder of small drawn images.

python benchmarks/large_folder.py WORK_DIR [--images 500000] [KEY=VALUE ...]
"""

import argparse
import time
from pathlib import Path

from command import TRAIN, timed
from made_inputs import image_folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--images", type=int, default=500_000)
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_intermixed_args()
    work, images = arguments.work, image_folder(arguments.work, arguments.images)
    settings = ("method=sefl", "encoder=shallow", "data=folder", f"data.root={images}")
    folders = (f"cache_dir={work}/cache", f"hydra.run.dir={work}/run-{time.time_ns()}")
    seconds, peak = timed(*TRAIN, *settings, *folders, *arguments.overrides)
    print(f"{arguments.images:,} images: {peak:.2f} GiB at the peak, {seconds:.0f} s")


if __name__ == "__main__":
    main()
