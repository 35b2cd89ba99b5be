"""Which device a run gets, and why a GPU that is there cannot be used."""

import logging
import os
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from torch import cuda

from sefl_lightning.core.errors import first_line, require
from sefl_lightning.run import processes
from sefl_lightning.run.options import Config

log = logging.getLogger(__name__)
CPU = torch.device("cpu")
OTHER_BUILD = "a build of torch and torchvision for {}, as pytorch.org describes"
FREE_ONE = "Free it, or name another, as in trainer.devices=[1]."


def choose_device(trainer: Config, local_rank: int = 0) -> torch.device:
    accelerator, devices = trainer["accelerator"], trainer["devices"]
    if accelerator == "cpu":
        return CPU
    numbers = range(devices) if isinstance(devices, int) else devices
    device = torch.device("cuda", numbers[local_rank])
    with warnings.catch_warnings(action="ignore"):  # PyTorch's own name no cure.
        available = cuda.is_available()
        fault = None if available else _why_unavailable()
        if accelerator == "auto" and not available and not fault:
            return CPU
        require(
            fault or max(numbers) < cuda.device_count(),
            f"There is no CUDA device {max(numbers)}. Use trainer.accelerator=cpu.",
        )
        fault = fault or _why_failing(device)
    if not fault:
        cuda.set_device(device)
        return device
    require(accelerator == "auto", f"{fault} Or use trainer.accelerator=cpu.")
    log.warning(f"{fault} Running on the CPU. trainer.accelerator=cpu hides this warning.")
    return CPU


def _why_unavailable() -> str | None:
    """None if there is no GPU, or if the user has hidden them all."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        listed = subprocess.run(query, capture_output=True, text=True, check=True, timeout=20)
        name, driver = listed.stdout.splitlines()[0].rsplit(", ", 1)
    except (OSError, subprocess.SubprocessError, IndexError, ValueError):
        return None
    if torch.version.cuda is None:
        return (
            f"The {name} cannot be used: this PyTorch is built without CUDA. "
            f"Install {OTHER_BUILD.format('CUDA')}."
        )
    return (
        f"The {name} cannot be used: PyTorch's CUDA {torch.version.cuda} does not start with "
        f"driver {driver}. Update the driver, or install {OTHER_BUILD.format('an older CUDA')}."
    )


def _why_failing(device: torch.device) -> str | None:
    """PyTorch lists a card as available even if it has no kernels for it."""
    try:
        torch.ones(1, device=device).item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            return f"GPU {device.index} cannot be used ({first_line(error)}). {FREE_ONE}"
        return (
            f"The {cuda.get_device_name(device)} cannot be used: this PyTorch, for CUDA "
            f"{torch.version.cuda}, has no kernels for it. "
            f"Install {OTHER_BUILD.format('a CUDA that supports the card')}."
        )
    return None


@contextmanager
def with_least_used_gpus(config: Config, sweep: Path) -> Iterator[Config]:
    """For a sweep's job. It holds a lock for its GPUs, which tells the others to look elsewhere."""
    trainer = config["trainer"]
    each = trainer["devices"]
    free_to_choose = isinstance(each, int) and trainer["accelerator"] != "cpu"
    groups = cuda.device_count() // each if free_to_choose and not processes.were_started() else 0
    if groups < 2:
        yield config
        return
    for seat in count():
        try:
            held = FileLock(sweep / ".gpus" / f"{seat}.lock").acquire(blocking=False)
        except Timeout:
            continue
        with held:
            first = seat % groups * each
            yield config | {"trainer": trainer | {"devices": list(range(first, first + each))}}
        return
