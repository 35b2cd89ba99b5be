"""Each weight-sending rival beside its equations, written out on whole batches."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from sefl_lightning.federation.method import FederatedMethod

LR, STEPS, ROUNDS = 0.05, 2, 4
EXACT = (
    *(f"optimizer.lr={LR}", "optimizer.momentum=0", "optimizer.weight_decay=0"),
    *(f"local_epochs={STEPS}", "batch_size=1000"),
)


class Fleet:
    def __init__(self, orchestrator):
        method = orchestrator.method
        self.model = copy.deepcopy(method.model).to(memory_format=torch.contiguous_format)
        self.last = self.vector()
        first = {
            name: orchestrator.first_state[f"model.{name}"] for name in self.model.state_dict()
        }
        self.model.load_state_dict(first)
        self.first = self.vector()
        labels = torch.from_numpy(method.task.data.corpus.labels)
        self.data = [(method.inputs(rows), labels[rows]) for rows in orchestrator.holdings]
        counts = torch.tensor([len(rows) for rows in orchestrator.holdings])
        self.shares = counts / counts.sum()

    def vector(self):
        return torch.cat([own.detach().flatten() for own in self.model.parameters()])

    def descend(self, vehicle, x, extra=lambda y: 0, momentum=0):
        (inputs, labels), velocity = self.data[vehicle], 0
        for _ in range(STEPS):
            vector_to_parameters(x, self.model.parameters())
            loss = nn.functional.cross_entropy(self.model(inputs), labels)
            gradients = torch.autograd.grad(loss, list(self.model.parameters()))
            gradient = parameters_to_vector([own.contiguous() for own in gradients]) + extra(x)
            velocity = momentum * velocity + gradient
            x = x - LR * velocity
        return x

    def mean(self, vectors):
        return self.shares @ torch.stack(vectors)

    def ended_at(self, x):
        return (self.last - x).norm() < 5e-3 * (self.first - x).norm()


@pytest.fixture
def fleet(train, built):
    def run(*overrides):
        done = train(*EXACT, "channel=ideal", *overrides)
        return Fleet(built[-1]), done

    return run


def test_fedprox_adds_mu_times_the_distance_to_each_gradient(fleet):
    own, _ = fleet("method=fedprox", "method.mu=5")
    x = own.first
    for _ in range(ROUNDS):
        x = own.mean([own.descend(i, x, lambda y, x=x: 5 * (y - x)) for i in range(5)])
    assert own.ended_at(x)


def test_fedadam_is_adam_on_the_mean_change_without_bias_correction(fleet):
    own, _ = fleet("method=fedadam", "method.server_lr=0.02", "method.tau=0.001")
    x, m, v = own.first, 0, 0.001**2
    for _ in range(ROUNDS):
        change = own.mean([own.descend(i, x) - x for i in range(5)])
        m, v = 0.9 * m + 0.1 * change, 0.99 * v + 0.01 * change**2
        x = x + 0.02 * m / (v.sqrt() + 0.001)
    assert own.ended_at(x)


def test_fedadam_can_be_keras_adam_as_in_its_authors_code(fleet):
    own, _ = fleet("method=fedadam", "method.bias_correction=true", "method.beta2=0.999")
    x = own.first.clone()
    adam = torch.optim.Adam([x], lr=0.01, betas=(0.9, 0.999))
    for step in range(1, ROUNDS + 1):
        x.grad = own.mean([x - own.descend(i, x.clone()) for i in range(5)])
        # Keras adds ε before it corrects the second moment, and PyTorch after.
        adam.param_groups[0]["eps"] = 0.001 / (1 - 0.999**step) ** 0.5
        adam.step()
    assert own.ended_at(x)


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_scaffold_follows_option_2_with_some_vehicles_absent(fleet, momentum):
    settings = ("method.server_lr=0.7", "selection.fraction=0.6", f"optimizer.momentum={momentum}")
    own, run = fleet("method=scaffold", *settings)
    distance = LR * sum(momentum**age for step in range(STEPS) for age in range(step + 1))
    x, c, controls = own.first, 0, [torch.zeros_like(own.first)] * 5
    for round in range(1, ROUNDS + 1):
        cohort = [int(row["sender"][-1]) for row in run.messages(round=round, kind="update")]
        ends = {i: own.descend(i, x, lambda _, fix=c - controls[i]: fix, momentum) for i in cohort}
        for i, y in ends.items():
            controls[i] = controls[i] - c + (x - y) / distance
        change = sum(own.shares[i] * (y - x) for i, y in ends.items()) / own.shares[cohort].sum()
        x, c = x + 0.7 * change, own.mean(controls)
    assert own.ended_at(x)
    # The controls double the traffic each way.
    assert run.result["uplink_bytes"] == run.result["downlink_bytes"] == ROUNDS * 3 * 8 * len(x)


@pytest.mark.parametrize("exponent", [0.5, 0])
def test_fedbuff_is_flsims_weighted_sum_at_the_rate_divided_by_the_buffer(fleet, exponent):
    fixed = ("channel.level_delay=[1,1.4,4.9,99]", "channel.distance_delay=0", "channel.jitter=0")
    own, _ = fleet(
        *("method=fedbuff", "method.buffer=2", "method.server_lr=0.8", "vehicles=4"),
        *("channel=vehicular", "mobility.speed=[15,15]", *fixed),
        f"method.staleness_exponent={exponent}",
    )
    # Vehicles 0 and 1 fill three buffers. The fourth has 2's change from the first model, and 0's.
    models = [own.first]
    for buffer in [[(0, 0), (1, 0)]] * 3 + [[(2, 3), (0, 0)]]:
        changes = [
            (own.descend(i, models[-1 - age]) - models[-1 - age]) / (1 + age) ** exponent
            for i, age in buffer
        ]
        models.append(models[-1] + 0.4 * sum(changes))
    assert own.ended_at(models[-1])


def test_statistics_of_batch_norm_are_averaged_and_never_stepped(train):
    resnet = ("encoder=early", "encoder.pretrained=false", "data.val_fraction=0.9", "rounds=1")
    same = (*resnet, "channel=ideal", "optimizer.lr=0.001", "optimizer.momentum=0.9")
    stepped, averaged = train(*same, "method=fedadam"), train(*same, "method=fedavg")
    name = "encoder.bn1.running_var"
    torch.testing.assert_close(stepped.weights[name], averaged.weights[name])


@pytest.mark.parametrize(
    ("method", "per_weight", "scalings"), [("fedprox", 3, 1), ("scaffold", 2, 0)]
)
def test_the_penalty_is_charged_at_every_step(
    train, built, monkeypatch, method, per_weight, scalings
):
    """A difference, a square and a sum for FedProx, and a product and a sum for SCAFFOLD."""
    charges, train_on_vehicles = [], FederatedMethod.train_on_vehicles

    def watch(self, visits, *arguments, **changes):
        models = train_on_vehicles(self, visits, *arguments, **changes)
        charges.append([(visit.flops, math.ceil(len(visit.rows) / 16)) for visit in visits])
        return models

    monkeypatch.setattr(FederatedMethod, "train_on_vehicles", watch)
    for name in ("fedavg", method):
        train(f"method={name}", "rounds=1", "batch_size=16", "selection=all")
    sizes = [own.numel() for own in built[0].method.model.parameters()]
    forward = per_weight * sum(sizes) + len(sizes) + scalings
    plain, penalised = charges
    assert [flops for flops, _ in penalised] == [own + steps * 3 * forward for own, steps in plain]


def test_scaffold_refuses_an_adaptive_optimiser(refusal):
    assert "optimizer=sgd" in refusal("method=scaffold", "optimizer=adamw")


def test_fedbuff_refuses_a_buffer_that_cannot_fill(refusal):
    assert "Lower method.buffer" in refusal("method=fedbuff", "method.buffer=6")
