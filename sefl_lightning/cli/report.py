"""sefl-report. Nothing slow is imported until the arguments are known to be good."""

import argparse
import math
import sys
from collections.abc import Sequence
from pathlib import Path

from sefl_lightning.core.errors import exit_with_cause, require


def main(argv: Sequence[str] | None = None) -> None:
    arguments = _parser().parse_args(argv)
    out = arguments.out.expanduser()
    targets = arguments.target and sorted(set(arguments.target))
    with exit_with_cause():
        for target in targets or ():
            require(math.isfinite(target), f"--target {target:g} is no score. Write 0.8 for 80%.")
        require(arguments.limit >= 1, f"--limit {arguments.limit} shows nothing. Use 1 or more.")
        require(out.is_dir() or not out.exists(), f"--out {out} is a file. Name a folder.")

        from sefl_lightning.report.runs import find_runs

        found = find_runs(arguments.folders)
        for note in found.notes:
            print(note, file=sys.stderr)

        from sefl_lightning.report.build import Report

        report = Report(found, targets, arguments.limit)
        report.write(out)
    if report.left_out:
        print(f"Left out {report.left_out} figures and tables. Raise --limit to have them.")
    print(f"{len(found.runs)} finished run(s): {out / 'report.html'}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sefl-report", description="Write a page, figures and tables from finished runs."
    )
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="DIR", help="searched for runs, at any depth")
    add("--out", type=Path, default=Path("report"), metavar="DIR", help="default: report")
    add(
        "--target",
        type=float,
        nargs="+",
        action="extend",
        metavar="SCORE",
        help="test scores whose cost is tabled, in the unit of the objective's headline metric "
        "(default: 0.8 0.9 for accuracy, and none for other metrics)",
    )
    add(
        "--limit",
        type=int,
        default=4,
        metavar="N",
        help="the most figures of one kind for each data set (default: 4)",
    )
    return parser
