"""format-1.zip holds tiny runs of release 0.1.0: one finished, two broken off in round 4."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from sefl_lightning import api
from sefl_lightning.data.drawn import DrawnSigns
from sefl_lightning.models.model_file import load_model

SETTINGS = ("rounds=6", "channel.threshold=0.3", "inference_precision=fp32")


@pytest.fixture
def stored(tmp_path):
    zipfile.ZipFile(Path(__file__).with_name("format-1.zip")).extractall(tmp_path / "stored")
    return tmp_path / "stored"


@pytest.mark.parametrize("method", ["sefl", "ftfl"])
def test_a_checkpoint_resumes_to_what_a_fresh_run_gives(
    stored, train, sefl_train, tmp_path, method
):
    fresh, folder = train(*SETTINGS, f"method={method}"), stored / f"broken-{method}"
    sefl_train(f"resume={folder}", f"cache_dir={tmp_path}/cache")
    resumed = type(fresh)(folder)
    assert resumed.table("messages") == fresh.table("messages")
    torch.testing.assert_close(resumed.weights, fresh.weights, atol=1e-2, rtol=1e-2)


def test_a_result_keeps_its_hash_and_is_averaged_with_new_seeds(stored, train):
    fresh = train(*SETTINGS, "seed=1")
    runs, rounds, summary = api.load_runs(stored / "finished", fresh.folder)
    assert (len(runs), len(rounds), len(summary)) == (2, 12, 1)


def test_a_model_predicts_what_its_run_scored(stored, tmp_path):
    data = DrawnSigns(cache_dir=str(tmp_path))
    pixels = torch.from_numpy(data.corpus.images.batch(data.split.test, 16))
    predicted = load_model(stored / "finished").classifier(pixels).argmax(dim=1).numpy()
    result = json.loads((stored / "finished" / "result.json").read_text())
    accuracy = np.mean(predicted == data.corpus.labels[data.split.test])
    assert accuracy == pytest.approx(result["accuracy"], abs=0.006)
