from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

from sefl_lightning.cli.report import main
from sefl_lightning.core.errors import InputError
from sefl_lightning.report.build import kinds_of
from sefl_lightning.report.frames import load_runs

REGRESSION = {"objective.name": "regression"}


def test_report_of_a_real_regression(sefl_train, tmp_path):
    example, run, out = Path(__file__).parents[2] / "examples/speed", tmp_path / "a", tmp_path / "b"
    options = "method=fedavg data=drives model=forecaster rounds=2 local_steps=1 logger=csv"
    sefl_train(f"--config-dir={example}", *options.split(), f"hydra.run.dir={run}")
    main([str(run), "--out", str(out), "--target", "50"])
    (row,) = pd.read_csv(out / "summary.csv").to_dict("records")
    last = pd.read_csv(run / "rounds.csv").iloc[-1]
    assert (row["rmse"], row["test_loss"]) == approx((last["test_rmse"], last["test_loss"]))
    assert (row["settings.local_steps"], row["local_steps"]) == (1, last["local_steps"])
    assert row["rounds_to_50.0"] == 1
    names = {path.stem for path in out.iterdir()}
    assert {"rmse-against-rounds", "losses-by-round", "scores-by-round", "worst-vehicle"} <= names
    assert not names & {"confusion", "partition", "per-class", "logged-by-round"}
    assert "ccuracy" not in (out / "results.tex").read_text()


def test_lower_is_better_for_targets_differences_and_the_front(add_run, made):
    add_run("sefl", curve=[9, 5, 3], keys=REGRESSION)
    add_run("tfl", curve=[9, 8, 4], keys=REGRESSION, cost=2)
    add_run("hfl", curve=[4, 3, 2], keys=REGRESSION, cost=3)
    assert [row[1:4] for row in made("to-target", [5])[0].rows] == [
        ["5", "1/1", rounds] for rounds in ("2.0", "3.0", "1.0")
    ]
    (differences,) = made("differences")
    assert (differences.header[3], differences.rows[0][3]) == ("RMSE", "−1.00")
    assert made("pareto")[0].axes[0].lines[0].get_xydata().tolist() == [[12, 3], [36, 2]]
    assert made("worst-vehicle")[0].rows[0][-1] == "0.900"


def test_a_sweep_is_drawn_in_the_metrics_own_unit(add_run, made):
    for threshold, score in ((0.3, 250), (1, -40)):
        add_run(curve=[score], keys=REGRESSION | {"channel.threshold": threshold})
    (axes,) = made("rmse-by-threshold")[0].axes
    low, high = axes.get_ylim()
    assert axes.lines[0].get_ydata().tolist() == [250, -40] and low < -40 and high > 250


def test_default_targets_are_for_accuracy_alone(add_run, study):
    add_run(keys=REGRESSION)
    assert "to-target" not in [kind.name for kind in kinds_of(study(), None)]


def test_objectives_on_one_data_set_stay_apart(add_run, runs):
    add_run(curve=[0.9])
    with pytest.raises(InputError, match="target 5 is no accuracy"):
        load_runs(runs, targets=[5])
    add_run("tfl", curve=[3], keys=REGRESSION)
    summary = load_runs(runs, targets=[5]).summary.fillna(-1)
    assert summary[["setting", "headline", "seeds_reaching_5"]].to_numpy().tolist() == [
        ["SeFL", "accuracy", -1],
        ["TFL", "rmse", 1],
    ]


def test_logged_metrics_and_losses_get_curves(add_run, made):
    add_run("sefl", logged={"drift": [3, 4]})
    add_run("tfl")
    (logged,), (losses,) = made("logged-by-round"), made("losses-by-round")
    (axes,) = logged.axes
    assert (axes.get_ylabel(), axes.lines[0].get_ydata().tolist()) == ("drift", [3, 4])
    assert [text.get_text() for text in logged.legends[0].texts] == ["SeFL"]
    assert losses.axes[0].lines[0].get_ydata().tolist() == [1, 0.5]
