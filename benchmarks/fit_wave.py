"""Fit channel=wave's five constants to ns-3: python benchmarks/fit_wave.py --cache FILE

The senders stand still at one station and never run out of bytes. ns-3 takes some minutes.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from sefl_lightning.network.channels import contention, wave
from sefl_lightning.network.channels.ns3 import Ns3
from sefl_lightning.network.mobility.motion import Motion
from sefl_lightning.network.scene import Scene
from sefl_lightning.network.transfers import Transfers

RANGE, SECONDS, LAYOUTS = 300.0, 3.0, 150
CONSTANTS = [
    *((contention, name) for name in ("HIDDEN_SEND_CHANCE", "OVERHANG", "DEAF_TO_CTS")),
    *((wave, name) for name in ("CAPTURE_DB", "HIDDEN_BEACONS")),
]
# ns-3 3.37's Mbit/s with a hard range: (half of the road's length, RTS/CTS) to senders to rate.
TABLE = {
    (1, False): {1: 5.14, 5: 4.55, 10: 4.22, 20: 3.80, 50: 3.25},
    (RANGE, False): {2: 4.91, 5: 3.55, 10: 3.14, 20: 1.69},
    (RANGE, True): {5: 4.72, 10: 4.69, 20: 4.59},
}
TABLE_WEIGHT = 4
# Bytes a second, so that a station which gets next to nothing does not rule the fit.
LEAST_RATE = 3e4


def standing(position: np.ndarray) -> Scene:
    count = len(position)
    motion = Motion(position, 0 * position, np.zeros(count), np.ones(count, bool))
    station, distance = np.zeros(count, int), np.hypot(*position.T)
    return Scene(1, 0, motion, station, distance, np.ones(1, bool), range=RANGE)


def case(position: np.ndarray, senders: int, seed: int = 0, **keys: float) -> tuple:
    keys |= {"vehicles": len(position), "seed": seed, "mbps": 6, "beacon_bytes": 192}
    return standing(position), np.arange(senders), keys


def table_case(metres: float, rts_cts: bool, senders: int) -> tuple:
    x = metres * ((2 * np.arange(senders) + 1) / senders - 1)
    return case(np.c_[x, 0 * x], senders, beacon_hz=0, rts_cts=rts_cts, hard_range=True)


def random_case(seed: int) -> tuple:
    """On a road, at a crossing, or anywhere in range."""
    rng = np.random.default_rng(seed)
    senders, idle = (
        rng.choice([1, 2, 2, 3, 3, 4, 5, 7, 10, 14, 20, 40]),
        rng.choice([0, 0, 5, 20, 50]),
    )
    arms, count = rng.choice([2, 4, 360]), senders + idle
    bearing = 2 * np.pi * rng.integers(arms, size=count) / arms
    distance = RANGE * rng.random(count) ** (0.5 if arms > 4 else 1)
    position = distance[:, None] * np.c_[np.cos(bearing), np.sin(bearing)]
    options = {"rts_cts": bool(rng.random() < 0.35), "hard_range": bool(rng.random() < 0.2)}
    return case(position, senders, seed, beacon_hz=10 if idle else 0, **options)


def wave_rates(scene: Scene, senders: np.ndarray, keys: dict) -> np.ndarray:
    return wave.Wave(**keys).links(scene, senders).uplink_rate


def ns3_rates(scene: Scene, senders: np.ndarray, keys: dict, seconds: float) -> np.ndarray:
    transfers = Transfers(scene, "up", senders, np.full(len(senders), 1e9))
    transfers.stop[:] = seconds
    return Ns3(**keys).move(transfers).bytes_sent / seconds


def errors(logarithms: np.ndarray, measured: list[list[float]]) -> np.ndarray:
    """In each station's whole rate, and in how that is divided among its senders."""
    for (module, name), value in zip(CONSTANTS, np.exp(logarithms).tolist(), strict=True):
        setattr(module, name, value)
    found = [
        TABLE_WEIGHT * np.log(wave_rates(*table_case(*row, senders)).sum() * 8e-6 / mbps)
        for row, cells in TABLE.items()
        for senders, mbps in cells.items()
    ]
    for seed, rates in enumerate(measured):
        ours, theirs = wave_rates(*random_case(seed)), np.array(rates) + 1
        found.append(np.log((ours.sum() + LEAST_RATE) / (theirs.sum() + LEAST_RATE)))
        found.append(np.linalg.norm(np.sqrt(ours / ours.sum()) - np.sqrt(theirs / theirs.sum())))
    return np.array(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True, help="keeps what ns-3 measured")
    cache = parser.parse_args().cache
    if not cache.exists():
        rates = [ns3_rates(*random_case(seed), SECONDS).tolist() for seed in range(LAYOUTS)]
        cache.write_text(json.dumps(rates))
    start = np.log([getattr(module, name) for module, name in CONSTANTS])
    fit = least_squares(errors, start, diff_step=1e-2, args=(json.loads(cache.read_text()),))
    for (_, name), value in zip(CONSTANTS, np.exp(fit.x), strict=True):
        print(f"{name} = {value:.2g}")


if __name__ == "__main__":
    main()
