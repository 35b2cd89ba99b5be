import numpy as np
import pytest

CITY = ("method=fedavg", "topology=rsu", "mobility=grid", "channel=wave")


@pytest.fixture
def staggered(write_trace):
    """Five vehicles set off 20 s apart, and the trace lasts 100 s."""
    steps = {
        time: {own: (12 * (time - 20 * own), 0, 12) for own in range(5) if time >= 20 * own}
        for time in range(101)
    }
    return ("method=fedavg", "mobility=trace", f"mobility.trace={write_trace(steps)}")


def test_methods_whose_rounds_fit_meet_the_same_vehicles(train):
    runs = [
        train(*CITY, "vehicles=20", "partition=iid", own) for own in ("rounds=4", "method=ftfl")
    ]
    # 0.146 of the 360 s in which a vehicle crosses the map.
    assert all(run.column("simulated_seconds") == [53, 106, 159, 212] for run in runs)
    assert runs[0].table("positions")[20:] == runs[1].table("positions")[20:]
    assert runs[0].column("waiting_seconds") != runs[1].column("waiting_seconds")


def test_waiting_is_counted_apart(train):
    free, paced = train("method=fedavg"), train("method=fedavg", "round_seconds=100")
    assert free.result["waiting_seconds"] == free.result["round_seconds"] == 0
    for key in ("compute_seconds", "communication_seconds", "accuracy", "energy_joules"):
        assert paced.result[key] == pytest.approx(free.result[key], rel=1e-6)
    assert paced.result["waiting_seconds"] == pytest.approx(400 - free.result["simulated_seconds"])


def test_a_round_without_vehicles_is_all_waiting(train, staggered):
    units = ("topology=rsu", "topology.stations=1", "topology.range=60", "channel=wave")
    run = train(*staggered, *units, "rounds=19")
    waits, idle = np.diff([0, *run.column("waiting_seconds")]), np.equal(run.column("selected"), 0)
    # The cloud's model still crosses the backhaul.
    assert idle.any() and (waits[idle] > 5 - 0.11).all()


def test_later_rounds_catch_up_after_an_overrun(road, caplog):
    network = road(None, [0])
    network.round_seconds, clock = 10, []
    for round, seconds in enumerate([12, 3, 25, 1, 1], 1):
        network.advance(seconds)
        network.finish_round(round)
        clock.append(network.seconds)
    assert clock == [12, 20, 45, 46, 50] and network.waiting_seconds == 8
    assert caplog.text.count("does not fit in round_seconds") == 1


def test_the_default_spreads_the_rounds_over_a_trace(train, staggered, sefl_train, capsys):
    run = train(*staggered, "rounds=9", "channel=ideal")
    assert run.result["round_seconds"] == 10
    assert run.column("participation") == [0.2, 0.2, 0.4, 0.4, 0.6, 0.6, 0.8, 0.8, 1]
    printed = capsys.readouterr().out
    assert "100.0% of the vehicles with data took part" in printed and "cannot" not in printed
    with pytest.raises(SystemExit, match="cannot take more rounds"):
        sefl_train(f"resume={run.folder}", "rounds=10")


def test_a_fleet_that_cannot_take_part_is_named_before_training(train, staggered, capsys):
    run = train(*staggered, "round_seconds=0")
    warning, _, _ = capsys.readouterr().out.partition("Accuracy")
    assert "about 1 of the 5 vehicles" in warning and "round_seconds=auto, which is 20" in warning
    assert run.result["participation"] == 0.2


def test_a_clock_that_outlasts_its_trace_is_refused(refusal, train, staggered):
    assert "4 rounds of 30 s are longer" in refusal(*staggered, "round_seconds=30")
    assert train(*staggered, "round_seconds=30", "stop_seconds=60").result["rounds"] == 2
    assert "Set it to auto, or a number" in refusal("round_seconds=-1")


def test_an_upload_that_never_counts_is_no_participation(train):
    never = ("channel.level_loss=[0,0,1,0]", "channel.reliability=0", "channel.retry_decay=1")
    assert train("method=fedavg", *never, "policy=none").result["participation"] == 0.8


def test_a_paced_buffer_does_not_fall_ever_further_behind(train):
    run = train("method=fedbuff", "method.buffer=2", "round_seconds=10", "rounds=12")
    assert max(int(row["staleness"]) for row in run.messages(sender="vehicle")) == 2
