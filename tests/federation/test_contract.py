import shutil
from pathlib import Path

import pytest

from sefl_lightning.federation.orchestrator import Orchestrator

RSU = ("topology=rsu", "topology.stations=2", "topology.range=5000", "mobility=static")


@pytest.fixture
def toy(train, tmp_path):
    def call(name, *overrides, **options):
        own = tmp_path / "own"
        (own / "method").mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(__file__).with_name("toy_methods.py"), own)
        (own / "method" / f"{name.lower()}.yaml").write_text(f"_target_: toy_methods.{name}")
        return train(f"--config-dir={own}", f"method={name.lower()}", *overrides, **options)

    return call


def tally(run):
    return run.weights["head.0.bias"].item()


@pytest.mark.parametrize(
    ("policy", "worth"),
    [
        ("none", lambda late: 1),
        ("drop", lambda late: late <= 2),
        ("weight", lambda late: 0.1**late),
    ],
)
def test_late_messages_arrive_in_their_round_with_eq_11s_weight(toy, policy, worth):
    run = toy("Tally", f"policy={policy}", "channel.threshold=0.2", "rounds=12")
    sent = [(int(row["round"]), int(row["staleness"]), row) for row in run.messages(kind="count")]
    assert max(late for _, late, _ in sent) > 2
    assert tally(run) == pytest.approx(
        sum(worth(late) for round, late, _ in sent if round + late <= 12)
    )
    assert all(float(row["weight"]) == pytest.approx(float(worth(late))) for _, late, row in sent)
    assert run.result["uplink_bytes"] == 5 * 12 * 4
    assert sum(run.result["messages"].values()) == 5 * 12


def test_all_methods_meet_the_same_network(toy, train):
    runs = toy("Tally", "channel.threshold=0.3"), train("channel.threshold=0.3")
    first, second = ([row["staleness"] for row in run.messages(sender="vehicle")] for run in runs)
    assert first == second and set(first) != {"0"}


def test_exchanges_are_counted_in_one_row_for_each_vehicle_round_and_kind(toy):
    run = toy("Split")
    assert [row["bytes"] for row in run.messages(kind="activations")] == ["120"] * 20
    assert [row["bytes"] for row in run.messages(kind="gradients")] == ["60"] * 20
    assert (run.result["uplink_bytes"], run.result["downlink_bytes"]) == (20 * 124, 20 * 68)


def test_two_tiers_combine_at_the_station_and_one_tier_forwards(toy):
    tiered, flat = (toy(name, *RSU, "channel=ideal") for name in ("TwoTier", "Tally"))
    assert tally(tiered) == tally(flat) == 20
    backhaul = [(row["round"], row["bytes"]) for row in tiered.messages(sender="rsu", kind="count")]
    assert backhaul == [("2", "4"), ("2", "4"), ("4", "4"), ("4", "4")]
    assert sum(int(row["bytes"]) for row in flat.messages(sender="rsu", kind="count")) == 20 * 4
    # To the cloud and back takes 100 ms each way.
    assert tiered.result["simulated_seconds"] == pytest.approx(2 * 0.2, rel=1e-3)


def test_a_quorum_closes_a_round_and_slow_vehicles_stay_busy(toy):
    fixed = ("channel.level_delay=[1,1.4,4.9,99]", "channel.distance_delay=0", "channel.jitter=0")
    run = toy("Buffered", *fixed, "mobility.speed=[15,15]", "vehicles=4", "policy=none")
    # Vehicles 0 and 1 fill three rounds of 1.4 s. Then 2 arrives at 4.9 s, and 0 at 5.2 s.
    clock = [float(row["simulated_seconds"]) for row in run.table("rounds")]
    assert clock == pytest.approx([1.4, 2.8, 4.2, 5.2], abs=1e-3)
    assert [(row["round"], row["staleness"]) for row in run.messages(sender="vehicle-2")] == [
        ("1", "3")
    ]
    assert tally(run) == 8


def test_vehicles_keep_their_state_and_their_model_through_rounds_without_a_broadcast(toy):
    run = toy("Forgetful", "channel=ideal", "rounds=5")
    assert {row["round"] for row in run.messages(receiver="vehicle")} == {"3"}
    assert tally(run) == 3 * 5 + 5 * (1 + 15) + 5 * (1 + 15 + 15)


def test_a_method_can_size_its_uploads_to_the_link_and_the_budget(toy):
    run = toy("Thrifty", "channel.threshold=0.01", "budget_mib=0.5", "rounds=8", "vehicles=4")
    assert [int(row["bytes"]) for row in run.messages(round=1)] == [62_500, 25_000, 6_250, 1_250]
    assert 0.45 * 2**20 < run.result["uplink_bytes"] <= 0.5 * 2**20


def test_vehicles_short_of_memory_are_sent_the_model_but_send_nothing(toy):
    run = toy("Tally", "vehicles=10", "channel=ideal", "hardware.memory_gib=[0.0001,0.002]")
    able = sum(float(row["memory_gib"]) >= 1 / 1024 for row in run.table("vehicles"))
    assert 0 < able < 10 and tally(run) == 4 * able
    assert len(run.messages(receiver="vehicle")) == 40


@pytest.mark.parametrize("name", ["Buffered", "Forgetful", "TwoTier"])
def test_each_resumes_to_the_same_result(toy, tmp_path, monkeypatch, name):
    settings = (*RSU, "channel.threshold=0.3", "rounds=7", "checkpoint_seconds=0")
    unbroken = toy(name, *settings)
    start = Orchestrator.on_train_batch_start
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(
            Orchestrator,
            "on_train_batch_start",
            lambda self, *_: start(self) if self.round < 3 else exit(),
        )
        toy(name, *settings, folder=tmp_path / "broken")
    assert toy(name, *settings, folder=tmp_path / "broken").contents() == unbroken.contents()


def test_a_relay_is_sent_the_model_only_when_it_has_a_vehicle_to_serve(toy):
    run = toy("Tally", "topology=rsu", "topology.range=5000")
    fed = {(row["round"], row["receiver"]) for row in run.messages(sender="server")}
    assert fed == {(row["round"], row["sender"]) for row in run.messages(receiver="vehicle")}
    assert 4 < len(fed) <= 4 * 5
