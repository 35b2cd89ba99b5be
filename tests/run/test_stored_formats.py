"""Tiny runs of each release. stored_runs.py made those of 0.2.0."""

import json
import runpy
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from sefl_lightning import api
from sefl_lightning.cli import invert, predict, report
from sefl_lightning.data.drawn import DrawnSigns
from sefl_lightning.run.options import COMPONENTS, built_in
from sefl_lightning.storage.schema import component_id

HERE = Path(__file__).parent
MAKER = runpy.run_path(str(HERE / "stored_runs.py"))
NAMES = list(MAKER["SETTINGS"])
CHANGED = ("central", "fed3r", "fedprox", "flexible", "scaffold", "sefl_adaptive-private")
SETTINGS = ("rounds=6", "channel.threshold=0.3", "inference_precision=fp32")


@pytest.fixture
def stored(tmp_path):
    def call(name="", release="0.2.0"):
        with zipfile.ZipFile(HERE / f"release-{release}.zip") as archive:
            wanted = [own for own in archive.namelist() if own.startswith(name)]
            archive.extractall(tmp_path / "stored", wanted)
        return tmp_path / "stored" / name

    return call


@pytest.fixture(scope="module")
def signs(tmp_path_factory):
    """The test images as files, named by their class."""
    folder = tmp_path_factory.mktemp("signs")
    data = DrawnSigns(folder)
    for row, pixels in zip(
        data.split.test, data.corpus.images.batch(data.split.test, 32), strict=True
    ):
        Image.fromarray(pixels).save(
            folder / f"{data.corpus.classes[data.corpus.labels[row]]}-{row}.png"
        )
    return folder


def files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def result(folder):
    return json.loads((folder / "result.json").read_text())


def test_there_is_a_stored_run_of_every_released_method():
    assert len({name.partition("-")[0] for name in NAMES} & built_in("method").keys()) == 15


@pytest.mark.parametrize(
    ("name", "release"), [("finished", "0.1.0"), *((f"{own}/finished", "0.2.0") for own in NAMES)]
)
def test_a_model_predicts_what_its_run_scored(stored, signs, name, release, monkeypatch, capsys):
    folder = stored(name, release)
    monkeypatch.setattr(sys, "argv", ["sefl-predict", str(folder), str(signs)])
    predict.main()
    rows = [line.split(",") for line in capsys.readouterr().out.splitlines()[1:]]
    right = [Path(path).name.startswith(f"{label}-") for path, label, _ in rows]
    assert np.mean(right) == pytest.approx(result(folder)["accuracy"], abs=0.006)


def test_every_result_opens_and_reports(stored, tmp_path):
    runs, rounds, _ = api.load_runs(stored())
    assert (len(runs), len(rounds)) == (len(NAMES), 6 * len(NAMES))
    assert all(row.accuracy == result(Path(row.folder))["accuracy"] for row in runs.itertuples())
    report.main([str(tmp_path / "stored"), "--out", str(tmp_path / "out"), "--limit", "1"])
    assert len((tmp_path / "out" / "summary.csv").read_text().splitlines()) == 1 + len(NAMES)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in CHANGED])
def test_an_unchanged_computation_resumes_to_what_its_release_gave(
    stored, train, sefl_train, tmp_path, name
):
    folder, moved = stored(f"{name}/"), [f"cache_dir={tmp_path}/cache"]
    if name == "hfl":
        MAKER["write_sparse_resnet"](tmp_path / "sparse.safetensors")
        moved.append("encoder.weights=sparse.safetensors")
    sefl_train(f"resume={folder}/broken", *moved)
    resumed, expected = (train.Run(folder / own) for own in ("broken", "finished"))
    same = ("uplink_bytes", "downlink_bytes", "simulated_seconds", "energy_joules", "local_steps")
    # Another processor rounds otherwise, which a coder turns into a few bytes.
    exactness = 0.01 if name in ("sefl_adaptive", "fedavg-coded") else 1e-12
    assert [resumed.result[key] for key in same] == pytest.approx(
        [expected.result[key] for key in same], rel=exactness
    )
    if name != "sefl_adaptive":
        torch.testing.assert_close(resumed.weights, expected.weights, atol=1e-2, rtol=1e-2)
    assert resumed.result["accuracy"] == pytest.approx(expected.result["accuracy"], abs=0.05)


@pytest.mark.parametrize("name", CHANGED)
def test_a_changed_computation_is_left_whole_and_names_its_release(stored, sefl_train, name):
    folder = stored(f"{name}/")
    before = files(folder / "broken"), files(folder / "finished")
    with pytest.raises(SystemExit, match=r"left as it is.*under sefl-lightning 0\.2\.0"):
        sefl_train(f"resume={folder}/broken", "cache_dir=cache")
    sefl_train(f"resume={folder}/finished", "cache_dir=cache")
    assert (files(folder / "broken"), files(folder / "finished")) == before


@pytest.mark.parametrize("method", ["sefl", "ftfl"])
def test_the_first_releases_checkpoint_resumes_to_what_a_fresh_run_gives(
    stored, train, sefl_train, method
):
    fresh, folder = train(*SETTINGS, f"method={method}"), stored(f"broken-{method}", "0.1.0")
    sefl_train(f"resume={folder}", "cache_dir=cache")
    resumed = train.Run(folder)
    assert resumed.table("messages") == fresh.table("messages")
    assert resumed.result["config_hash"] == fresh.result["config_hash"]
    torch.testing.assert_close(resumed.weights, fresh.weights, atol=1e-2, rtol=1e-2)


def test_a_finished_run_takes_more_rounds_and_is_inverted(stored, sefl_train, monkeypatch, capsys):
    sefl_train(f"resume={stored('fedavg/finished')}", "rounds=7", "cache_dir=cache")
    assert "7 rounds" in capsys.readouterr().out
    monkeypatch.setattr(
        sys, "argv", ["sefl-invert", str(stored("sefl/finished")), "cache_dir=cache"]
    )
    invert.main()
    assert "identified" in capsys.readouterr().out


def test_a_result_is_never_averaged_with_another_releases(stored, train):
    fresh = train(*SETTINGS, "seed=1")
    runs, rounds, summary = api.load_runs(stored("finished", "0.1.0"), fresh.folder)
    assert (len(runs), len(rounds), len(summary)) == (2, 12, 2)


@pytest.mark.parametrize("group", COMPONENTS)
def test_an_id_names_one_class_of_its_group(group):
    targets = {option["_target_"] for option in built_in(group).values()}
    assert len(set(map(component_id, targets))) == len(targets)
