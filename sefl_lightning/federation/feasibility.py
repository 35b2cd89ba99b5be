"""Combinations that make no sense, refused before any work is done."""

import numpy as np

from sefl_lightning.errors import require
from sefl_lightning.federation.method import FederatedMethod
from sefl_lightning.federation.staleness import StragglerPolicy
from sefl_lightning.network.network import Network


def check_fit(
    network: Network, method: FederatedMethod, policy: StragglerPolicy, holdings: list[np.ndarray]
) -> None:
    topology = network.topology
    require(
        method.sync_every == 1 or topology.has_backhaul,
        "This method aggregates at roadside units first. Use topology=rsu, or method=fedavg.",
    )
    require(
        method.server_is_stateless or not topology.aggregates_at_rsu,
        "This method keeps state on its server, so the aggregator cannot move between roadside "
        "units. Use topology.aggregator=cloud.",
    )
    holders = np.flatnonzero([len(rows) for rows in holdings])
    needed = method.vehicle_memory()
    require(
        (network.hardware.memory_bytes[holders] >= needed).any(),
        f"No vehicle with data has the {needed / 2**30:.3g} GiB that this method needs. "
        "Raise hardware.memory_gib, or lower batch_size.",
    )
    _check_coverage(network, holders, method.task.rounds)
    if not method.quorum:
        _check_deadline(network, method, policy, holdings, holders)


def _check_coverage(network: Network, holders: np.ndarray, rounds: int) -> None:
    """Until somebody is in range every round is idle, so the clock is known in advance."""
    covered = (
        network.scene(round, (round - 1) * network.idle_seconds).in_range[holders].any()
        for round in range(1, rounds + 1)
    )
    require(
        any(covered),
        "No vehicle with data is ever in range of a working station. Check that the stations stand "
        "on the vehicles' map, or raise topology.range, topology.stations or vehicles.",
    )


def _check_deadline(
    network: Network,
    method: FederatedMethod,
    policy: StragglerPolicy,
    holdings: list[np.ndarray],
    holders: np.ndarray,
) -> None:
    channel = network.channel
    if channel.deadline != "total" or channel.threshold is None:
        return
    transfer = typical_sizes(method, [holdings[holder] for holder in holders]) / channel.peak_rate(
        holders
    )
    staleness = int(channel.staleness(transfer, np.zeros(len(holders))).min())
    require(
        staleness < method.task.rounds and policy.weight(staleness) > 0,
        f"No upload could ever count: the quickest takes {transfer.min():.3g} s, which is {staleness} "
        f"rounds late at channel.threshold={channel.threshold}. Raise the threshold, or use "
        "channel.deadline=latency.",
    )


def typical_sizes(method: FederatedMethod, holdings: list[np.ndarray]) -> np.ndarray:
    by_count = {len(rows): rows for rows in holdings}
    sizes = {
        count: method.typical_upload(rows).size(method.row_bytes)
        for count, rows in by_count.items()
    }
    return np.array([sizes[len(rows)] for rows in holdings])
