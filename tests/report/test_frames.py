import json
import math
import shutil

import pytest
from scipy import stats

from sefl_lightning.core.errors import InputError
from sefl_lightning.report.frames import load_runs


def test_interval_is_students(add_run, runs):
    scores = [0.61, 0.7, 0.82]
    for seed, score in enumerate(scores):
        add_run(seed=seed, curve=[0.1, score])
    (row,) = load_runs(runs).summary.to_dict("records")
    low, high = stats.ttest_1samp(scores, 0).confidence_interval(0.95)
    assert row["seeds"] == 3
    assert row["accuracy"] == pytest.approx(0.71)
    assert row["accuracy_ci95"] == pytest.approx((high - low) / 2)


def test_one_run_has_its_own_numbers_and_no_interval(add_run, runs):
    add_run(curve=[0.9, 0.5])
    (row,) = load_runs(runs).summary.to_dict("records")
    expected = {
        "accuracy": 0.5,  # The last round's, not the best.
        "traffic_bytes": 8 * 2**20,
        "setup_bytes": 50 * 2**20,
        "seconds_a_round": 10,
        "compute_seconds_a_round": 2,
        "joules_a_round": 7,
        "lost_share": 1 / 4,
        "worst_class_accuracy": 1 / 4,
        "mean_class_accuracy": (1 / 4 + 14 / 16) / 2,
        "worst_vehicle_accuracy": 0.6,  # The vehicle without validation images has no score.
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected)
    assert math.isnan(row["accuracy_ci95"])


def test_class_without_test_images_is_not_the_worst(add_run, runs):
    add_run(classes=["a", "b", "never tested"])
    assert load_runs(runs).summary["worst_class_accuracy"].tolist() == [0.25]


@pytest.mark.parametrize("key", ["data.root", "data.split", "encoder.image_size", "brand.new"])
def test_settings_are_never_averaged_and_labels_tell_them_apart(add_run, runs, key):
    add_run(seed=0)
    add_run(seed=1, keys={key: "other"})
    summary = load_runs(runs).summary
    assert summary["seeds"].tolist() == [1, 1]
    assert f"SeFL, {key}=other" in set(summary["setting"])
    assert summary["setting"].is_unique


def test_labels_leave_out_what_follows_from_the_method(add_run, runs):
    for method in ("tfl", "sefl"):
        add_run(method)
    assert load_runs(runs).summary["setting"].tolist() == ["SeFL", "TFL"]
    add_run("tfl", keys={"policy": "none"})
    labels = load_runs(runs).summary["setting"].tolist()
    assert labels == ["SeFL", "TFL (policy=drop)", "TFL (policy=none)"]


def test_a_run_found_twice_counts_once(add_run, runs, caplog):
    folder = add_run(root=runs / "a")
    shutil.copytree(folder, runs / "b")
    add_run(root=runs / "c", curve=[0.5, 0.7])
    (runs / "a" / "loop").symlink_to(runs)
    frames = load_runs(runs, folder)
    assert frames.summary["seeds"].tolist() == [1]
    assert len(frames.rounds) == 2
    assert caplog.text.count("repeats") == 2
    assert caplog.text.count("differ in accuracy") == 1


def test_rows_past_the_result_are_ignored(add_run, runs):
    folder = add_run(curve=[0.1, 0.2])
    longer = add_run(curve=[0.1, 0.2, 0.99], root=runs.parent / "elsewhere")
    (folder / "rounds.csv").write_text((longer / "rounds.csv").read_text() + "4,0.")
    frames = load_runs(runs, targets=[0.9])
    assert frames.rounds["round"].tolist() == [1, 2]
    assert frames.summary["seeds_reaching_0.9"].tolist() == [0]


def test_cost_to_target_is_empty_unless_every_seed_got_there(add_run, runs):
    add_run(seed=0, curve=[0.5, 0.9, 0.4])
    add_run(seed=1, curve=[0.2, None, 0.6])
    (row,) = load_runs(runs, targets=[0.5, 0.9]).summary.to_dict("records")
    assert (row["seeds_reaching_0.5"], row["rounds_to_0.5"]) == (2, (1 + 3) / 2)
    assert row["traffic_bytes_to_0.5"] == 8 * 2**20
    assert row["seeds_reaching_0.9"] == 1
    assert math.isnan(row["rounds_to_0.9"])


def edited(**fields):
    return lambda text: json.dumps(json.loads(text) | fields)


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("result.json", lambda text: text[:40], "corrupt or not ours"),
        ("result.json", lambda text: "[]", "corrupt or not ours"),
        ("result.json", edited(accuracy=math.nan), "corrupt or not ours"),
        ("result.json", edited(format_version=3), "later release"),
        ("result.json", edited(metrics={"accuracy": None}), "valid accuracy"),
        ("rounds.csv", lambda text: "\n".join(text.splitlines()[:2]), "short of its 2 rounds"),
        ("rounds.csv", lambda text: text[:-40], "short of its 2 rounds"),
        ("rounds.csv", lambda text: "", "corrupt"),
        ("rounds.csv", lambda text: text.replace("local_steps", "x"), "column local_steps"),
        ("confusion.csv", lambda text: text[:-2], "corrupt"),
        ("confusion.csv", lambda text: text.replace("1,1,", "1,7,"), "corrupt"),
    ],
)
def test_damaged_file_is_named(add_run, runs, name, damage, cause):
    path = add_run() / name
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=f"{name} is .*{cause}"):
        load_runs(runs)
