"""One run in several processes: starting them, or finding them started, and joining them."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
from torch import distributed

from sefl_lightning.core.errors import InputError, require
from sefl_lightning.run.options import Config
from sefl_lightning.training import process_group

# One process may wait through the whole of another's local training.
PATIENCE = timedelta(days=7)
_met = False


@dataclass
class Place:
    """This process among the run's. The first leads: it alone reads and writes the run's folder."""

    rank: int = 0
    local_rank: int = 0
    size: int = 1
    meeting: str = ""
    ordered: bool = False
    working: bool = False

    def give_order(self, order: Config | None) -> None:
        """What the others are to run. With None, they stop."""
        if self.size > 1 and not self.ordered:
            self.ordered, self.working = True, order is not None
            process_group.broadcast(order, 0, torch.device("cpu"))

    def take_order(self) -> Any:
        self.working = True
        return process_group.broadcast(None, 0, torch.device("cpu"))


def on_each_machine(trainer: Config) -> int:
    devices = trainer["devices"]
    return devices if isinstance(devices, int) else len(devices)


@contextmanager
def joined(trainer: Config) -> Iterator[Place]:
    size = on_each_machine(trainer) * trainer["num_nodes"]
    with ExitStack() as stack:
        place = Place()
        if size > 1:
            if given := _given_place(size):
                place = stack.enter_context(_in_lasting_group(given))
            else:
                place = stack.enter_context(_with_followers(trainer))
                stack.enter_context(in_group(place))
        try:
            yield place
        finally:
            if not place.rank:
                place.give_order(None)


@contextmanager
def in_group(place: Place) -> Iterator[None]:
    _meet(place)
    try:
        with process_group.of(place.size):
            yield
    finally:
        distributed.destroy_process_group()


@contextmanager
def _in_lasting_group(place: Place) -> Iterator[Place]:
    """A launcher's meeting point serves only once, so all jobs of a sweep share one group."""
    global _met
    require(
        distributed.is_initialized() or not _met,
        "An earlier job broke the link between the processes. Launch the sweep again.",
    )
    if not _met:
        _met = True
        _meet(place)
    try:
        with process_group.of(place.size):
            yield place
    except BaseException:
        if place.working:  # The others may be waiting for this process, and must be let go.
            distributed.destroy_process_group()
        raise


def _meet(place: Place) -> None:
    # Gloo for GPUs too: little crosses, and unlike NCCL it notices a process that has died.
    distributed.init_process_group("gloo", place.meeting, PATIENCE, place.size, place.rank)


def _given_place(size: int) -> Place | None:
    """If torchrun or srun started this process as one of several."""
    if TorchElasticEnvironment.detect():
        cluster: Any = TorchElasticEnvironment()
    elif SLURMEnvironment.detect() and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        cluster = SLURMEnvironment(auto_requeue=False)
    else:
        return None
    require(
        cluster.world_size() == size,
        f"{cluster.world_size()} processes were started, and trainer.devices times "
        f"trainer.num_nodes is {size}. Make them agree.",
    )
    meeting = f"tcp://{cluster.main_address}:{cluster.main_port}"
    return Place(cluster.global_rank(), cluster.local_rank(), size, meeting)


@contextmanager
def _with_followers(trainer: Config) -> Iterator[Place]:
    """They meet through a private file, and talk on loopback alone."""
    require(
        trainer["num_nodes"] == 1,
        "trainer.num_nodes needs the run to be started on each machine. Use torchrun or srun.",
    )
    size, threads = on_each_machine(trainer), torch.get_num_threads()
    each = max(1, threads // size)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    environment = os.environ | {
        "OMP_NUM_THREADS": str(each),
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *sys.path]),
    }
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        place = Place(size=size, meeting=Path(folder, "meeting").as_uri())
        followers = []
        for rank in range(1, size):
            own = json.dumps(asdict(replace(place, rank=rank, local_rank=rank)))
            command = [sys.executable, "-P", "-m", "sefl_lightning.run.follower", own]
            follower = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                start_new_session=True,
            )
            followers.append(stack.enter_context(follower))
            stack.callback(follower.kill)
        stack.callback(torch.set_num_threads, threads)
        torch.set_num_threads(each)
        stopped = InputError("One of the run's processes stopped: see above. Resume the run.")
        if not all(follower.stdout and follower.stdout.readline() for follower in followers):
            raise stopped
        try:
            yield place
        except RuntimeError as error:
            if "gloo" in str(error):
                raise stopped from None
            raise
