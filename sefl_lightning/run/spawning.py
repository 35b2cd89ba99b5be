"""Several processes on this machine, started by Lightning's launcher while the caller waits."""

import logging
import multiprocessing
import os
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from unittest import mock

import torch
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.strategies import DDPStrategy
from lightning.fabric.strategies.launchers import _MultiProcessingLauncher
from torch import distributed
from torch.multiprocessing.spawn import ProcessException

from sefl_lightning.core.errors import InputError, exit_with_cause
from sefl_lightning.run.processes import STOPPED, Place, exiting_on_sigterm

log = logging.getLogger("sefl_lightning")
SECONDS_TO_STOP = 10


def spawn(work: Callable[[Place], object], size: int, private: Path) -> None:
    """They meet through a file in the folder `private`, and talk on loopback alone."""
    strategy = DDPStrategy(
        parallel_devices=[torch.device("cpu")] * size, cluster_environment=LightningEnvironment()
    )
    logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)
    try:
        with _as_inherited(size), _stopping_children(), exiting_on_sigterm():
            launcher = _MultiProcessingLauncher(strategy, "spawn")
            launcher.launch(_take_part, work, size, private, log.getEffectiveLevel())
    except ProcessException:
        causes = [own.read_text("utf-8") for own in sorted(private.glob("*.cause"))]
        raise InputError(next(filter(None, causes), STOPPED)) from None


@contextmanager
def _as_inherited(size: int) -> Iterator[None]:
    """What a new process takes from this one."""
    variables = {
        "OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // size)),
        "GLOO_SOCKET_IFNAME": os.environ.get("GLOO_SOCKET_IFNAME", socket.if_indextoname(1)),
    }
    method, main = multiprocessing.get_start_method(allow_none=True), sys.modules["__main__"]
    # A joblib worker's start method is unknown to them, and they would run a user's script anew.
    multiprocessing.set_start_method("spawn", force=True)
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        with mock.patch.dict(os.environ, variables):
            yield
    finally:
        multiprocessing.set_start_method(method, force=True)
        sys.modules["__main__"] = main


@contextmanager
def _stopping_children() -> Iterator[None]:
    """The launcher leaves them running if the caller is interrupted."""
    others = set(multiprocessing.active_children())
    try:
        yield
    finally:
        children = set(multiprocessing.active_children()) - others
        for child in children:
            child.terminate()
        for child in children:
            child.join(SECONDS_TO_STOP)
            child.kill()


def _take_part(work: Callable[[Place], object], size: int, private: Path, level: int) -> None:
    threading.Thread(target=_end_with_the_caller, daemon=True).start()
    # A data set's workers start as in a run of one process, where it need not be picklable.
    multiprocessing.set_start_method(None, force=True)
    logging.basicConfig(stream=sys.stdout if level <= logging.INFO else None, format="%(message)s")
    log.setLevel(level)
    rank = int(os.environ["LOCAL_RANK"])
    place = Place(rank, rank, size)
    try:
        with exit_with_cause():
            place.meet(store=distributed.FileStore(str(private / "meeting"), size))
            with place.taken():
                work(place)
        return
    except SystemExit as stop:
        _, _, cause = str(stop.code).partition("Error: ")
        if cause != STOPPED:
            (private / f"{rank}.cause").write_text(cause, "utf-8", "replace")
    except Exception:
        traceback.print_exc()
    finally:
        # Only now, or another process might fail first and be taken for the cause.
        if distributed.is_initialized():
            distributed.destroy_process_group()
    sys.exit(1)


def _end_with_the_caller() -> None:
    if caller := multiprocessing.parent_process():
        caller.join()
        os._exit(1)
