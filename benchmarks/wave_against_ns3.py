"""channel=wave beside channel=ns3: python benchmarks/wave_against_ns3.py table|uploads

`table` is the saturated rate of senders that stand still. `uploads` is the mean upload time of
moving fleets, to which no constant was fitted.
"""

import argparse
import time

import numpy as np
from fit_wave import TABLE, ns3_rates, table_case, wave_rates
from network import FLOPS, MODEL_BYTES, network_for

TABLE_SECONDS, ROUND_SECONDS = 10.0, 60.0
# Vehicles, units, the map's side, the share of those in range that send, bytes and RTS/CTS.
SCENARIOS = {
    "city": (500, 15, 4500, 0.4, MODEL_BYTES, False),
    "crowded": (60, 4, 1000, 0.7, 250_000, False),
    "long with RTS/CTS": (30, 4, 1000, 0.5, 2_000_000, True),
}


def table() -> None:
    print("road_metres,rts_cts,senders,ns3_3.37_mbps,channel_ns3_mbps,wave_mbps")
    for (metres, rts_cts), cells in TABLE.items():
        for senders, mbps in cells.items():
            case = table_case(metres, rts_cts, senders)
            rates = ns3_rates(*case, TABLE_SECONDS), wave_rates(*case)
            ours = (f"{rate.sum() * 8e-6:.2f}" for rate in rates)
            print(f"{2 * metres:g}", rts_cts, senders, mbps, *ours, sep=",", flush=True)


def play(channel: str, scenario: str, seed: int, rounds: int) -> list[np.ndarray]:
    """Each upload's seconds, whether it was lost, and each vehicle's joules on the air."""
    vehicles, stations, side, share, size, rts_cts = SCENARIOS[scenario]
    network = network_for(channel, vehicles, stations, seed, side, mbps=6, rts_cts=rts_cts)
    seconds, lost, rng = [], [], np.random.default_rng(seed)
    network.hardware.capacitance = 0
    for round in range(1, rounds + 1):
        scene = network.scene(round, round * ROUND_SECONDS)
        cohort = np.flatnonzero(scene.in_range & (rng.random(vehicles) < share))
        sizes, flops = np.full(len(cohort), size), np.full(len(cohort), FLOPS)
        uploads = network.upload(scene, cohort, sizes, flops, rng.uniform(0, 0.2, len(cohort)))
        seconds.append(uploads.sent.transfer_seconds)
        lost.append(uploads.lost)
    return [np.concatenate(seconds), np.concatenate(lost), network.hardware.vehicle_joules]


def uploads(seeds: int, rounds: int) -> None:
    print(
        "scenario,channel,uploads,mean_seconds,median_seconds,lost_share,joules_each,wall_seconds"
    )
    for scenario in SCENARIOS:
        for channel in ("ns3", "wave"):
            began = time.perf_counter()
            runs = [play(channel, scenario, seed, rounds) for seed in range(seeds)]
            seconds, lost, joules = map(np.concatenate, zip(*runs, strict=True))
            means = seconds.mean(), np.median(seconds), lost.mean(), joules.sum() / len(lost)
            figures = (f"{value:.3g}" for value in (*means, time.perf_counter() - began))
            print(scenario, channel, len(lost), *figures, sep=",", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("comparison", choices=("table", "uploads"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.comparison == "table":
        table()
    else:
        uploads(options.seeds, options.rounds)


if __name__ == "__main__":
    main()
