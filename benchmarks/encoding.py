"""Our encoding paths beside eager fp32 torchvision: images a second, and SeFL's accuracy.

python benchmarks/encoding.py GTSRB_ROOT [--encoder resnet18] [--only speed|accuracy]
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
import torch
import torchvision
from safetensors.torch import load_file

from sefl_lightning import api
from sefl_lightning.core.batching import in_batches
from sefl_lightning.data.gtsrb import GTSRB
from sefl_lightning.models import resnet
from sefl_lightning.training.devices import images_a_batch, keep_freed_memory
from sefl_lightning.training.inference import FrozenEncoder

SIZE, IMAGES_A_TURN, TURNS, SEEDS = 224, 128, 5, (0, 1, 2)
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
EAGER, EAGER_TUNED = "eager fp32", "eager fp32 with our allocator settings"
OURS = {"default": "auto"} | ({"int8": "int8"} if torch.cpu._is_vnni_supported() else {})


@cache
def encoder_for(path: str, name: str, pretrained: bool) -> Callable[[np.ndarray], np.ndarray]:
    if path != EAGER:
        keep_freed_memory()
    if path in OURS:
        return FrozenEncoder(resnet.resnet(name, SIZE, pretrained), DEVICE, OURS[path])
    network = torchvision.models.get_model(name)
    if pretrained:
        network.load_state_dict(load_file(resnet.published_weights(name)))
    network.fc = torch.nn.Identity()
    network.eval().to(DEVICE)
    normalise = torchvision.transforms.Normalize(resnet.IMAGENET_MEAN, resnet.IMAGENET_DEVIATION)

    @torch.inference_mode()
    def encode(pixels: np.ndarray) -> np.ndarray:
        images = torch.from_numpy(pixels).to(DEVICE).permute(0, 3, 1, 2).contiguous()
        return network(normalise(images / 255)).cpu().numpy()

    return encode


def take_turn(path: str, name: str, pretrained: bool, pixels: np.ndarray) -> float:
    encode, size = encoder_for(path, name, pretrained), images_a_batch(SIZE, DEVICE)
    start = time.perf_counter()
    for batch in in_batches(pixels, size):
        encode(batch)
    return len(pixels) / (time.perf_counter() - start)


def compare_speed(root: str, name: str, scratch: str, pretrained: bool) -> None:
    """Paths take turns, each in its own process: allocator settings hold for a whole one."""
    images = GTSRB(keep_every=30, cache_dir=scratch, root=root).corpus.images
    spawn = multiprocessing.get_context("spawn")
    workers = {path: ProcessPoolExecutor(1, spawn) for path in (EAGER, EAGER_TUNED, *OURS)}
    rates: dict[str, list[float]] = {path: [] for path in workers}
    for turn in range(TURNS + 1):
        pixels = images.batch(np.random.default_rng(turn).choice(len(images), IMAGES_A_TURN), SIZE)
        for path, worker in workers.items():
            rate = worker.submit(take_turn, path, name, pretrained, pixels).result()
            rates[path] += [rate] if turn else []  # The first turn warms up.
    print(f"{name} on {DEVICE}, {torch.get_num_threads()} threads")
    for path, worker in workers.items():
        worker.shutdown()
        ratios = np.divide(rates[path], rates[EAGER])
        spread = f"{np.median(ratios):.2f}x ({ratios.min():.2f} to {ratios.max():.2f})"
        print(f"{path}: {np.median(rates[path]):.1f} images/s, {spread} eager fp32")


def compare_accuracy(root: str, name: str, scratch: str) -> None:
    """Our fp32 features are eager torchvision's within 1e-5, which the tests hold them to."""
    for precision in (*OURS.values(), "fp32"):
        settings = (f"encoder={name}", f"data.root={root}", f"inference_precision={precision}")
        for seed in SEEDS:
            api.train(
                *settings, f"seed={seed}", "logger=csv", folder=f"{scratch}/{precision}/{seed}"
            )
        accuracy = api.load_runs(f"{scratch}/{precision}").runs["accuracy"]
        seeds = ", ".join(f"{value:.2%}" for value in accuracy)
        print(f"inference_precision={precision}: SeFL scores {accuracy.mean():.2%} ({seeds})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root")
    parser.add_argument("--encoder", default="resnet18")
    parser.add_argument("--only", choices=("speed", "accuracy"))
    parser.add_argument("--random-weights", action="store_true", help="for speed alone")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.only != "accuracy":
            compare_speed(arguments.root, arguments.encoder, scratch, not arguments.random_weights)
        if arguments.only != "speed" and not arguments.random_weights:
            compare_accuracy(arguments.root, arguments.encoder, scratch)


if __name__ == "__main__":
    main()
