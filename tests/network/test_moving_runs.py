"""Downloads and late uploads, in whole runs."""

from collections import Counter

import pytest
import torch

SLOW = ("method=fedavg", "partition=iid", "channel=wave", "channel.hard_range=true")
BUDGETED = ("budget_mib=0.1", "method.server_epochs=1", "method.scout_width=4", "method.width=8")


@pytest.fixture
def drives(write_trace, tmp_path):
    """Vehicle 0 stands by the unit at 0. Vehicle 1 is at the given x in each second."""

    def call(x, units=(0,)):
        steps = {time: {0: (0, 5, 0), 1: (x(time), 0, 10)} for time in range(200)}
        (tmp_path / "units.csv").write_text("x,y\n" + "".join(f"{own},0\n" for own in units))
        files = (f"mobility.trace={write_trace(steps)}", f"topology.file={tmp_path}/units.csv")
        road = ("mobility=trace", "topology=rsu", "vehicles=2", "channel.mbps=0.1")
        return (*SLOW, *road, *files, "round_seconds=40", "channel.beacon_hz=0")

    return call


def leaves_and_returns(time):
    """It passes 300 m just after round 2 begins, and is back for round 3."""
    return 250 + max(0, 100 - 25 * abs(time - 43))


@pytest.mark.parametrize("downlink", ["unicast", "broadcast"])
def test_a_vehicle_that_misses_its_download_sits_the_round_out(resumes_exactly, drives, downlink):
    run = resumes_exactly(*drives(leaves_and_returns), f"downlink={downlink}", after=1)
    assert run.column("selected") == [2, 1, 2, 2]
    assert [row["round"] for row in run.messages(sender="vehicle-1")] == ["1", "3", "4"]
    if downlink == "unicast":
        missed, whole, *_ = run.messages(receiver="vehicle-1")
        assert missed["fate"] == "missed" and 0 < int(missed["bytes"]) < int(whole["bytes"])


def test_a_download_is_handed_over(train, drives):
    run = train(*drives(leaves_and_returns, units=(0, 590)))
    assert run.column("selected") == [2] * 4
    assert run.messages(receiver="vehicle-1")[0]["sender"] == "rsu-1" and run.result["handovers"]


def test_a_lost_upload_pays_only_for_what_was_sent(train, drives):
    run = train(*drives(lambda time: 290 + 10 * time), "rounds=1")
    whole, lost = run.messages(sender="vehicle")
    assert lost["fate"] == "lost" and 0 < int(lost["bytes"]) < int(whole["bytes"]) / 2


@pytest.mark.parametrize("codec", ["none", "quantised"])
def test_a_broadcast_is_counted_once_for_each_station(train, codec):
    same = ("method=fedavg", "channel=ideal", f"codec={codec}", "selection.fraction=0.6")
    each, once = train(*same), train(*same, "downlink=broadcast")
    torch.testing.assert_close(each.weights, once.weights, atol=0, rtol=0)
    largest = [
        max(int(row["bytes"]) for row in each.messages(round=round, sender="server"))
        for round in range(1, 5)
    ]
    assert [int(row["bytes"]) for row in once.messages(receiver="broadcast")] == largest
    assert once.result["downlink_bytes"] == sum(largest)


def test_a_late_upload_keeps_its_radio_busy_and_counts_only_once_it_has_ended(resumes_exactly):
    spread = ("mobility=static", "mobility.radius=330", "channel.range=300", "vehicles=6")
    late = ("channel.hard_range=false", "channel.threshold=0.2", "policy=none", "rounds=10")
    run = resumes_exactly(*SLOW, *spread, *late, after=3)
    clock, free = [0, *run.column("simulated_seconds")], Counter()
    assert run.result["messages"]["late"] and min(run.column("selected")) < 6
    for row in run.messages(sender="vehicle"):
        round, start = int(row["round"]), clock[int(row["round"]) - 1]
        assert start >= free[row["sender"]]
        free[row["sender"]] = end = start + float(row["seconds"])
        if row["fate"] == "late" and round + int(row["staleness"]) <= 10:
            assert clock[round + int(row["staleness"])] >= end


@pytest.mark.parametrize("downlink", ["unicast", "broadcast"])
def test_missed_downloads_do_not_break_a_budget(train, drives, downlink):
    def leaves_each_round(time):
        return 250 if 0 < time < 40 else 299.9 + 5 * min(time % 40, 40 - time % 40)

    settings = (*drives(leaves_each_round), "method=sefl_adaptive", *BUDGETED, "round_seconds=40")
    run = train(*settings, f"downlink={downlink}")
    assert run.result["uplink_bytes"] + run.result["downlink_bytes"] <= 0.1 * 2**20
    if downlink == "unicast":
        missed, rest = run.messages(round=4, receiver="vehicle-1")
        (whole,) = run.messages(round=4, receiver="vehicle-0")
        assert int(missed["bytes"]) + int(rest["bytes"]) == int(whole["bytes"])
