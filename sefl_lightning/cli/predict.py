"""sefl-predict: the class of each image, as CSV on standard output."""

import argparse
import csv
import io
import sys
from collections.abc import Iterator
from pathlib import Path

from sefl_lightning.core.errors import exit_with_cause, require
from sefl_lightning.core.startup import quick_imports
from sefl_lightning.storage.tables import inert


def main() -> None:
    parser = argparse.ArgumentParser("sefl-predict", description=__doc__)
    parser.add_argument("run", type=Path, metavar="RUN_DIR")
    parser.add_argument(
        "images", type=Path, nargs="+", metavar="IMAGE", help="a file, or a folder of them"
    )
    arguments = parser.parse_args()
    with exit_with_cause():
        # All or nothing, so that a script never takes half a table for the whole.
        rows = list(predict(arguments.run, arguments.images))
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(["path", "label", "confidence"])
        writer.writerows(
            (inert(path), inert(label), f"{confidence:.6f}") for path, label, confidence in rows
        )


def predict(run: Path, paths: list[Path]) -> Iterator[tuple[str, str, float]]:
    for path in paths:
        require(path.exists(), f"{path} does not exist. Name an image, or a folder of them.")
    # Here, so that --help and a wrong path need not wait for torch.
    with quick_imports():
        import numpy as np
        import torch
        from torch import nn

        from sefl_lightning.data.decoding import decode, images_at
        from sefl_lightning.data.images import resized
        from sefl_lightning.models.encoder import Encoder
        from sefl_lightning.models.model_file import load_model
        from sefl_lightning.training.devices import keep_freed_memory
        from sefl_lightning.training.inference import FrozenEncoder

    keep_freed_memory()
    model, files = load_model(run), [file for path in paths for file in images_at(path)]
    device = torch.device(
        "cuda" if torch.cuda.is_available() and model.precision != "int8" else "cpu"
    )
    classifier = model.classifier
    # In the run's own precision where that is fast, so that its predictions are the run's.
    precision = "auto" if model.precision == "bf16" else model.precision
    encode = FrozenEncoder(
        Encoder(nn.Sequential(classifier.encoder), classifier.preprocessing), device, precision
    )
    channels, size, _ = classifier.preprocessing.shape
    batch_size = encode.batch_size
    for start in range(0, len(files), batch_size):
        batch = files[start : start + batch_size]
        images = (
            decode(file, model.shrink_to).convert("RGB" if channels == 3 else "L") for file in batch
        )
        features = encode.outputs(np.stack([resized(image, size) for image in images])).cpu()
        with torch.inference_mode():
            confidences, labels = classifier.head(features).softmax(dim=1).max(dim=1)
        for file, label, confidence in zip(
            batch, labels.tolist(), confidences.tolist(), strict=True
        ):
            yield file.name, model.classes[label], confidence
