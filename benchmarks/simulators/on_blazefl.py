"""FedAvg in BlazeFL, with a worker on each core, in its pool of threads or of processes."""

import os
import sys
import threading

import torch
from blazefl.core import IPCMode, ProcessPoolClientTrainer, SHMHandle, ThreadPoolClientTrainer
from torch import Tensor, nn
from work import Work

work, local = Work(sys.argv[1]), threading.local()


def tensors(model: nn.Module) -> list[Tensor]:
    return [own for own in model.state_dict().values() if own.is_floating_point()]


def flattened(model: nn.Module) -> Tensor:
    """Its own serialize_model cannot take channels last."""
    return torch.cat([own.flatten() for own in tensors(model)])


def load(model: nn.Module, weights: Tensor) -> None:
    live = tensors(model)
    for own, part in zip(live, weights.split([own.numel() for own in live]), strict=True):
        own.copy_(part.view(own.shape))


def train(client: int, weights: Tensor) -> tuple[Tensor, int]:
    if not hasattr(local, "model"):
        local.model = work.model()
    load(local.model, weights)
    count = work.train(local.model, client)
    return flattened(local.model), count


class Threads(ThreadPoolClientTrainer):
    def worker(self, cid: int, device: str, payload: Tensor, stop_event: object) -> tuple:
        return train(cid, payload)


class Processes(ProcessPoolClientTrainer):
    ipc_mode = IPCMode.SHARED_MEMORY

    def get_client_config(self, cid: int) -> int:
        return cid

    def prepare_uplink_package_buffer(self) -> tuple:
        return torch.empty_like(weights), 0

    @staticmethod
    def worker(client: int, payload: Tensor, *_: object, shm_buffer: tuple) -> tuple:
        trained, count = train(client, payload)
        shm_buffer[0].copy_(trained)
        return SHMHandle(), count


local.model = work.model()
weights, is_forked = flattened(local.model), "processes" in sys.argv[2:]
trainer = Processes() if is_forked else Threads()
trainer.num_parallels, trainer.device = len(os.sched_getaffinity(0)), "cpu"
trainer.stop_event = torch.multiprocessing.Manager().Event() if is_forked else threading.Event()
for cohort in work.settings["cohorts"]:
    trainer.cache = []
    trainer.local_process(weights, cohort)
    weights, samples = torch.zeros_like(weights), sum(count for _, count in trainer.cache)
    for trained, count in trainer.cache:
        weights.add_(trained, alpha=count / samples)
    work.end_round()
load(local.model, weights)
work.finish(local.model)
