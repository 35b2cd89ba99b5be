"""From a config to the objects that run it."""

import logging
from functools import partial

import numpy as np
import torch

from sefl_lightning.core.errors import require
from sefl_lightning.core.randomness import keyed_rng
from sefl_lightning.data.datamodule import ImageDataModule
from sefl_lightning.data.partition import IID
from sefl_lightning.federation.method import FederatedMethod, Task
from sefl_lightning.federation.orchestrator import Orchestrator
from sefl_lightning.federation.staleness import StragglerPolicy
from sefl_lightning.network.hardware import Hardware
from sefl_lightning.network.mobility.motion import routes
from sefl_lightning.network.network import Network
from sefl_lightning.run.checks import check
from sefl_lightning.run.settings import Config, build
from sefl_lightning.training.devices import has_fast_bf16

log = logging.getLogger(__name__)


def build_data(config: Config) -> ImageDataModule:
    return build(config["data"], cache_dir=config["cache_dir"])


def fit_to_data(config: Config, data: ImageDataModule) -> Config:
    """Settle the keys that depend on what the data set turns out to hold."""
    partition, vehicles = config["partition"], len(data.corpus.vehicles)
    if partition["name"] == "auto":
        natural = partition | {"name": "natural"}
        partition = natural if vehicles else {"name": "iid", "_target_": f"{IID.__module__}.IID"}
        log.info(f"Using partition={partition['name']}")
    if partition["name"] == "natural":
        require(
            vehicles,
            "partition=natural needs a CSV with a vehicle column. Add one, or use partition=iid.",
        )
        log.info(f"The data names {vehicles:,} vehicles, so that is the size of the fleet")
        config = config | {"vehicles": vehicles}
    check(config)
    return config | {"partition": partition, "data": config["data"] | {"split": data.split_name}}


def build_network(config: Config) -> Network:
    fleet = {"vehicles": config["vehicles"], "seed": config["seed"]}
    mobility = build(config["mobility"], **fleet)
    topology = build(config["topology"], mobility=mobility, **fleet)
    return Network(
        mobility,
        topology,
        build(config["channel"], **fleet),
        Hardware(**fleet, **config["hardware"]),
    )


def partition(config: Config, data: ImageDataModule, network: Network) -> np.ndarray:
    """The vehicle that holds each row of the data set, or -1 for a test row."""
    vehicles, labels = config["vehicles"], data.corpus.labels
    rows = np.union1d(data.split.train, data.split.val)
    seen_by = data.corpus.seen_by[rows] if data.corpus.vehicles else None
    partitioner = build(
        config["partition"], routes=partial(routes, network.mobility, vehicles), seen_by=seen_by
    )
    owners = np.full(len(labels), -1)
    owners[rows] = partitioner(labels[rows], vehicles, keyed_rng(config["seed"], "partition"))
    require(
        (owners[rows] >= 0).all() and owners.max() < vehicles,
        f"partition={config['partition']['name']} must give each sample a vehicle "
        f"from 0 to {vehicles - 1}.",
    )
    return owners


def assemble(
    config: Config, data: ImageDataModule, local_rank: int = 0
) -> tuple[Orchestrator, np.ndarray]:
    """With the owner of each row."""
    network, device = build_network(config), _device(config["trainer"], local_rank)
    owners = partition(config, data, network)
    return build_orchestrator(config, data, network, owners, device), owners


def build_orchestrator(
    config: Config,
    data: ImageDataModule,
    network: Network,
    owners: np.ndarray,
    device: torch.device,
) -> Orchestrator:
    shuffled = keyed_rng(config["seed"], "order").permutation(data.split.train)
    by_vehicle = shuffled[np.argsort(owners[shuffled], kind="stable")]
    counts = np.bincount(owners[shuffled], minlength=config["vehicles"])
    if empty := int((counts == 0).sum()):
        log.info(f"{empty} of {len(counts)} vehicles have no training data, and sit out")
    return Orchestrator(
        method=_build_method(config, data, len(counts) - empty, device),
        network=network,
        selection=build(config["selection"]),
        policy=StragglerPolicy(
            config["policy"], config["max_staleness"], config["staleness_decay"]
        ),
        holdings=np.split(by_vehicle, counts.cumsum()[:-1]),
        codec=build(config["codec"]),
    )


def training_precision(config: Config, method: FederatedMethod) -> str:
    if config["trainer"]["precision"] != "auto":
        return config["trainer"]["precision"]
    fast = method.gains_from_bf16 and has_fast_bf16(method.task.device)
    return "bf16-mixed" if fast else "32-true"


def _build_method(
    config: Config, data: ImageDataModule, holders: int, device: torch.device
) -> FederatedMethod:
    torch.manual_seed(int(keyed_rng(config["seed"], "weights").integers(2**62)))
    shared = (
        "seed",
        "vehicles",
        "rounds",
        "local_epochs",
        "batch_size",
        "cohort_size",
        "inference_precision",
    )
    task = Task(
        data=data,
        encoder=build(config["encoder"], channels=data.corpus.images.channels),
        optimizer=build(config["optimizer"]),
        device=device,
        holders=holders,
        budget=(config["budget_mib"] or np.inf) * 2**20,
        **{key: config[key] for key in shared},
    )
    return build(config["method"], task=task).to(task.device, memory_format=torch.channels_last)


def _device(trainer: Config, local_rank: int) -> torch.device:
    accelerator, devices = trainer["accelerator"], trainer["devices"]
    if accelerator == "cpu" or (accelerator == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    numbers = range(devices) if isinstance(devices, int) else devices
    require(
        max(numbers) < torch.cuda.device_count(),
        f"There is no CUDA device {max(numbers)}. Use trainer.accelerator=cpu.",
    )
    return torch.device("cuda", numbers[local_rank])
