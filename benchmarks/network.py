"""Milliseconds a round for the network alone, on each channel: python benchmarks/network.py"""

import argparse
import time
from typing import Any

import numpy as np
from omegaconf import OmegaConf

from sefl_lightning.core.randomness import keyed_rng
from sefl_lightning.network.clock import fitting_round_seconds
from sefl_lightning.network.hardware import Hardware
from sefl_lightning.network.network import Network
from sefl_lightning.run.components import build
from sefl_lightning.run.options import built_in, config_folder

CHANNELS = ("ideal", "vehicular", "wave", "radio")
# The MNIST network of experiment=flexible_paper, and about one epoch of it on a shard.
MODEL_BYTES, FLOPS = 21_840 * 4, 1e9


def network_for(
    channel: str, vehicles: int, stations: int, seed: int = 0, side: float = 4500, **link: Any
) -> Network:
    folder, fleet = config_folder("conf"), {"vehicles": vehicles, "seed": seed}
    config: Any = OmegaConf.load(folder / "config.yaml")

    def component(group: str, option: str, **keys: Any) -> Any:
        own: Any = OmegaConf.to_object(OmegaConf.create(built_in(group)[option]))
        return build(own | keys, **fleet, mobility=mobility)

    mobility = build(built_in("mobility")["grid"] | {"side": side}, **fleet)
    topology = component("topology", "rsu", stations=stations, aggregator="rsu")
    hardware = Hardware(**fleet, **config.hardware)
    clock = fitting_round_seconds(mobility, rounds=1)
    return Network(mobility, topology, component("channel", channel, **link), hardware, clock)


def play_round(network: Network, round: int, share: float) -> int:
    """Returns the size of the cohort."""
    scene = network.scene(round, network.seconds)
    rank = keyed_rng(0, "selection", round).random(len(scene.station))
    cohort = np.flatnonzero(scene.in_range & (rank < share))
    sizes = np.full(len(cohort), MODEL_BYTES)
    downloads = network.download(round, scene, cohort, "model", sizes)
    sizes[downloads.lost] = 0
    uploads = network.upload(scene, cohort, sizes, np.full(len(cohort), FLOPS), downloads.seconds)
    receivers = network.topology.nodes(uploads.station)
    on_air, seconds = uploads.bytes_sent, uploads.sent.transfer_seconds
    network.ledger.record(round, cohort, receivers, "model", on_air, seconds, "on_time")
    network.advance(uploads.finish_seconds.max(initial=network.idle_seconds))

    clients = scene.count_by_station(cohort)
    node = network.topology.choose_aggregator(scene.alive, clients, MODEL_BYTES).node
    stations = np.flatnonzero(scene.alive)
    for to_node in (True, False):
        sizes = np.full(len(stations), MODEL_BYTES)
        network.advance(network.backhaul(round, stations, node, "model", sizes, to_node).max())
    network.finish_round(round)
    return len(cohort)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vehicles", type=int, default=10_000)
    parser.add_argument("--stations", type=int, default=100)
    parser.add_argument("--share", type=float, default=0.4, help="of the vehicles in range")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--round-seconds", type=float, help="by default, as round_seconds=auto")
    options = parser.parse_args()
    print("channel,cohort,simulated_seconds_a_round,cpu_ms_a_round,wall_ms_a_round")
    for channel in CHANNELS:
        network = network_for(channel, options.vehicles, options.stations)
        if options.round_seconds is not None:
            network.round_seconds = options.round_seconds
        rounds = range(1, options.rounds + 1)
        cpu, wall = time.process_time(), time.perf_counter()
        cohort = sum(play_round(network, round, options.share) for round in rounds)
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        means = np.array([cohort, network.seconds, cpu * 1000, wall * 1000]) / options.rounds
        print(channel, *(f"{mean:.1f}" for mean in means), sep=",")


if __name__ == "__main__":
    main()
