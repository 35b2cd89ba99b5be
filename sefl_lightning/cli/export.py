"""sefl-export: a run's model as one ONNX file, checked in ONNX Runtime."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from sefl_lightning.cli import own_code
from sefl_lightning.core.errors import exit_with_cause, require
from sefl_lightning.core.startup import quick_imports


def main() -> None:
    parser = argparse.ArgumentParser("sefl-export", description=__doc__)
    parser.add_argument("run", type=Path, metavar="RUN_DIR")
    parser.add_argument("--out", type=Path, metavar="FILE", help="by default, RUN_DIR/model.onnx")
    parser.add_argument("--data", action="store_true", help="check it on the run's test set too")
    own_code.add_options(parser)
    arguments = parser.parse_args()
    with exit_with_cause():
        require(
            arguments.run.is_dir(),
            f"{arguments.run} is not a folder. Name the folder of a finished run.",
        )
        out = arguments.out or arguments.run / "model.onnx"
        require(out.suffix == ".onnx", f"--out {out} must end in .onnx.")
        require(
            find_spec("onnxscript") and find_spec("onnxruntime"),
            'Exporting needs ONNX. In the checkout, run: pip install ".[onnx]"',
        )
        with quick_imports():
            from sefl_lightning.deploy.exporting import export
            from sefl_lightning.deploy.trust import Trust

        trust = Trust(arguments.config_dir, arguments.trust, arguments.set)
        export(arguments.run, out, trust, arguments.data)
        print(f"Wrote {out}")
