"""Augmented GTSRB images that one core prepares in a second, by CPU time, for a CPU and for a GPU.

python benchmarks/feeding.py GTSRB_ROOT [--size 224]
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch
from platformdirs import user_cache_dir
from torch.utils._python_dispatch import TorchDispatchMode

from sefl_lightning.data.augmentation import Augmentation
from sefl_lightning.data.gtsrb import GTSRB
from sefl_lightning.data.warping import warped

BATCH, CPU = 64, torch.device("cpu")


class Counting(TorchDispatchMode):
    kernels = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.kernels += not operation.is_view
        return operation(*arguments, **options or {})


def rate(prepare: Callable[[np.ndarray, np.ndarray], object], requests: list) -> float:
    start = time.process_time()
    for rows, views in requests:
        prepare(rows, views)
    return BATCH * len(requests) / (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--cache-dir", default=user_cache_dir("sefl-lightning"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    images = GTSRB(cache_dir=arguments.cache_dir, root=arguments.root).corpus.images
    rng, size = np.random.default_rng(0), arguments.size
    order = rng.permutation(len(images))[: len(images) // BATCH * BATCH].reshape(-1, BATCH)
    requests = [(rows, Augmentation(10, 0.2).draw(rng, BATCH)) for rows in order]
    images.packed(*requests[0])  # Decodes them, if they are not in the cache.

    pillow = rate(lambda rows, views: images.batch(rows, size, views), requests[:10])
    print(f"For the CPU, with Pillow: {pillow:,.0f} images a second")
    # The copy stands for the one into pinned memory.
    packing = rate(lambda *own: images.packed(*own).pixels.copy(), requests)
    print(f"For a GPU, gathered and copied: {packing:,.0f}")
    # On images of one pixel, the device's operations cost the host only their calls.
    specks = type(images).from_array(np.zeros((2, 1, 1, 3), np.uint8))
    speck = specks.packed(np.arange(2), requests[0][1][:2])
    calls = rate(lambda *_: warped(speck, 1, CPU), requests)
    print(f"With the calls to PyTorch as well: {1 / (1 / packing + 1 / calls):,.0f}")

    with Counting() as counting:
        found = warped(images.packed(*requests[0]), size, CPU).numpy()
    gaps = np.abs(found.astype(int) - images.batch(requests[0][0], size, requests[0][1]))
    print(f"A batch takes {counting.kernels} operations on the device")
    print(f"Its levels are {gaps.mean():.2f} from Pillow's on average, and at most {gaps.max()}")


if __name__ == "__main__":
    main()
