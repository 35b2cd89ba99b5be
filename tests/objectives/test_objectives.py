import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from sefl_lightning.objectives.classification import Classification
from sefl_lightning.objectives.regression import Regression
from sefl_lightning.objectives.scores import Tally, headline_of


def tally(objective, outputs, targets, size):
    found = Tally(objective)
    for own, wanted in zip(outputs.split(size), targets.split(size), strict=True):
        found.add(objective.predict(own), wanted, objective.loss(own, wanted))
    return found.scores()


@given(st.integers(0, 999), st.integers(1, 60), st.integers(2, 9), st.integers(1, 20))
def test_classification_agrees_with_scikit_learn_in_any_batches(seed, count, classes, size):
    rng, objective = np.random.default_rng(seed), Classification()
    outputs, labels = (
        torch.tensor(rng.normal(size=(count, classes))),
        rng.integers(classes, size=count),
    )
    objective.setup(torch.tensor(labels), list("abcdefghi")[:classes])
    predicted = outputs.argmax(dim=1)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        labels, predicted, average="macro", zero_division=0
    )
    found = tally(objective, outputs, torch.tensor(labels), size)
    assert found.pop("accuracy") == metrics.accuracy_score(labels, predicted)
    loss = metrics.log_loss(labels, outputs.softmax(dim=1), labels=range(classes))
    assert found == pytest.approx(
        {"macro_f1": f1, "macro_precision": precision, "macro_recall": recall, "loss": loss}
    )


@given(st.integers(0, 999), st.sampled_from([(), (1,), (3,), (2, 3)]), st.integers(1, 20))
def test_regression_agrees_with_scikit_learn_in_any_batches(seed, shape, size):
    outputs, targets = torch.tensor(np.random.default_rng(seed).normal(size=(2, 23, *shape)))
    flat = outputs.reshape(23, -1), targets.reshape(23, -1)
    squared = metrics.mean_squared_error(*flat)
    assert tally(Regression(), flat[0], targets, size) == pytest.approx(
        {"rmse": squared**0.5, "mae": metrics.mean_absolute_error(*flat), "loss": squared}
    )


def test_the_direction_comes_from_the_metric():
    assert headline_of(Classification()) == ("accuracy", True)
    assert headline_of(Regression()) == ("rmse", False)
