"""sefl-export: a run's encoder and head as one ONNX file, checked in ONNX Runtime."""

import argparse
import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

from sefl_lightning.core.errors import exit_with_cause, require
from sefl_lightning.core.startup import quick_imports
from sefl_lightning.storage.atomic import atomic_write

TOLERANCE = 1e-3


def main() -> None:
    parser = argparse.ArgumentParser("sefl-export", description=__doc__)
    parser.add_argument("run", type=Path, metavar="RUN_DIR")
    parser.add_argument("--out", type=Path, metavar="FILE", help="by default, RUN_DIR/model.onnx")
    arguments = parser.parse_args()
    with exit_with_cause():
        require(
            arguments.run.is_dir(),
            f"{arguments.run} is not a folder. Name the folder of a finished run.",
        )
        out = arguments.out or arguments.run / "model.onnx"
        require(out.suffix == ".onnx", f"--out {out} must end in .onnx.")
        export(arguments.run, out)
        print(f"Wrote {out}")


def export(run: Path, out: Path) -> None:
    require(
        find_spec("onnxscript") and find_spec("onnxruntime"),
        'Exporting needs ONNX. In the checkout, run: pip install ".[onnx]"',
    )
    with quick_imports():
        import onnxruntime
        import torch

        from sefl_lightning.models.model_file import load_model

    model = load_model(run)
    require(
        model.precision != "int8",
        "This head was trained on int8 features, and the ONNX file would be fp32. "
        "Run it again with inference_precision=auto.",
    )
    network = torch.nn.Sequential(model.classifier, torch.nn.Softmax(dim=1)).eval()
    channels, size, _ = model.classifier.preprocessing.shape
    noise = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (3, size, size, channels), dtype=torch.uint8, generator=noise)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network,
            (pixels[:2],),
            input_names=["pixels"],
            output_names=["probabilities"],
            dynamic_shapes=({0: "images"},),
            verbose=False,
        )
    assert program is not None
    program.model.metadata_props["classes"] = json.dumps(model.classes)
    for node in program.model.graph:
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    content = program.model_proto.SerializeToString()

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    (probabilities,) = session.run(None, {"pixels": pixels.numpy()})
    gap = abs(probabilities - network(pixels).detach().numpy()).max()
    require(
        gap <= TOLERANCE,
        f"ONNX Runtime differs from PyTorch by {gap:.3g}. Use sefl-predict for this model.",
    )
    with atomic_write(out) as file:
        file.write(content)
