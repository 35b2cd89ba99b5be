"""Selection rules in whole runs."""

import sys
from collections import Counter
from pathlib import Path

import pytest

from sefl_lightning.cli import report

EXAMPLE = f"--config-dir={Path(__file__).parents[2] / 'examples' / 'scheduler'}"
HIGHWAY = (
    *("method=fedavg", "vehicles=8", "partition=iid", "mobility=highway", "channel=radio"),
    *("topology=rsu", "topology.stations=3"),
)
RULES = """
import numpy as np
from sefl_lightning.federation.schedule import Schedule

SEEN = []

class Fixed:
    def __init__(self, allot):
        self.allot = allot

    def __call__(self, candidates, rng):
        SEEN.append((candidates.round, candidates.loss, candidates.fates, candidates.last_fate))
        return Schedule([0, 1], **self.allot)
"""
STILL = ("method=fedavg", "partition=iid", "vehicles=2", "mobility=static", "mobility.radius=200")


@pytest.fixture
def fixed(train, tmp_path):
    (tmp_path / "own" / "selection").mkdir(parents=True)
    (tmp_path / "own" / "fixed_rule.py").write_text(RULES)
    sys.modules.pop("fixed_rule", None)

    def call(allot, *overrides):
        yaml = f"_target_: fixed_rule.Fixed\nallot: {allot}"
        (tmp_path / "own" / "selection" / "fixed.yaml").write_text(yaml)
        return train("--config-dir=own", "selection=fixed", *STILL, *overrides)

    return call


def test_a_rule_is_called_once_a_round_and_sees_losses_and_fates(fixed):
    run = fixed({}, "channel=ideal")
    rounds, losses, fates, last = zip(*sys.modules["fixed_rule"].SEEN, strict=True)
    assert rounds == (1, 2, 3, 4, 5)
    assert [own.mean() for own in losses[1:]] == pytest.approx(run.column("train_loss"), rel=1e-3)
    assert [own["on_time"][0] for own in fates] == [0, 1, 2, 3, 4]
    assert [own[1] for own in last] == ["", *["on_time"] * 4]
    assert [row["bytes"] for row in run.messages(kind="status")] == ["4"] * 8


def test_allotted_epochs_train_as_the_runs_own_would(fixed):
    one, three = (fixed({}, "channel=ideal", f"local_epochs={count}") for count in (1, 3))
    assert fixed({"epochs": 3}, "channel=ideal").contents()["model"] == three.contents()["model"]
    mixed = fixed({"epochs": [1, 3]}, "channel=ideal")
    joules = [
        [row["energy_joules"] for row in run.table("vehicles")] for run in (one, three, mixed)
    ]
    assert joules[2] == [joules[0][0], joules[1][1]]


def test_allotted_power_and_band_reach_the_radio(fixed):
    def seconds(allot, *overrides):
        run = fixed(allot, "channel=radio", "channel.snr_floor_db=-50", "rounds=1", *overrides)
        return [float(row["seconds"]) for row in run.messages(kind="model", sender="vehicle")]

    even, quiet, uneven = map(seconds, ({}, {"power_dbm": [0, 23]}, {"band_share": [1, 9]}))
    assert quiet[0] > 1.2 * even[0]
    assert uneven[1] < 0.8 * even[1]


@pytest.mark.parametrize("rule", ["fedcs", "power_of_choice"])
def test_a_built_in_rule_resumes_exactly_and_pays_for_what_it_asks(resumes_exactly, rule):
    run = resumes_exactly(*HIGHWAY, f"selection={rule}", "selection.fraction=0.5", "rounds=6")
    assert {row["bytes"] for row in run.messages(kind="status")} == {"4"}
    assert run.result["uplink_bytes"] == sum(
        int(row["bytes"]) for row in run.messages(sender="vehicle")
    )


def test_fedcs_leaves_out_the_slow_links_and_needs_a_deadline(train, refusal):
    run = train("method=fedavg", "selection=fedcs", "selection.deadline_seconds=0.05")
    senders = Counter(row["sender"] for row in run.messages(kind="model", sender="vehicle"))
    assert senders == dict.fromkeys(("vehicle-0", "vehicle-1", "vehicle-4"), 4)
    assert "Set selection.deadline_seconds" in refusal("method=fedavg", "selection=fedcs")


def test_the_example_resumes_exactly_and_shares_a_figure_with_its_baselines(
    resumes_exactly, train, tmp_path
):
    run = resumes_exactly(EXAMPLE, *HIGHWAY, "selection=loss_and_dwell", "rounds=6", after=3)
    assert run.result["participation"] > 0.5
    baselines = [
        train(*HIGHWAY, f"selection={rule}", "selection.fraction=0.5", "rounds=6")
        for rule in ("random", "power_of_choice")
    ]
    assert run.column("in_range") == baselines[0].column("in_range")
    folders = [str(own.folder) for own in (run, *baselines)]
    report.main([*folders, "--out", str(tmp_path / "report"), "--limit", "2"])
    assert len(list((tmp_path / "report").glob("*-against-rounds*.png"))) == 1
    assert len((tmp_path / "report" / "summary.csv").read_text().splitlines()) == 1 + 3
