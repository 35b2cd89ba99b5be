"""What each config key may be. Runs before anything slow is imported."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from omegaconf import MISSING

from sefl_lightning.core.errors import require
from sefl_lightning.core.limits import MAX_IMAGE_SIZE, MAX_ROUNDS, MAX_UNITS, MAX_VEHICLES


class Rule(NamedTuple):
    wanted: str
    holds: Callable[[Any], bool]


def number(wanted: str, holds: Callable[[float], bool]) -> Rule:
    return Rule(wanted, lambda v: type(v) in (int, float) and math.isfinite(v) and holds(v))


def whole(least: int, most: int = 2**31 - 1) -> Rule:
    wanted = f"a whole number from {least}" + (f" to {most:,}" if most < 2**31 - 1 else " up")
    return Rule(wanted, lambda value: type(value) is int and least <= value <= most)


def one_of(*options: str) -> Rule:
    return Rule("one of " + ", ".join(options), lambda value: value in options)


def or_null(rule: Rule) -> Rule:
    return Rule(f"{rule.wanted}, or null", lambda value: value is None or rule.holds(value))


def list_of(rule: Rule, least: int = 1, most: float = math.inf) -> Rule:
    return Rule(
        f"a list in which each entry is {rule.wanted}",
        lambda v: isinstance(v, list) and least <= len(v) <= most and all(map(rule.holds, v)),
    )


def range_of(rule: Rule) -> Rule:
    pair = list_of(rule, 2, 2)
    return Rule(f"[lowest,highest], each {rule.wanted}", lambda v: pair.holds(v) and v[0] <= v[1])


ANY_NUMBER = number("a number", lambda _: True)
POSITIVE = number("a number above 0", lambda value: value > 0)
NOT_NEGATIVE = number("a number from 0 up", lambda value: value >= 0)
FRACTION = number("a number from 0 to 1", lambda value: 0 <= value <= 1)
BELOW_ONE = number("a number from 0 to below 1", lambda value: 0 <= value < 1)
ABOVE_ZERO = number("a number above 0 and at most 1", lambda value: 0 < value <= 1)
DECIBELS = number("a number from -200 to 200", lambda value: abs(value) <= 200)
FLAG = Rule("true or false", lambda value: isinstance(value, bool))
PATH = Rule("a path", lambda value: isinstance(value, str | int) and value != "")
FAILURE = Rule(
    "[unit,first round] or [unit,first round,last round]",
    lambda value: list_of(whole(0), 2, 3).holds(value) and value[1] <= value[-1],
)
DEVICES = Rule(
    "a count of processes from 1 to 256, or a list of different GPUs",
    lambda v: whole(1, 256).holds(v) or (list_of(whole(0)).holds(v) and len(set(v)) == len(v)),
)

# The keys of each group, with spaces between those that share a rule.
RULES: dict[str, dict[str, Rule]] = {
    "": {
        "seed max_staleness": whole(0),
        "vehicles": whole(1, MAX_VEHICLES),
        "rounds": whole(1, MAX_ROUNDS),
        "local_epochs batch_size eval_every cohort_size": whole(1),
        "budget_mib": or_null(POSITIVE),
        "policy": one_of("none", "drop", "weight"),
        "staleness_decay": ABOVE_ZERO,
        "cache_dir": PATH,
        "resume": or_null(PATH),
        "checkpoint_seconds": NOT_NEGATIVE,
        "inference_precision": one_of("auto", "fp32", "bf16", "int8"),
    },
    "method": {"server_epochs sync_every": whole(1), "standardise": FLAG},
    "codec": {"bits": whole(2, 16), "fraction": ABOVE_ZERO},
    "encoder": {
        "image_size": whole(8, MAX_IMAGE_SIZE),
        "pretrained": FLAG,
        "weights": or_null(PATH),
    },
    "data": {
        "root": or_null(PATH),
        "split": one_of("official", "random", "track"),
        "val_fraction brightness": BELOW_ONE,
        "seed": whole(0),
        "rotation": NOT_NEGATIVE,
        "flip": FLAG,
        "keep_every": whole(1, 30),
        "shrink_to": whole(8, 4 * MAX_IMAGE_SIZE),
    },
    "partition": {
        "alpha spread": POSITIVE,
        "horizon": NOT_NEGATIVE,
        "shards": or_null(whole(1, 100 * MAX_VEHICLES)),
        "shards_per_vehicle": whole(1, 100),
    },
    "optimizer": {
        "lr": POSITIVE,
        "momentum": BELOW_ONE,
        "weight_decay": NOT_NEGATIVE,
        "schedule": one_of("constant", "cosine"),
    },
    "channel": {
        "threshold": or_null(POSITIVE),
        "deadline": one_of("latency", "total"),
        "power_dbm antenna_gain_db noise_figure_db snr_floor_db": DECIBELS,
        "retries": whole(0, 100),
        "level_mbps": list_of(POSITIVE),
        "level_delay": list_of(NOT_NEGATIVE),
        "level_loss": list_of(FRACTION),
        "radius speed_limit congestion mbps bandwidth_mhz shadowing_metres": POSITIVE,
        "distance_delay speed_factor_limit jitter delay_scale beacon_hz shadowing_db": NOT_NEGATIVE,
        "reliability retry_decay": FRACTION,
        "beacon_bytes": whole(0),
    },
    "mobility": {
        "speed": range_of(NOT_NEGATIVE),
        "radius side block acceleration": POSITIVE,
        "trace": or_null(PATH),
    },
    "topology": {
        "stations": whole(1, MAX_UNITS),
        "share": or_null(number("a number between 0 and 1", lambda value: 0 < value < 1)),
        "file": or_null(PATH),
        "range backhaul_mbps max_delay max_workload cycles_a_second service_rate": POSITIVE,
        "cloud_delay cycles_a_client arrivals_a_client": NOT_NEGATIVE,
        "failures": list_of(FAILURE, least=0),
        "failure_rate delay_weight": FRACTION,
        "repair_rounds": whole(1),
        "aggregator": one_of("cloud", "rsu"),
    },
    "selection": {
        "fraction": ABOVE_ZERO,
        "min_charge": FRACTION,
        "min_rows": or_null(whole(1)),
        "min_acceleration": ANY_NUMBER,
        "dwell_seconds": or_null(POSITIVE),
    },
    "hardware": {
        "vehicle_tflops": range_of(POSITIVE),
        "rsu_tflops server_tflops flops_a_cycle": POSITIVE,
        "memory_gib": or_null(range_of(POSITIVE)),
        "battery_joules": or_null(POSITIVE),
        "charge": range_of(FRACTION),
        "capacitance": NOT_NEGATIVE,
    },
    "trainer": {
        "accelerator": one_of("auto", "cpu", "cuda", "gpu"),
        "devices": DEVICES,
        "num_nodes": whole(1, 1024),
        "precision": one_of("auto", "32-true", "bf16-mixed"),
    },
}
# For built-in methods alone: a user's may mean something else by these names.
METHOD_RULES: dict[str, Rule] = {
    "buffer": whole(1),
    "channels": whole(1, 256),
    "width scout_width": whole(1, 1024),
    "scouts": whole(0, 1000),
    "dimensions": or_null(whole(1)),
    "unit_classes": FLAG,
    "mu": NOT_NEGATIVE,
    "server_lr tau ridge sample_bytes": POSITIVE,
    "epsilon": or_null(number("a number from 0.1 to 10,000", lambda value: 0.1 <= value <= 1e4)),
    "delta": number("a number from 1e-12 to 0.1", lambda value: 1e-12 <= value <= 0.1),
    "image_format": one_of("webp", "jpeg"),
}
METHOD_KEYS = " ".join(METHOD_RULES).split()


def check(config: dict[str, Any]) -> None:
    for group, rules in RULES.items():
        _check_keys(group, config[group] if group else config, rules)
    if config["method"].get("_target_", "").startswith("sefl_lightning."):
        given = {key: value for key, value in config["method"].items() if value != MISSING}
        _check_keys("method", given, METHOD_RULES)
    _check_combinations(config)


def _check_keys(group: str, values: dict[str, Any], rules: dict[str, Rule]) -> None:
    for keys, rule in rules.items():
        for key in filter(values.__contains__, keys.split()):
            name = f"{group}.{key}".lstrip(".")
            require(rule.holds(values[key]), f"{name} is {values[key]!r}. Set it to {rule.wanted}.")


def _check_combinations(config: dict[str, Any]) -> None:
    mobility, topology = config["mobility"]["name"], config["topology"]["name"]
    require(
        config["partition"]["name"] != "spatial" or mobility != "redrawn",
        "partition=spatial follows each vehicle's route, and mobility=redrawn has none. "
        "Use mobility=grid, sumo or static.",
    )
    require(
        config["selection"]["name"] != "dwell"
        or (mobility in ("grid", "sumo") and topology != "star"),
        "selection=dwell needs vehicles that drive out of range. "
        "Use topology=rsu with mobility=grid or sumo.",
    )
