import copy

import torch
from torch import nn

SMALL = (
    *("method=hfl", "encoder=resnet18", "encoder.image_size=40", "encoder.pretrained=false"),
    *("trainer.precision=32-true", "inference_precision=fp32", "data.val_fraction=0.9"),
)


def test_split_gradients_match_those_of_the_unsplit_network(train, built):
    # Round 1 delivers the maps. Round 2 is then one plain step at rate 1, so it shows the gradient.
    one_step = (
        "optimizer.lr=1",
        "optimizer.momentum=0",
        "optimizer.weight_decay=0",
        "batch_size=600",
    )
    train(*SMALL, *one_step, "channel=ideal", "rounds=2", "vehicles=3", "partition=iid")
    method, holdings = built[0].method, built[0].holdings
    trained = copy.deepcopy(method.state_dict())
    method.load_state_dict(built[0].first_state)

    data, encoder = method.task.data, method.task.encoder
    rows = [row for own in holdings for row in own]
    unsplit = nn.Sequential(
        encoder.layers[: encoder.last_block].eval(), method.server.train(), method.model
    )
    scores = unsplit(encoder.preprocessing(torch.from_numpy(data.corpus.images.batch(rows, 40))))
    losses = nn.functional.cross_entropy(
        scores, torch.from_numpy(data.corpus.labels[rows]), reduction="none"
    )
    by_vehicle = torch.stack([part.mean() for part in losses.split([len(own) for own in holdings])])
    shares = torch.tensor([len(own) / len(rows) for own in holdings])

    # The server follows the vehicles' mean loss, and C2 is averaged by sample count.
    for prefix, loss in (("server", by_vehicle.mean()), ("model", by_vehicle @ shares)):
        for name, parameter in getattr(method, prefix).named_parameters(prefix):
            (gradient,) = torch.autograd.grad(loss, parameter, retain_graph=True)
            assert (parameter - trained[name] - gradient).norm() < 0.01 * gradient.norm(), name


def test_each_batch_crosses_in_one_row_a_round_and_late_maps_are_kept(train):
    run = train(*SMALL, "local_epochs=2", "rounds=5", "channel.threshold=0.2", "max_staleness=0")
    samples = [int(row["train_samples"]) for row in run.table("vehicles")]
    maps = run.messages(kind="maps")
    assert "late" in {row["fate"] for row in maps} and all(
        float(row["weight"]) == 1 for row in maps
    )
    assert run.messages(kind="model", fate="dropped")
    for vehicle, sent in enumerate(maps):
        rounds = range(2 + int(sent["staleness"]), 6)
        for kind, end in (("activations", "receiver"), ("gradients", "sender")):
            rows = run.messages(kind=kind, **{end: f"vehicle-{vehicle}"})
            expected = [(round, 2 * samples[vehicle] * 512 * 4) for round in rounds]
            assert [(int(row["round"]), int(row["bytes"])) for row in rows] == expected


def test_a_round_waits_for_every_exchange_that_the_server_used(train):
    run = train(*SMALL, "channel.threshold=0.3", "rounds=6")
    clock = [0, *(float(row["simulated_seconds"]) for row in run.table("rounds"))]
    crossings = list(
        zip(run.messages(kind="activations"), run.messages(kind="gradients"), strict=True)
    )
    assert len(crossings) > 10
    for down, up in crossings:
        round = int(up["round"])
        assert clock[round] - clock[round - 1] > float(down["seconds"]) + float(up["seconds"])
