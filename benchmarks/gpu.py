"""Checks CUDA against the CPU, and times it beside a plain PyTorch loop. Downloads nothing.

python benchmarks/gpu.py [--device cpu] [--only check|speed]
"""

import argparse
import copy
import logging
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from small_runs import CONFIG_DIR, RUNS
from torch import nn

from sefl_lightning import api
from sefl_lightning.core.errors import exit_with_cause
from sefl_lightning.data.drawn import DrawnSigns
from sefl_lightning.models import resnet, small
from sefl_lightning.run.gpus import choose_device

QUIET = ("+trainer.enable_progress_bar=false",)
# Rounding differs between devices, and a codec may then give a few bytes more or fewer.
TOLERANCE = 0.02
COMPARED = ("test_loss", "uplink_bytes", "downlink_bytes")
ROUNDS, VEHICLES, BATCH, RATE, MOMENTUM = 5, 5, 32, 0.01, 0.9
TIMED = {
    "cnn": (lambda: small.cnn(32, 3), 10, ()),
    "resnet18": (lambda: resnet.resnet("resnet18", 32, False), 2, ("encoder.pretrained=false",)),
}


def rounds_of(folder: Path, device: str, *settings: str):
    settings = (*settings, *QUIET, f"trainer.accelerator={device}", f"cache_dir='{folder}-cache'")
    return api.load_runs(api.train(*settings, folder=folder, config_dir=CONFIG_DIR)).rounds


def check(device: str, scratch: Path) -> bool:
    failed = []
    for name, settings in RUNS.items():
        expected, found = (
            rounds_of(scratch / f"{name}-{turn}", own, *settings).iloc[-1]
            for turn, own in enumerate(("cpu", device))
        )
        gap = np.max([abs(found[key] - expected[key]) / (expected[key] or 1) for key in COMPARED])
        failed += [] if gap <= TOLERANCE else [name]
        print(f"{name}: test loss and bytes are within {gap:.3%} of the CPU's")
    print(f"Beyond {TOLERANCE:.0%}: {', '.join(failed) or 'none'}")
    return not failed


def plain_loop(name: str, device: torch.device, scratch: Path) -> tuple[float, float]:
    """Seconds a round, and accuracy. Its images wait on the device, resized and normalised."""
    torch.manual_seed(0)
    make, epochs, _ = TIMED[name]
    data, encoder = DrawnSigns(cache_dir=str(scratch)), make()
    pixels = data.corpus.images.batch(np.arange(len(data.corpus.labels)), 32)
    inputs = encoder.preprocessing(torch.from_numpy(pixels).to(device))
    labels = torch.from_numpy(data.corpus.labels).to(device)
    head = nn.Linear(encoder.profile.output_shape[0], len(data.corpus.classes))
    model = nn.Sequential(encoder.layers, head).to(device, memory_format=torch.channels_last)
    shuffled = np.random.default_rng(0).permutation(data.split.train)
    holdings, ends = torch.from_numpy(shuffled).to(device).tensor_split(VEHICLES), []
    for _ in range(ROUNDS):
        start = copy.deepcopy(model.state_dict())
        sums = dict.fromkeys(start, 0)
        for rows in holdings:
            model.load_state_dict(start)
            optimizer = torch.optim.SGD(model.parameters(), RATE, MOMENTUM)
            for _ in range(epochs):
                order = rows[torch.randperm(len(rows), device=device)]
                for batch in order.tensor_split(-(-len(rows) // BATCH)):
                    optimizer.zero_grad()
                    nn.functional.cross_entropy(model(inputs[batch]), labels[batch]).backward()
                    optimizer.step()
            sums = {key: sums[key] + len(rows) * own for key, own in model.state_dict().items()}
        model.load_state_dict({key: own / len(shuffled) for key, own in sums.items()})
        head.bias.sum().item()  # Waits for the device.
        ends.append(time.perf_counter())
    with torch.no_grad():
        right = model.eval()(inputs[data.split.test]).argmax(dim=1) == labels[data.split.test]
    return float(np.median(np.diff(ends)[:-1])), right.float().mean().item()


def speed(device: torch.device, scratch: Path) -> None:
    """Both train in fp32. The first round warms up and the last is scored, so neither counts."""
    for name, (_, epochs, own) in TIMED.items():
        rounds = rounds_of(
            *(scratch / name, device.type, "method=fedavg", "data=drawn", "partition=iid"),
            *(f"encoder={name}", "encoder.image_size=32", *own, "channel=ideal", "logger=csv"),
            *(f"rounds={ROUNDS}", f"eval_every={ROUNDS}", f"vehicles={VEHICLES}"),
            *(f"local_epochs={epochs}", f"batch_size={BATCH}", "trainer.precision=32-true"),
            *(f"optimizer.lr={RATE}", f"optimizer.momentum={MOMENTUM}"),
            "+trainer.deterministic=false",
        )
        ours = float(np.median(np.diff(rounds["wall_seconds"])[:-1]))
        plain, accuracy = plain_loop(name, device, scratch)
        print(
            f"{name}: {ours:.3f} s a round to {rounds['test_accuracy'].iloc[-1]:.1%}, and the "
            f"plain loop {plain:.3f} s to {accuracy:.1%}: {plain / ours:.2f}x"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--only", choices=("check", "speed"))
    arguments = parser.parse_args()
    logging.getLogger("sefl_lightning").setLevel(logging.ERROR)
    with exit_with_cause(), tempfile.TemporaryDirectory() as scratch:
        device = choose_device({"accelerator": arguments.device, "devices": 1})
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"
        print(f"On {name}, with PyTorch {torch.__version__}")
        agrees = arguments.only == "speed" or check(device.type, Path(scratch))
        if arguments.only != "check":
            speed(device, Path(scratch))
    sys.exit(not agrees)


if __name__ == "__main__":
    main()
