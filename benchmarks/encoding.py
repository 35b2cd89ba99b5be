"""The default encoding path beside eager fp32 torchvision: images a second, and accuracy.

python benchmarks/encoding.py GTSRB_ROOT [--encoder resnet18] [--keep-every 6]
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable

import numpy as np
import torch
import torchvision
from safetensors.torch import load_file
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from sefl_lightning.data.gtsrb import GTSRB
from sefl_lightning.models.hardware import keep_freed_memory
from sefl_lightning.models.inference import FrozenEncoder
from sefl_lightning.models.resnet import (
    IMAGENET_DEVIATION,
    IMAGENET_MEAN,
    published_weights,
    resnet,
)

SIZE, IMAGES_A_TURN = 224, 512
Encode = Callable[[np.ndarray], np.ndarray]


def eager(name: str, device: torch.device) -> Encode:
    network = torchvision.models.get_model(name)
    network.load_state_dict(load_file(published_weights(name)))
    network.fc = torch.nn.Identity()
    network.eval().to(device)
    normalise = torchvision.transforms.Normalize(IMAGENET_MEAN, IMAGENET_DEVIATION)

    @torch.inference_mode()
    def encode(pixels: np.ndarray) -> np.ndarray:
        images = torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2).contiguous()
        return network(normalise(images / 255)).cpu().numpy()

    return encode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root")
    parser.add_argument("--encoder", default="resnet18")
    parser.add_argument("--keep-every", type=int, default=6)
    arguments = parser.parse_args()
    keep_freed_memory()  # Both paths gain from it.
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    ours = FrozenEncoder(resnet(arguments.encoder, SIZE, pretrained=True), device)
    paths = {"eager fp32": eager(arguments.encoder, device), f"default ({ours.precision})": ours}
    features: dict[str, list[np.ndarray]] = {name: [] for name in paths}
    rates: dict[str, list[float]] = {name: [] for name in paths}

    with tempfile.TemporaryDirectory() as cache:
        corpus = GTSRB(arguments.keep_every, cache_dir=cache, root=arguments.root).corpus
        rows = np.arange(len(corpus.labels))
        # The paths take turns, so that both meet the same load.
        for turn in np.split(rows, range(IMAGES_A_TURN, len(rows), IMAGES_A_TURN)):
            batches = np.split(
                corpus.images.batch(turn, SIZE), range(ours.batch_size, len(turn), ours.batch_size)
            )
            for name, encode in paths.items():
                start = time.perf_counter()
                features[name].extend(encode(batch) for batch in batches)
                rates[name].append(len(turn) / (time.perf_counter() - start))

    print(f"{arguments.encoder}, {len(rows):,} images, {device}, {torch.get_num_threads()} threads")
    test = corpus.official_test
    for name in paths:
        x = np.vstack(features[name])
        head = make_pipeline(Normalizer(), StandardScaler(), LogisticRegression(max_iter=1000))
        accuracy = head.fit(x[~test], corpus.labels[~test]).score(x[test], corpus.labels[test])
        print(f"{name:<16}{statistics.median(rates[name]):7.1f} images/s, accuracy {accuracy:.2%}")
    ratios = np.divide(*reversed(rates.values()))
    print(
        f"speed-up {np.median(ratios):.2f}x (turns from {ratios.min():.2f} to {ratios.max():.2f})"
    )


if __name__ == "__main__":
    main()
