"""sefl-check: is a method deterministic, does it resume, and does it pay for what it reads?"""

import argparse
import contextlib
import io
import sys
import tempfile
from pathlib import Path

from sefl_lightning.core.errors import exit_with_cause
from sefl_lightning.core.startup import quick_imports


def main() -> None:
    parser = argparse.ArgumentParser("sefl-check", description=__doc__)
    parser.add_argument(
        "overrides", nargs="+", metavar="KEY=VALUE", help="method=NAME, and what it needs"
    )
    parser.add_argument("--config-dir", "-cd", type=Path)
    arguments = parser.parse_intermixed_args()
    with exit_with_cause():
        faults = check_method(*arguments.overrides, config_dir=arguments.config_dir)
    for name, fault in faults.items():
        print(f"{name}: {fault or 'ok'}")
    sys.exit(any(faults.values()))


def check_method(*overrides: str, config_dir: str | Path | None = None) -> dict[str, str | None]:
    """What is wrong under each check's name, or None. Takes a few tiny runs on drawn signs."""
    with quick_imports():
        from sefl_lightning.run.trials import Trials

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        trials = Trials(Path(folder), overrides, config_dir)
        return {
            "determinism": trials.determinism(),
            "resume": trials.resume(),
            "uplink accounting": trials.uplink(),
            "downlink accounting": trials.downlink(),
        }
