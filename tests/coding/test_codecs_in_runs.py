import pytest
import torch

from sefl_lightning.coding.weights import Half
from sefl_lightning.federation.orchestrator import Orchestrator

# The tiny network's matrices, and its vectors.
MATRICES, MATRIX_VALUES, VECTOR_VALUES = 4, 750 + 5000 + 1000 + 600, 10 + 20 + 50 + 12
WHOLE = 4 * (MATRIX_VALUES + VECTOR_VALUES)
HALVED = 4 * MATRICES + 2 * MATRIX_VALUES + 4 * VECTOR_VALUES


def test_a_vehicle_pays_for_the_changes_it_missed_or_the_whole_model_if_that_is_less(train):
    run = train("method=fedavg", "codec=fp16", "selection.fraction=0.4", "rounds=8")
    assert {int(row["bytes"]) for row in run.messages(sender="vehicle")} == {HALVED}
    held, sizes = {}, set()
    for row in run.messages(receiver="vehicle"):
        round, size = int(row["round"]), int(row["bytes"])
        assert size == min(HALVED * (round - held.get(row["receiver"], 0)), WHOLE)
        held[row["receiver"]] = round
        sizes.add(size)
    assert sizes == {HALVED, WHOLE}


def test_missed_changes_add_up(train):
    run = train("method=fedavg", "codec=topk", "selection.fraction=0.4", "rounds=8")
    held, shares = {}, []
    for row in run.messages(receiver="vehicle"):
        shares.append(int(row["bytes"]) / (int(row["round"]) - held.get(row["receiver"], 0)))
        held[row["receiver"]] = int(row["round"])
    assert max(shares) < 1.02 * min(shares) < WHOLE / 10


def test_the_server_and_the_vehicles_use_only_what_was_decoded(train, monkeypatch):
    untrained = train(
        "method=fedavg",
        "channel.reliability=0",
        "channel.retry_decay=1",
        "channel.level_loss=[1,1,1,1]",
    )
    monkeypatch.setattr(Half, "pack", lambda _, values, rng: bytes(2 * len(values)))
    blanked = train("method=fedavg", "codec=fp16")
    for name, tensor in blanked.weights.items():
        assert torch.equal(tensor, untrained.weights[name]) == (tensor.dim() > 1)


@pytest.mark.parametrize("method", ["fedavg", "scaffold", "sefl"])
def test_the_model_that_is_scored_is_the_one_that_vehicles_hold(train, monkeypatch, method):
    ended = []
    monkeypatch.setattr(Orchestrator, "on_fit_end", lambda self, *_: ended.append(self), False)
    train(f"method={method}", "codec=quantised", "codec.bits=3")
    held = ended[0].backhaul.offers[0].weights
    assert all(
        torch.equal(own, held[name]) for name, own in ended[0].method.model.state_dict().items()
    )


def test_a_deadline_is_judged_by_the_coded_size(train, refusal):
    tight = (
        "method=fedavg",
        "channel.deadline=total",
        "channel.threshold=0.002",
        "max_staleness=0",
    )
    assert "No upload could ever count" in refusal(*tight)
    instant = ("channel.delay_scale=0", "codec=topk")
    assert train(*tight, *instant).result["messages"]["on_time"] > 0


def test_two_tiers_take_a_codec(train):
    roadside = ("method=hierfavg", "mobility.side=1000", "method.sync_every=2")
    plain, coded = train(*roadside), train(*roadside, "codec=quantised", "codec.bits=12")
    torch.testing.assert_close(coded.weights, plain.weights, atol=1e-2, rtol=0)
    assert coded.result["uplink_bytes"] < 0.45 * plain.result["uplink_bytes"]
