"""How a run's time and memory grow with its fleet, and a sweep's speed with its workers.

python benchmarks/scaling.py MNIST_ROOT [--only fleet|sweep|processes]
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from command import TRAIN, timed

FEDAVG = ("method=fedavg", "partition=iid", "eval_every=1000", "data.val_fraction=0")


def one_run(*overrides: str, threads: int | None = None) -> str:
    with tempfile.TemporaryDirectory() as folder:
        seconds, peak = timed(*TRAIN, *overrides, f"hydra.run.dir={folder}", threads=threads)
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
            seconds.append(timed(*TRAIN, *jobs, *own, threads=1)[0])
    one, two = seconds
    print(f"4 jobs: {one:.1f} s on one worker, {two:.1f} s on two, {one / two:.2f}x")


def processes(mnist: tuple[str, ...]) -> None:
    job = (*mnist, *FEDAVG, "vehicles=500", "selection.fraction=0.2", "rounds=15")
    for count, threads in ((1, 1), (1, 2), (2, 2)):
        found = one_run(*job, f"trainer.devices={count}", threads=threads)
        print(f"{threads} threads in {count} processes: {found}")


def main() -> None:
    parts = {part.__name__: part for part in (fleet, sweep, processes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.only:
        parts[name](("data=mnist", f"data.root='{arguments.root.absolute()}'"))


if __name__ == "__main__":
    main()
