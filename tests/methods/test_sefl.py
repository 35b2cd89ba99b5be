import numpy as np
import pytest
import torch
from torch import nn

from sefl_lightning.core.randomness import keyed_rng
from sefl_lightning.training.batches import epoch_batches

ROW_BYTES = 50 * 4 + 4
HEAVY_LOSS = (
    "channel.reliability=0",
    "channel.retry_decay=1",
    "channel.level_loss=[0.8,0.8,0.8,0.8]",
)


@pytest.mark.parametrize("standardise", [True, False])
def test_the_server_trains_as_alg_3_with_stale_rows_weighted(train, built, standardise):
    run = train("policy=weight", "channel.threshold=0.3", f"method.standardise={standardise}")
    method, holdings = built[0].method, built[0].holdings
    labels = torch.from_numpy(method.task.data.corpus.labels)
    shares = [np.array_split(rows, 4) for rows in holdings]
    head, store = nn.Linear(50, 12).double(), {}
    weight, bias = torch.zeros(12, 50).double(), torch.zeros(12).double()
    for round in range(1, 5):
        for message in run.messages(kind="features"):
            sent, late = int(message["round"]), int(message["staleness"])
            if sent + late == round:
                store |= dict.fromkeys(shares[int(message["sender"][-1])][sent - 1], 0.1**late)
        rows = np.array(sorted(store))
        x, worth = method.inputs(rows).double(), torch.tensor([store[row] for row in rows])
        torch.testing.assert_close(x.norm(dim=1), torch.ones(len(x)).double(), atol=1e-6, rtol=0)
        variance = x.var(dim=0, correction=0)
        mean, deviation = (
            (x.mean(0), (variance + variance.mean() / 100).sqrt()) if standardise else (0 * x[0], 1)
        )
        head.load_state_dict({"weight": weight * deviation, "bias": bias + weight @ mean})
        optimizer, rng = (
            torch.optim.SGD(head.parameters(), 0.01, momentum=0.9),
            keyed_rng(0, "server", round - 1),
        )
        for batch in np.vstack([epoch_batches(len(rows), 64, rng) for _ in range(5)]):
            batch = batch[batch >= 0]
            losses = nn.functional.cross_entropy(
                head((x[batch] - mean) / deviation), labels[rows[batch]], reduction="none"
            )
            optimizer.zero_grad()
            (
                (losses * worth[batch]).mean()
                + 1e-4 * sum(p.square().sum() for p in head.parameters())
            ).backward()
            optimizer.step()
        weight = head.weight.detach() / deviation
        bias = head.bias.detach() - weight @ mean
    assert min(store.values()) < 1
    assert (run.weights["head.1.weight"] - weight).norm() < 1e-3 * weight.norm()
    assert (run.weights["head.1.bias"] - bias).norm() < 1e-3 * bias.norm()


def test_lost_features_are_sent_again_and_every_attempt_is_paid_for(train, built):
    run = train(*HEAVY_LOSS, "rounds=10", "channel.threshold=100")
    stored = built[0].method.row_weights > 0
    for vehicle, rows in enumerate(built[0].holdings):
        unsent = len(rows)
        for message in run.messages(sender=f"vehicle-{vehicle}"):
            share = -(-unsent // (11 - int(message["round"])))
            attempts = int(message["bytes"]) / (share * ROW_BYTES)
            assert attempts == 4 if message["fate"] == "lost" else attempts in (1, 2, 3, 4)
            unsent -= share * (message["fate"] != "lost")
        assert stored[rows].sum() == len(rows) - unsent
    assert run.result["messages"]["lost"] > 10


def test_a_round_lasts_as_long_as_its_slowest_vehicle_on_time_plus_the_server(train, built):
    slow = ("hardware.vehicle_tflops=[1e-5,1e-5]", "hardware.server_tflops=1e-5")
    run = train("channel.threshold=0.4", *slow)
    encoder_flops = 2 * (10 * 12 * 12 * 75 + 20 * 2 * 2 * 250 + 20 * 50)
    messages, clock = run.messages(kind="features"), 0
    for round, row in enumerate(run.table("rounds"), start=1):
        down = {
            m["receiver"]: float(m["seconds"]) for m in run.messages(kind="model", round=round - 1)
        }
        finishes = [
            down.get(m["sender"], 0)
            + int(m["bytes"]) / ROW_BYTES * encoder_flops / 1e7
            + float(m["seconds"])
            for m in run.messages(kind="features", round=round, fate="on_time")
        ]
        arrived = [m for m in messages if int(m["round"]) + int(m["staleness"]) <= round]
        stored = sum(int(m["bytes"]) / ROW_BYTES for m in arrived)
        clock += max(finishes, default=0.4) + 5 * stored * 3 * (2 * 50 * 12) / 1e7
        assert float(row["simulated_seconds"]) == pytest.approx(clock)


@pytest.mark.parametrize(
    "network",
    [
        ("topology=rsu", "mobility=grid", "mobility.side=1000", "channel=wave", "selection=dwell"),
        (
            "topology=rsu",
            "mobility=grid",
            "mobility.side=1000",
            "channel=radio",
            "partition=spatial",
        ),
        ("channel=radio",),
    ],
)
def test_it_runs_unchanged_over_other_networks(train, network):
    run = train(*network)
    relayed = sum(int(row["bytes"]) for row in run.messages(kind="features", sender="rsu"))
    assert relayed == (480 * ROW_BYTES if "topology=rsu" in network else 0)
    assert run.result["accuracy"] > 3 / 12


@pytest.mark.slow
def test_real_signs_are_learnt_from_a_pretrained_resnet(train, real_data):
    gtsrb = ("data=gtsrb", f"data.root={real_data}/gtsrb-sixth.zip", "rounds=20")
    result = train(*gtsrb, "encoder=resnet18", "encoder.image_size=224").result
    assert (result["train_samples"], result["test_samples"]) == (5228, 2105)
    assert result["accuracy"] >= 0.73
