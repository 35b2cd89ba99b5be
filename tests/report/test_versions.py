import json
import os
import zipfile
from pathlib import Path

import pandas as pd

from sefl_lightning.cli.report import main
from sefl_lightning.report.frames import load_runs


def finished_at(folder, seconds):
    os.utime(folder / "result.json", (seconds, seconds))


def test_code_is_named_only_where_one_option_has_several(add_run, runs, made):
    add_run("tfl", keys={"method.code": "t"})
    finished_at(add_run("sefl", 0, keys={"method.code": "z"}), 1e9)
    assert load_runs(runs).summary["setting"].tolist() == ["SeFL", "TFL"]
    add_run("sefl", 1, keys={"method.code": "a"})
    assert load_runs(runs).summary[["setting", "seeds", "method.code"]].to_numpy().tolist() == [
        ["SeFL (method.code=v1)", 1, "z"],
        ["SeFL (method.code=v2)", 1, "a"],
        ["TFL", 1, "t"],
    ]
    for name in ("accuracy-against-rounds", "pareto"):
        (figure,) = made(name)
        assert figure.legends[0].texts[1].get_text() == "SeFL (method.code=v2)"


def test_code_and_class_follow_an_option_along_an_axis(add_run, made):
    finished_at(add_run(keys={"encoder.name": "cnn", "encoder.code": "old"}), 1e9)
    for name in ("cnn", "mlp"):
        add_run(keys={"encoder.name": name, "encoder.code": name})
    (figure,) = made("traffic-by-encoder")
    ticks = [label.get_text() for label in figure.axes[0].get_xticklabels()]
    assert ticks == ["cnn\nv1", "cnn\nv2", "mlp"]


def test_engines_share_a_table_and_no_figure(add_run, made):
    finished_at(add_run(keys={"code": "old"}), 1e9)
    add_run(keys={"round_seconds": 10})
    (table,) = made("results")
    assert table.header[:2] == ["engine", "Method"]
    assert [row[0] for row in table.rows] == ["v1", "v2"]
    assert len(made("accuracy-against-rounds")) == 2


def test_runs_of_earlier_releases_are_reported_apart(tmp_path):
    for release in ("0.1.0", "0.2.0"):
        stored = zipfile.ZipFile(Path(__file__).parents[1] / f"run/release-{release}.zip")
        wanted = [name for name in stored.namelist() if name.endswith((".csv", ".json"))]
        stored.extractall(tmp_path / release, wanted)
    results = [json.loads(path.read_text()) for path in tmp_path.rglob("result.json")]
    frames = load_runs(tmp_path)
    assert sorted(frames.summary["accuracy"]) == sorted(one["accuracy"] for one in results)
    assert frames.summary["setting"].is_unique

    out = tmp_path / "out"
    main([f"{tmp_path}/0.1.0", f"{tmp_path}/0.2.0/sefl", "--out", str(out), "--limit", "1"])
    labels = [label[:18] for label in pd.read_csv(out / "summary.csv")["setting"]]
    assert labels == ["SeFL, engine=0.1.0", "SeFL, engine=0.2.0"]
    page = (out / "report.html").read_text()
    assert "newest" in next(
        line for line in page.splitlines() if "<td data-text>engine=0.2" in line
    )
