"""The lines that close a run."""

from pathlib import Path
from typing import Any


def closing_summary(result: dict[str, Any], folder: Path) -> str:
    up, down, setup = (_size(result[f"{kind}_bytes"]) for kind in ("uplink", "downlink", "setup"))
    total = _size(result["uplink_bytes"] + result["downlink_bytes"])
    backhaul = (
        f", {_size(result['backhaul_bytes'])} on the backhaul" if result["backhaul_bytes"] else ""
    )
    fates = result["messages"]
    lines = {
        "Accuracy": f"{result['accuracy']:.2%} on {result['test_samples']:,} test images "
        f"({result['split']} split), macro F1 {result['macro_f1']:.2%}",
        "Traffic": f"{total} ({up} up, {down} down), and {setup} of set-up{backhaul}",
        "Uploads": ", ".join(
            f"{count:,} {fate.replace('_', ' ')}" for fate, count in fates.items()
        ),
        "Time": f"{result['simulated_seconds']:,.1f} s simulated, {result['wall_seconds']:,.1f} s on the clock",
        "Results": str(folder),
    }
    if not fates["on_time"] + fates["late"]:
        lines["Warning"] = "no upload counted, so this is the score of the untrained model"
    title = f"{result['method']} with {result['encoder']} on {result['data']}, seed {result['seed']}, {result['rounds']} rounds"
    return "\n".join([title, *(f"  {name:<9}{text}" for name, text in lines.items())])


def _size(count: int) -> str:
    return f"{count / 2**30:,.2f} GiB" if count >= 10 * 2**30 else f"{count / 2**20:,.2f} MiB"
