"""Whole runs at the paper's size: 28,230 images, 5 vehicles, 20 rounds, 43 classes.

Traffic follows from shapes alone, so the images are blank and the slow arithmetic is skipped.
"""

import numpy as np
import pytest
import torch

from sefl_lightning.data.drawn import DrawnSigns
from sefl_lightning.data.images import Images
from sefl_lightning.data.splits import ImageCorpus
from sefl_lightning.federation.inputs import Features
from sefl_lightning.federation.method import FederatedMethod
from sefl_lightning.methods.averaging import Averaging
from sefl_lightning.run import job
from sefl_lightning.training.local_training import LocalTrainer, Trained

MIB, GIB = 2**20, 2**30


@pytest.fixture
def paper_sized(train, monkeypatch):
    rows = np.arange(39_209)
    images = Images.from_array(np.zeros((len(rows), 1, 1, 3), np.uint8))
    corpus = ImageCorpus(rows % 43, list(map(str, range(43))), rows < 0, images=images)
    monkeypatch.setattr(DrawnSigns, "read", lambda self: corpus)
    monkeypatch.setattr(Features, "prepare", lambda self: None)
    monkeypatch.setattr(Features, "__call__", lambda self, rows: torch.zeros(1, *self.shape))
    monkeypatch.setattr(
        LocalTrainer, "run", lambda self, jobs, _: [Trained(own.start, 0, 1, 1, 0) for own in jobs]
    )
    monkeypatch.setattr(Averaging, "aggregate", lambda self, messages: None)
    monkeypatch.setattr(FederatedMethod, "scores", lambda self, rows: torch.zeros(len(rows), 43))
    monkeypatch.setattr(job, "save_run_model", lambda *_: None)
    monkeypatch.setattr(job.Trainer, "save_checkpoint", lambda *_, **__: None)

    def run(method, encoder):
        fixed = (
            "experiment=paper",
            "rounds=20",
            "encoder.image_size=224",
            "encoder.pretrained=false",
        )
        run = train(*fixed, f"method={method}", f"encoder={encoder}")
        assert (run.result["train_samples"], run.result["test_samples"]) == (28_230, 3_921)
        return run

    return run


@pytest.mark.parametrize(
    ("method", "encoder", "expected"),
    [
        ("sefl", "resnet101", 254.26 * MIB),
        ("sefl", "resnet18", 63.66 * MIB),
        ("ftfl", "resnet101", 67.22 * MIB),
        ("tfl", "resnet101", 31.81 * GIB),
        ("tfl", "resnet18", 8.351 * GIB),
    ],
)
def test_totals_match_the_formula(paper_sized, method, encoder, expected):
    run = paper_sized(method, encoder)
    total = run.result["uplink_bytes"] + run.result["downlink_bytes"]
    assert total == sum(int(row["bytes"]) for row in run.messages())
    statistics = sum(int(row["bytes"]) for row in run.messages(kind="statistics"))
    # A mean and a variance up, a mean and a scale down.
    assert statistics == (5 * 4 * 2048 * 4 if method == "ftfl" else 0)
    assert total - statistics == pytest.approx(expected, rel=1e-3)
    if (method, encoder) == ("sefl", "resnet101"):
        assert round((total + run.result["setup_bytes"]) / MIB) == 1067


@pytest.mark.parametrize(("encoder", "expected"), [("resnet101", 10.55), ("resnet18", 2.64)])
def test_hfl_sends_its_maps_once(paper_sized, encoder, expected):
    maps = paper_sized("hfl", encoder).messages(kind="maps")
    assert sum(int(row["bytes"]) for row in maps) / GIB == pytest.approx(expected, rel=1e-3)
