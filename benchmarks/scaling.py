"""How a run's time and memory grow with its fleet, and a sweep's speed with its workers.

python benchmarks/scaling.py MNIST_ROOT [--only fleet|sweep|processes|methods]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

TRAIN = (sys.executable, str(Path(__file__).parents[1] / "train.py"), "logger=csv")
FEDAVG = ("method=fedavg", "partition=iid", "eval_every=1000", "data.val_fraction=0")
METHODS = (
    *("sefl", "ftfl", "fedavg", "fedprox", "scaffold", "fedadam", "fedbuff"),
    *("fed3r", "fedncm", "sefl_adaptive", "central"),
)


def timed(*overrides: str, threads: int | None = None) -> tuple[float, float]:
    """The whole command's seconds, and the peak GiB of its largest process."""
    environment = os.environ | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([*TRAIN, *overrides], env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read())
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def one_run(*overrides: str, threads: int | None = None) -> str:
    with tempfile.TemporaryDirectory() as folder:
        seconds, peak = timed(*overrides, f"hydra.run.dir={folder}", threads=threads)
        ends = pd.read_csv(f"{folder}/rounds.csv").wall_seconds
    return f"{ends.diff().median():.3f} s a round, {seconds:.1f} s in all, {peak:.2f} GiB"


def fleet(mnist: tuple[str, ...]) -> None:
    for encoder, cohort in (("cnn", 250), ("cnn", 1000), ("cnn", 4000), ("mlp", 1000)):
        chosen = (f"encoder={encoder}", "vehicles=10000", f"selection.fraction={cohort / 10_000}")
        print(f"{encoder}, {cohort} of 10,000:", one_run(*mnist, *FEDAVG, *chosen, "rounds=10"))


def sweep(mnist: tuple[str, ...]) -> None:
    jobs = ("-m", *mnist, *FEDAVG, "vehicles=500", "selection.fraction=0.2", "rounds=60")
    seconds = []
    for launcher in ((), ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2")):
        with tempfile.TemporaryDirectory() as folder:
            own = (*launcher, "seed=0,1,2,3", f"hydra.sweep.dir={folder}")
            seconds.append(timed(*jobs, *own, threads=1)[0])
    one, two = seconds
    print(f"4 jobs: {one:.1f} s on one worker, {two:.1f} s on two, {one / two:.2f}x")


def processes(mnist: tuple[str, ...]) -> None:
    job = (*mnist, *FEDAVG, "vehicles=500", "selection.fraction=0.2", "rounds=15")
    for count, threads in ((1, 1), (1, 2), (2, 2)):
        found = one_run(*job, f"trainer.devices={count}", threads=threads)
        print(f"{threads} threads in {count} processes: {found}")


def methods(_: tuple[str, ...]) -> None:
    """Each method with ten times the vehicles, on the same 480 images."""
    small = ("data=drawn", "encoder=cnn", "partition=iid", "rounds=10", "method.server_epochs=2")
    for method in METHODS:
        for vehicles in (20, 200):
            found = one_run(*small, f"method={method}", f"vehicles={vehicles}", "budget_mib=2000")
            print(f"{method}, {vehicles} vehicles: {found}", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (fleet, sweep, processes, methods)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.only:
        parts[name](("data=mnist", f"data.root='{arguments.root.absolute()}'"))


if __name__ == "__main__":
    main()
