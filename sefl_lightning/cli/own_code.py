"""The options by which sefl-predict and sefl-export are told of the user's code."""

import argparse
from pathlib import Path
from typing import Any


def add_options(parser: argparse.ArgumentParser) -> None:
    repeated: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument(
        *("--config-dir", "-cd"),
        **repeated | {"type": Path, "metavar": "FOLDER"},
        help="your code is here, and what its YAML files name is trusted",
    )
    parser.add_argument(
        "--trust", **repeated, metavar="TARGET", help="a _target_ that the run may import and call"
    )
    parser.add_argument("--set", **repeated, metavar="KEY=VALUE", help="such as a moved data.root")
