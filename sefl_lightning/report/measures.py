"""The numbers that are taken from one run."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sefl_lightning.report.runs import Run
from sefl_lightning.storage.schema import CLASS_METRICS, COSTS, UPLINK_FATES

MIB = 2**20


@dataclass(frozen=True)
class Unit:
    """How a measure is shown."""

    title: str
    scale: float = 1
    decimals: int | None = None


def _percent(title: str) -> Unit:
    return Unit(f"{title} (%)", 100, 1)


UNITS = {
    "accuracy": _percent("Test accuracy"),
    "macro_f1": _percent("Macro F1"),
    "macro_precision": _percent("Macro precision"),
    "macro_recall": _percent("Macro recall"),
    "mean_class_accuracy": _percent("Mean class"),
    "worst_class_accuracy": _percent("Worst class"),
    "mean_vehicle_accuracy": _percent("Mean vehicle"),
    "worst_vehicle_accuracy": _percent("Worst vehicle"),
    **{f"{fate}_share": _percent(fate.replace("_", " ").capitalize()) for fate in UPLINK_FATES},
    "traffic_bytes": Unit("Traffic (MiB)", 1 / MIB),
    "setup_bytes": Unit("Set-up (MiB)", 1 / MIB),
    "traffic_and_setup_bytes": Unit("Traffic with set-up (MiB)", 1 / MIB),
    "backhaul_bytes": Unit("Backhaul (MiB)", 1 / MIB),
    "simulated_seconds": Unit("Simulated time (s)"),
    "seconds_a_round": Unit("Seconds a round"),
    "compute_seconds_a_round": Unit("Compute (s a round)"),
    "communication_seconds_a_round": Unit("Communication (s a round)"),
    "joules_a_round": Unit("Energy (J a round)"),
    "round": Unit("Rounds", decimals=1),
    "global_rounds": Unit("Global rounds", decimals=1),
    "local_steps": Unit("Local steps", decimals=0),
}
TARGET_COSTS = ("round", "global_rounds", "local_steps", "traffic_bytes", "simulated_seconds")


def measure(run: Run) -> dict[str, float]:
    """The last round's scores, and the whole run's costs."""
    result, rounds = run.result, run.result["rounds"]
    uploads = sum(result["messages"][fate] for fate in UPLINK_FATES) or np.nan
    classes, vehicles = class_accuracy(run), run.table("vehicles")["val_accuracy"]
    return {
        **{name: result[name] for name in (*CLASS_METRICS, *COSTS, "setup_bytes")},
        "traffic_bytes": result["uplink_bytes"] + result["downlink_bytes"],
        "seconds_a_round": result["simulated_seconds"] / rounds,
        "compute_seconds_a_round": result["compute_seconds"] / rounds,
        "communication_seconds_a_round": result["communication_seconds"] / rounds,
        "joules_a_round": result["energy_joules"] / rounds,
        **{f"{fate}_share": result["messages"][fate] / uploads for fate in UPLINK_FATES},
        "mean_class_accuracy": classes.mean(),
        "worst_class_accuracy": classes.min(),
        "mean_vehicle_accuracy": vehicles.mean(),
        "worst_vehicle_accuracy": vehicles.min(),
    }


def confusion_shares(run: Run) -> np.ndarray:
    """What each true class was taken for. NaN for a class without test images."""
    classes, table = len(run.result["classes"]), run.confusion
    counts = np.zeros((classes, classes))
    np.add.at(counts, (table["label"], table["predicted"]), table["samples"])
    totals = counts.sum(axis=1, keepdims=True)
    return counts / np.where(totals > 0, totals, np.nan)


def class_accuracy(run: Run) -> pd.Series:
    return pd.Series(confusion_shares(run).diagonal())


def cost_to_reach(run: Run, target: float) -> tuple[bool, pd.Series]:
    """Whether a scored round reached the target, and the costs until it did or the run ended."""
    hits = np.flatnonzero(run.rounds["test_accuracy"] >= target)
    return len(hits) > 0, run.rounds[list(TARGET_COSTS)].iloc[hits[0] if len(hits) else -1]
