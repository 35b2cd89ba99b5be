"""A process's place among the run's, and the group that they form."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from lightning.pytorch.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
from torch import distributed

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.run.options import Config
from sefl_lightning.training import process_group

# One process may wait through the whole of another's local training.
PATIENCE = timedelta(days=7)
STOPPED = "One of the run's processes stopped: see above. Resume the run."
_met = False


@dataclass
class Place:
    """This process among the run's. The first leads: it alone reads and writes the run's folder."""

    rank: int = 0
    local_rank: int = 0
    size: int = 1
    ordered: bool = False
    working: bool = False

    def meet(self, **where: Any) -> None:
        # Gloo for GPUs too: little crosses, and unlike NCCL it notices a process that has died.
        distributed.init_process_group(
            "gloo", timeout=PATIENCE, world_size=self.size, rank=self.rank, **where
        )

    def give_order(self, order: Config | None) -> None:
        """What the others are to run. With None, they stop."""
        if self.size > 1 and not self.ordered:
            self.ordered, self.working = True, order is not None
            process_group.broadcast(order, 0, torch.device("cpu"))

    def take_order(self) -> Any:
        self.working = True
        return process_group.broadcast(None, 0, torch.device("cpu"))

    @contextmanager
    def taken(self) -> Iterator[None]:
        """For one job, once the processes have met."""
        try:
            with process_group.of(self.size), exiting_on_sigterm():
                try:
                    yield
                finally:
                    if not self.rank:
                        self.give_order(None)
        except RuntimeError as error:
            if "gloo" in str(error):
                raise InputError(STOPPED) from None
            raise


def on_each_machine(trainer: Config) -> int:
    devices = trainer["devices"]
    return devices if isinstance(devices, int) else len(devices)


def count(trainer: Config) -> int:
    return on_each_machine(trainer) * trainer["num_nodes"]


def were_started() -> bool:
    """Whether torchrun or srun started this process as one of several."""
    under_srun = SLURMEnvironment.detect() and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1
    return TorchElasticEnvironment.detect() or under_srun


@contextmanager
def joined(trainer: Config) -> Iterator[Place]:
    """Under torchrun or srun. They can meet only once, so all jobs of a sweep share one group."""
    global _met
    cluster = TorchElasticEnvironment() if TorchElasticEnvironment.detect() else Srun()
    size = count(trainer)
    require(
        cluster.world_size() == size,
        f"{cluster.world_size()} processes were started, and trainer.devices times "
        f"trainer.num_nodes is {size}. Make them agree.",
    )
    require(
        distributed.is_initialized() or not _met,
        "An earlier job broke the link between the processes. Launch the sweep again.",
    )
    place = Place(cluster.global_rank(), cluster.local_rank() % on_each_machine(trainer), size)
    if not _met:
        _met = True
        place.meet(init_method=f"tcp://{cluster.main_address}:{cluster.main_port}")
    try:
        with place.taken():
            yield place
    except BaseException:
        if place.working:  # The others may be waiting for this process, and must be let go.
            distributed.destroy_process_group()
        raise


class Srun(SLURMEnvironment):
    @staticmethod
    def _validate_srun_variables() -> None:
        """Lightning insists on --ntasks-per-node. Here, -n will do."""


def exit_on_sigterm() -> None:
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))


@contextmanager
def exiting_on_sigterm() -> Iterator[None]:
    before = signal.getsignal(signal.SIGTERM)
    exit_on_sigterm()
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, before)
