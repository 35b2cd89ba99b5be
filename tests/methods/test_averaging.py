import copy

import numpy as np
import pytest
import torch
import torchvision
from torch import nn

from sefl_lightning.core.randomness import keyed_rng
from sefl_lightning.federation.messages import Message
from sefl_lightning.methods.averaging import Averaging
from sefl_lightning.models.weights import weights_of
from sefl_lightning.training.batches import epoch_batches

RESNET = (
    "encoder=resnet18",
    "encoder.image_size=40",
    "encoder.pretrained=false",
    "trainer.precision=32-true",
)


def test_tfl_with_one_vehicle_is_plain_training_of_torchvisions_network(train, built):
    few = ("data.val_fraction=0.92", "batch_size=16", "optimizer.lr=0.001")
    run = train("method=tfl", *RESNET, *few, "vehicles=1", "channel=ideal", "rounds=1")
    data, (rows,) = built[0].method.task.data, built[0].holdings

    def torchvision_names(state):
        renamed = {
            key.removeprefix("model.").removeprefix("encoder."): value
            for key, value in state.items()
        }
        renamed = {
            key.replace("head.0.", "fc.").replace("head.", "fc."): value
            for key, value in renamed.items()
        }
        return {
            key.replace("_", ".", key.startswith("layer")): value for key, value in renamed.items()
        }

    network = torchvision.models.resnet18(num_classes=12).to(memory_format=torch.channels_last)
    network.load_state_dict(torchvision_names(built[0].first_state))
    optimizer = torch.optim.SGD(network.parameters(), 0.001, momentum=0.9, weight_decay=2e-4)
    # The same inputs to the bit: an untrained ResNet magnifies any rounding.
    normalise = built[0].method.task.encoder.preprocessing
    for batch in epoch_batches(len(rows), 16, keyed_rng(0, "vehicle", 0, 1)):
        pixels = torch.from_numpy(data.corpus.images.batch(rows[batch], 40))
        optimizer.zero_grad()
        scores = network(normalise(pixels))
        nn.functional.cross_entropy(
            scores, torch.from_numpy(data.corpus.labels[rows[batch]])
        ).backward()
        optimizer.step()

    expected, start = weights_of(network), torchvision_names(built[0].first_state)
    trained = torchvision_names(run.weights)
    for name, tensor in expected.items():
        assert (trained[name] - tensor).norm() < 0.001 * (tensor - start[name]).norm(), name


def test_models_are_averaged_by_samples_times_staleness_weight(train, built):
    train("method=fedavg", "rounds=1")
    method = built[0].method
    ones = {name: torch.ones_like(tensor) for name, tensor in weights_of(method.model).items()}
    fives = {name: 5 * tensor for name, tensor in ones.items()}
    method.aggregate(
        [Message("model", ones, samples=30), Message("model", fives, samples=100, weight=0.1)]
    )
    method.aggregate([])
    for tensor in weights_of(method.model).values():
        torch.testing.assert_close(tensor, torch.full_like(tensor, (30 * 1 + 10 * 5) / 40))


def test_a_late_update_comes_from_the_model_of_its_own_round(train, monkeypatch):
    broadcasts, late = [], []

    def echo(self, visits):
        broadcasts.append(copy.deepcopy(visits[0].model))
        self.send_models(
            visits, [{name: t + 1 for name, t in visit.model.items()} for visit in visits]
        )

    aggregate = Averaging.aggregate

    def watch(self, messages):
        for message in messages:
            origin = broadcasts[self.current_epoch - message.staleness]
            torch.testing.assert_close(message.tensors["head.bias"], origin["head.bias"] + 1)
            late.append(message.staleness)
        aggregate(self, messages)

    monkeypatch.setattr(Averaging, "on_vehicles", echo)
    monkeypatch.setattr(Averaging, "aggregate", watch)
    train("method=tfl", "channel.threshold=0.3", "rounds=10")
    assert set(late) == {0, 1, 2}


def test_a_diverged_update_is_reported_and_left_out(train, monkeypatch, capsys):
    send = Averaging.send_models

    def spoil(self, visits, models):
        models[2]["head.bias"][0] = torch.nan
        send(self, visits, models)

    monkeypatch.setattr(Averaging, "send_models", spoil)
    run = train("method=tfl")
    assert (
        run.result["messages"]["diverged"]
        == len(run.messages(sender="vehicle-2", fate="diverged"))
        == 4
    )
    assert all(tensor.isfinite().all() for tensor in run.weights.values())
    assert "Vehicle 2's update diverged" in capsys.readouterr().out


def test_two_tiers_that_meet_every_round_equal_fedavg(train):
    network = (
        "topology=rsu",
        "topology.range=5000",
        "mobility=static",
        "channel=ideal",
        "vehicles=9",
    )
    fleet = (*network, "partition=dirichlet", "topology.stations=3")
    flat, tiered = (
        train("method=fedavg", *fleet),
        train("method=hierfavg", "method.sync_every=1", *fleet),
    )
    assert len({row["receiver"] for row in tiered.messages(sender="vehicle")}) == 3
    torch.testing.assert_close(tiered.weights, flat.weights)


def test_the_choice_of_aggregator_changes_time_but_not_the_weights(train):
    fleet = (
        "method=flexible",
        "method.sync_every=2",
        "mobility=static",
        "vehicles=12",
        "topology.range=900",
    )
    cloud, rsu = train(*fleet, "topology.aggregator=cloud"), train(*fleet)
    torch.testing.assert_close(rsu.weights, cloud.weights, atol=0, rtol=0)
    assert rsu.result["simulated_seconds"] < cloud.result["simulated_seconds"]
    assert [row["aggregator"][:3] for row in rsu.table("rounds")] == ["", "rsu", "", "rsu"]


def test_a_failed_aggregator_loses_only_what_it_held(train):
    fleet = ("method=flexible", "method.sync_every=3", "rounds=9", "mobility=static", "vehicles=12")
    fleet += ("topology.stations=3", "topology.range=5000", "partition=iid")
    healthy = train(*fleet)
    victim = healthy.table("rounds")[2]["aggregator"]
    failed = train(*fleet, f"topology.failures=[[{victim.removeprefix('rsu-')},6]]")

    rows = {
        f"vehicle-{row['vehicle']}": int(row["train_samples"]) for row in failed.table("vehicles")
    }
    sent = failed.messages(sender="vehicle", receiver=victim, kind="model")
    held = [row for row in sent if int(row["round"]) > 3]
    assert {row["round"] for row in held} == {"4", "5"}
    assert failed.result["samples_lost_at_stations"] == sum(rows[row["sender"]] for row in held)
    assert failed.result["messages"] == healthy.result["messages"]
    later = {row["aggregator"] for row in failed.table("rounds")[5:]} - {""}
    assert later and victim not in later and "server" not in later


def test_the_cloud_aggregates_when_no_unit_is_eligible(train):
    fleet = ("method=flexible", "method.sync_every=2", "mobility=static", "topology.range=900")
    run = train(*fleet, "topology.max_delay=1e-6")
    assert run.result["cloud_fallbacks"] == run.result["global_rounds"] == 2


def test_ftfl_standardises_by_the_statistics_of_all_training_data(train, built):
    train("method=ftfl", "rounds=1")
    method = built[0].method
    features = method.onboard.features(method.task.data.split.train).double().numpy()
    variance = features.var(axis=0)
    assert method.standardiser.mean.numpy() == pytest.approx(features.mean(axis=0), abs=1e-6)
    assert method.standardiser.scale.numpy() == pytest.approx(
        1 / np.sqrt(variance + variance.mean() / 100), rel=1e-3
    )
