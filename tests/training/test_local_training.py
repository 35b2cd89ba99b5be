import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sefl_lightning.federation.inputs import Inputs
from sefl_lightning.models.small import cnn, mlp
from sefl_lightning.models.weights import weights_of
from sefl_lightning.training.batches import Job, epoch_batches
from sefl_lightning.training.local_training import LocalTrainer
from sefl_lightning.training.optimizer import SGD, AdamW

SIZES, BATCH, EPOCHS, LR = (37, 5, 1, 60, 16), 16, 2, 0.02


class Table(Inputs):
    def __init__(self, values):
        self.values, self.shape = values, values.shape[1:]

    def __call__(self, rows, views=None):
        return self.values[rows]


MODELS = {
    "linear": (lambda: nn.Linear(7, 4), (7,)),
    "mlp": (lambda: nn.Sequential(mlp(8, 3).layers, nn.Linear(200, 4)), (3, 8, 8)),
    "cnn": (lambda: nn.Sequential(cnn(20, 3).layers, nn.Linear(50, 4)), (3, 20, 20)),
    "grey cnn": (lambda: nn.Sequential(cnn(20, 1).layers, nn.Linear(50, 4)), (1, 20, 20)),
}
OPTIMIZERS = {
    SGD: lambda parameters: torch.optim.SGD(parameters, LR, momentum=0.9, weight_decay=0.01),
    AdamW: lambda parameters: torch.optim.AdamW(parameters, LR / 20, weight_decay=0.01),
}


def plain_training(model, inputs, labels, job, optimizer, mu=0.0):
    model = copy.deepcopy(model)
    optimizer = optimizer(model.parameters())
    for _ in range(job.epochs or EPOCHS):
        for batch in epoch_batches(len(job.rows), BATCH, job.rng):
            batch = batch[batch >= 0]
            rows = job.rows[batch]
            losses = nn.functional.cross_entropy(
                model(inputs(rows)), torch.tensor(labels[rows]), reduction="none"
            )
            loss = (losses * torch.tensor(job.row_weights[batch])).mean()
            loss += mu * sum(
                ((p - job.start[name]) ** 2).sum() for name, p in model.named_parameters()
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return weights_of(model)


def setting(model, shape):
    inputs = Table(torch.randn(sum(SIZES), *shape))
    labels = np.random.default_rng(0).integers(4, size=sum(SIZES))
    parts = np.split(np.arange(sum(SIZES)), np.cumsum(SIZES)[:-1])
    start = weights_of(model)

    def jobs():
        return [
            Job(start, rows, np.random.default_rng(i), np.linspace(0.1, 1, len(rows)), start)
            for i, rows in enumerate(parts)
        ]

    return inputs, labels, jobs


@pytest.mark.parametrize("cohort_size", [1, 2, 32])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("name", MODELS)
def test_any_cohort_matches_a_plain_pytorch_loop(name, optimizer, cohort_size):
    torch.manual_seed(0)
    make, shape = MODELS[name]
    model = make()
    inputs, labels, jobs = setting(model, shape)
    own = optimizer(lr=LR, momentum=0.9, weight_decay=0.01)
    lr = LR if optimizer is SGD else LR / 20
    trainer = LocalTrainer(model, inputs, labels, own, lr, BATCH, cohort_size)
    trained = trainer.train(jobs(), EPOCHS)
    assert trainer.path == "in cohorts"
    for job, weights in zip(jobs(), trained, strict=True):
        expected = plain_training(model, inputs, labels, job, OPTIMIZERS[optimizer])
        torch.testing.assert_close(weights, expected, atol=1e-4, rtol=1e-4)


def test_jobs_with_epochs_of_their_own_train_side_by_side():
    model = nn.Linear(7, 4)
    inputs, labels, jobs = setting(model, (7,))

    def uneven():
        return [replace(job, epochs=1 + 200 // len(job.rows) % 7) for job in jobs()]

    own = SGD(lr=LR, momentum=0.9, weight_decay=0.01)
    trained = LocalTrainer(model, inputs, labels, own, LR, BATCH, 32).train(uneven(), EPOCHS)
    for job, weights in zip(uneven(), trained, strict=True):
        expected = plain_training(model, inputs, labels, job, OPTIMIZERS[SGD])
        torch.testing.assert_close(weights, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("cohort_size", [1, 32])
def test_a_penalty_applies_to_each_vehicle_alone(cohort_size):
    torch.manual_seed(0)
    model = nn.Linear(7, 4)
    inputs, labels, jobs = setting(model, (7,))

    def proximal(parameters, context):
        return 2 * sum(((p - context[name]) ** 2).sum() for name, p in parameters.items())

    optimizer = SGD(lr=LR, momentum=0.9, weight_decay=0.01)
    trainer = LocalTrainer(
        model, inputs, labels, optimizer, LR, BATCH, cohort_size, penalty=proximal
    )
    for job, weights in zip(jobs(), trainer.train(jobs(), EPOCHS), strict=True):
        torch.testing.assert_close(
            weights, plain_training(model, inputs, labels, job, OPTIMIZERS[SGD], mu=2)
        )


def test_dropout_does_not_depend_on_the_order_of_work():
    model = nn.Sequential(nn.Dropout(), nn.Linear(7, 4))
    inputs, labels, jobs = setting(model, (7,))
    trainer = LocalTrainer(
        model, inputs, labels, SGD(lr=LR, momentum=0, weight_decay=0), LR, BATCH, 8
    )
    torch.testing.assert_close(
        trainer.train(jobs(), 1)[0], trainer.train(jobs()[:1], 1)[0], atol=1e-6, rtol=0
    )


def test_a_layers_hook_runs_in_training():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(7, 5), nn.Linear(5, 4))
    model[0].register_forward_hook(lambda layer, inputs, output: output.tanh())
    inputs, labels, jobs = setting(model, (7,))
    optimizer = SGD(lr=LR, momentum=0.9, weight_decay=0.01)
    trained = LocalTrainer(model, inputs, labels, optimizer, LR, BATCH, 8).train(jobs(), EPOCHS)
    expected = plain_training(model, inputs, labels, jobs()[0], OPTIMIZERS[SGD])
    torch.testing.assert_close(trained[0], expected)


@given(st.integers(1, 500), st.integers(1, 70))
def test_an_epoch_sees_each_row_once_in_even_batches(count, batch_size):
    batches = epoch_batches(count, batch_size, np.random.default_rng(0))
    sizes = (batches >= 0).sum(axis=1)
    assert sorted(batches[batches >= 0]) == list(range(count))
    assert len(sizes) == np.ceil(count / batch_size)
    assert sizes.max() <= batch_size and sizes.max() - sizes.min() <= 1


def test_the_cosine_schedule_halves_the_rate_halfway():
    optimizer = SGD(lr=0.2, momentum=0, weight_decay=0, schedule="cosine")
    assert [optimizer.rate(progress) for progress in (0, 0.5, 1)] == pytest.approx([0.2, 0.1, 0])


def test_threads_that_each_take_whole_cohorts_change_nothing():
    torch.manual_seed(0)
    make, shape = MODELS["cnn"]
    model, threads = make(), torch.get_num_threads()
    inputs, labels, jobs = setting(model, shape)
    optimizer = SGD(lr=LR, momentum=0.9, weight_decay=0.01)
    one, three = (
        LocalTrainer(model, inputs, labels, optimizer, LR, BATCH, 2, count).train(jobs(), EPOCHS)
        for count in (1, 3)
    )
    torch.testing.assert_close(one, three, atol=1e-5, rtol=0)
    assert torch.get_num_threads() == threads
