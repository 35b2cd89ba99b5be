"""sefl-sumo: the city of Qayyum et al. (2023), driven by real SUMO."""

import argparse
import math
import re
import shlex
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

from sefl_lightning.core.errors import InputError, exit_with_cause, require
from sefl_lightning.core.randomness import keyed_rng

SLOWEST, FASTEST = 10.0, 15.0
CAR = {"id": "car", "length": "2.5", "accel": "2.1", "maxSpeed": str(FASTEST)}
# Everyone starts at top speed, so nearly all are braking at first, which Alg. 2 would notice.
WARM_UP_SECONDS = 10
FORMS = (".xml", ".xml.gz", ".csv", ".csv.gz", ".parquet")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="sefl-sumo",
        description="Make a trace of a square city of two-way streets with SUMO.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("trace", nargs="?", type=Path, default="fcd.xml.gz", help=f"ends in {', '.join(FORMS)}")
    add("--vehicles", type=int, default=500, help="all drive for the whole trace")
    add("--seconds", type=int, default=2000, help="the trace's length")
    add("--blocks", type=int, default=9, help="along each side")
    add("--block", type=int, default=500, help="a block's length in metres")
    add("--seed", type=int, default=0, help="for routes, speeds and SUMO")
    options = parser.parse_args()
    with exit_with_cause():
        make_trace(**vars(options))
    print(f"Wrote {options.trace}. To train on it:")
    print(f"  {_training_command(options.trace, options.vehicles)}")


def make_trace(
    trace: Path, vehicles: int, seconds: int, blocks: int, block: int, seed: int
) -> None:
    require(trace.name.endswith(FORMS), f"Give {trace} one of the endings {', '.join(FORMS)}.")
    require(
        min(vehicles, seconds, blocks) >= 1 and block >= 50 and seed >= 0,
        "Set --vehicles, --seconds and --blocks from 1 up, --block from 50 and --seed from 0.",
    )
    trace.parent.mkdir(parents=True, exist_ok=True)
    # Beside the trace, so that it appears whole, by a rename.
    with tempfile.TemporaryDirectory(dir=trace.parent, prefix=".sumo-") as name:
        folder, output = Path(name), "fcd" + "".join(trace.suffixes[-2:])
        _run_sumo_tool(
            folder,
            f"netgenerate --grid --grid.number {blocks + 1} --grid.length {block} "
            f"--default.speed {FASTEST} --no-turnarounds --output-file streets",
        )
        end = WARM_UP_SECONDS + seconds + 1
        legs = math.ceil(end * FASTEST / block * 1.5) + 2
        _routes(folder / "streets", vehicles, legs, seed).write(folder / "routes")
        _run_sumo_tool(
            folder,
            f"sumo --net-file streets --route-files routes --end {end} --seed {seed} "
            f"--eager-insert --no-step-log --device.fcd.begin {WARM_UP_SECONDS} "
            "--fcd-output.attributes x,y,speed --fcd-output",
            output,
        )
        (folder / output).replace(trace)


def _routes(streets: Path, vehicles: int, legs: int, seed: int) -> ElementTree.ElementTree:
    """Random walks that never turn back, each too long to finish."""
    edges = [edge.attrib for edge in ElementTree.parse(streets).findall("edge[@from]")]
    leaving = defaultdict(list)
    for edge in edges:
        leaving[edge["from"]].append(edge)
    routes = ElementTree.Element("routes")
    ElementTree.SubElement(routes, "vType", CAR)
    for number in range(vehicles):
        rng = keyed_rng(seed, "route", number)
        factor = rng.uniform(SLOWEST, FASTEST) / FASTEST
        walk = [edges[rng.integers(len(edges))]]
        while len(walk) < legs:
            ahead = [edge for edge in leaving[walk[-1]["to"]] if edge["to"] != walk[-1]["from"]]
            walk.append(ahead[rng.integers(len(ahead))])
        start = {"depart": "0", "departPos": "random_free", "departSpeed": "max"}
        vehicle = ElementTree.SubElement(
            routes, "vehicle", start, id=str(number), type="car", speedFactor=f"{factor:.4f}"
        )
        ElementTree.SubElement(vehicle, "route", edges=" ".join(edge["id"] for edge in walk))
    return ElementTree.ElementTree(routes)


def _run_sumo_tool(folder: Path, command: str, *more: str) -> None:
    try:
        from sumo import SUMO_HOME
    except ImportError:
        raise InputError("sefl-sumo needs SUMO. Run pip install '.[sumo]'.") from None
    tool, *arguments = command.split()
    program = Path(SUMO_HOME, "bin", tool)
    done = subprocess.run([program, *arguments, *more], cwd=folder, capture_output=True, text=True)
    require(done.returncode == 0, f"{tool} failed: {done.stderr.strip()}")


def _training_command(trace: Path, vehicles: int) -> str:
    # Hydra needs quotes of its own around a value with symbols.
    plain = re.fullmatch(r"[\w./-]+", str(trace), re.ASCII)
    override = shlex.quote(f"mobility.trace={trace}" if plain else f'mobility.trace="{trace}"')
    return f"sefl-train experiment=flexible_paper mobility=sumo {override} vehicles={vehicles}"
