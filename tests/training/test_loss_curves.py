"""Stored curves guard the fast paths. They come from training one model at a time in plain PyTorch.

After a change that is meant to alter them, write them again with SEFL_WRITE_CURVES=1.
"""

import json
import os
from pathlib import Path

import pytest

PATH = Path(__file__).with_name("loss_curves.json")
FP32 = ("trainer.precision=32-true", "inference_precision=fp32", "partition=dirichlet")
SETTINGS = {
    "fedavg cnn": ("method=fedavg", "encoder.image_size=28"),
    "fedavg mlp": ("method=fedavg", "encoder=mlp", "encoder.image_size=28", "vehicles=12"),
    "fedprox clipped": ("method=fedprox", "trainer.gradient_clip_val=0.5", "local_steps=7"),
    "scaffold": ("method=scaffold", "optimizer.lr=0.1"),
    "hierfavg": ("method=hierfavg", "channel=ideal", "mobility=static", "method.sync_every=2"),
    "ftfl adamw": ("method=ftfl", "optimizer=adamw"),
    "sefl": ("method=sefl",),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_the_default_path_gives_the_stored_curve(train, name):
    stored = json.loads(PATH.read_text())
    writing = bool(os.environ.get("SEFL_WRITE_CURVES"))
    in_range, one_by_one = ["topology.range=5000"], ["cohort_size=1"]
    run = train(*FP32, *SETTINGS[name], *in_range * (name == "hierfavg"), *one_by_one * writing)
    curve = [round(own, 5) for own in run.column("train_loss") + run.column("test_loss")]
    if writing:
        stored[name] = curve
        lines = (f"  {json.dumps(key)}: {json.dumps(own)}" for key, own in stored.items())
        PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert curve == pytest.approx(stored[name], rel=2e-3)
