"""The lines that close a run."""

from pathlib import Path
from typing import Any


def closing_summary(result: dict[str, Any], folder: Path) -> str:
    up, down, setup = (_size(result[f"{kind}_bytes"]) for kind in ("uplink", "downlink", "setup"))
    total = _size(result["uplink_bytes"] + result["downlink_bytes"])
    backhaul = (
        f", {_size(result['backhaul_bytes'])} on the backhaul" if result["backhaul_bytes"] else ""
    )
    fates, simulated, wall = result["messages"], result["simulated_seconds"], result["wall_seconds"]
    lines = {
        "Accuracy": f"{result['accuracy']:.2%} on {result['test_samples']:,} test images "
        f"({result['split']} split), macro F1 {result['macro_f1']:.2%}",
        "Traffic": f"{total} ({up} up, {down} down), and {setup} of set-up{backhaul}",
        "Uploads": ", ".join(
            f"{count:,} {fate.replace('_', ' ')}" for fate, count in fates.items()
        ),
        "Time": f"{simulated:,.1f} s simulated, {wall:,.1f} s on the clock",
        "Results": str(folder),
    }
    if not result.get("trained", True):
        lines["Warning"] = "no upload changed the model, so this is its score untrained"
    title = "{method} with {encoder} on {data}, seed {seed}, {rounds} rounds".format(**result)
    return "\n".join([title, *(f"  {name:<9}{text}" for name, text in lines.items())])


def _size(count: int) -> str:
    return f"{count / 2**30:,.2f} GiB" if count >= 10 * 2**30 else f"{count / 2**20:,.2f} MiB"
