import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize

from sefl_lightning.deploy.loading import load_model

SMALL = ("encoder.image_size=28", "method.channels=6", "method.dimensions=40")
POOLED = ("encoder=resnet18", "encoder.pretrained=false", "method.features=pooled")
OWN = """
import torch
from torch.utils.data import TensorDataset

def readings():
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(300) % 3
    return TensorDataset(torch.randn(300, 5, generator=generator) + labels[:, None], labels)
"""


def training_set(orchestrator):
    method, data = orchestrator.method, orchestrator.method.task.data
    features = method.onboard.analyse(method.onboard.pixels(data.split.train)).double().numpy()
    return features, data.corpus.labels[data.split.train], method.model.weight.detach().numpy()


def assert_is_ridge_regression(head, features, labels, ridge, unit_classes=True):
    """As in the authors' code, λ holds the bias too, and a class's length leaves the bias out."""
    with_constant = np.column_stack([features, np.ones(len(features))])
    targets = np.eye(labels.max() + 1)[labels]
    expected = Ridge(ridge, fit_intercept=False).fit(with_constant, targets).coef_
    if unit_classes:
        expected /= np.linalg.norm(expected[:, :-1], axis=1, keepdims=True)
    for found, wanted in ((head.weight, expected[:, :-1]), (head.bias, expected[:, -1])):
        assert np.linalg.norm(found.detach().numpy() - wanted) < 1e-3 * np.linalg.norm(wanted)


@pytest.mark.parametrize("unit_classes", [True, False])
def test_fed3r_is_ridge_regression_on_everyones_data(train, built, unit_classes):
    run = train("method=fed3r", *SMALL, "method.ridge=30", f"method.unit_classes={unit_classes}")
    features, labels, _ = training_set(built[0])
    assert_is_ridge_regression(built[0].method.model, features, labels, 30, unit_classes)
    assert run.result["uplink_bytes"] == 4 * (5 * 40 * 41 // 2 + 12 * (40 + 2))
    assert run.result["downlink_bytes"] == 4 * 5 * 12 * (40 + 1)


@pytest.mark.parametrize(
    ("method", "partition"), [("fed3r", "exclusive"), ("fed3r", "iid"), ("fedncm", "dirichlet")]
)
def test_pooled_features_are_used_as_the_encoder_gives_them(train, built, method, partition):
    settings = ("inference_precision=fp32", "method.ridge=5", f"partition={partition}")
    run = train(f"method={method}", *POOLED, *settings)
    saved, data = load_model(run.folder).classifier.requires_grad_(False), built[0].method.task.data
    pixels = torch.from_numpy(data.corpus.images.batch(data.split.train, 16))
    features = saved.encoder(saved.preprocessing(pixels)).double().numpy()
    labels, (head,) = data.corpus.labels[data.split.train], saved.head
    if method == "fed3r":
        assert_is_ridge_regression(head, features, labels, 5)
    else:
        means = [features[labels == label].mean(axis=0) for label in range(12)]
        np.testing.assert_allclose(head.weight, normalize(means), atol=1e-5)
    predicted = saved(torch.from_numpy(data.corpus.images.batch(data.split.test, 16))).argmax(dim=1)
    accuracy = np.mean(predicted.numpy() == data.corpus.labels[data.split.test])
    assert accuracy == pytest.approx(run.result["accuracy"], abs=0.006)


def test_fed3r_takes_a_users_own_data_and_encoder(sefl_train, built, tmp_path):
    files = {
        "own_readings.py": OWN,
        "data/readings.yaml": "_target_: own_readings.readings",
        "encoder/squash.yaml": "_target_: torch.nn.Softsign",
    }
    for name, text in files.items():
        (tmp_path / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "mine" / name).write_text(text)
    own = ("data=readings", "encoder=squash", "rounds=2", "logger=csv", "inference_precision=fp32")
    sefl_train("--config-dir", "mine", "method=fed3r", *own)
    method = built[0].method
    inputs, labels = (
        side.numpy() for side in method.task.data.batch((method.task.data.split.train, None))
    )
    assert_is_ridge_regression(method.model, inputs / (1 + np.abs(inputs)), labels, 0.01)


@pytest.mark.parametrize("partition", ["exclusive", "iid"])
def test_fedncm_is_the_class_means_whatever_is_dropped_on_the_way(train, built, partition):
    hard = ("policy=drop", "max_staleness=0", "channel.threshold=0.3", "rounds=40")
    train("method=fedncm", *SMALL, f"partition={partition}", *hard)
    features, labels, found = training_set(built[0])
    expected = normalize(NearestCentroid().fit(features, labels).centroids_)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_saved_model_is_the_one_that_was_scored(train, built):
    run = train("method=fed3r", *SMALL, "inference_precision=fp32")
    method, data = built[0].method, built[0].method.task.data
    pixels = torch.from_numpy(data.corpus.images.batch(data.split.test, 28))
    saved = load_model(run.folder).classifier(pixels)
    torch.testing.assert_close(saved, method.scores(data.split.test), atol=5e-3, rtol=0)


def test_an_encoder_without_maps_gives_its_vectors_and_no_coefficients(train, built, refusal):
    train("method=fedncm", "encoder=mlp")
    assert built[0].method.width == built[0].method.task.encoder.profile.output_shape[0]
    assert "encoder=early" in refusal(
        "method=fedncm", "encoder=mlp", "method.features=coefficients"
    )


def test_fed3r_refuses_whole_maps_as_pooled_features(refusal):
    early = ("encoder=early", "encoder.image_size=32")
    assert "encoder=resnet18" in refusal("method=fed3r", *POOLED, *early)


def test_coarse_statistics_raise_lambda_and_do_not_give_noise(train, capsys):
    wide = ("method=fed3r", "encoder.image_size=40", "method.ridge=1e-6")
    assert train(*wide, "codec=fp16").result["accuracy"] > 0.6
    assert "too coarse for method.ridge" in capsys.readouterr().out


@pytest.mark.parametrize("method", ["fedncm", "sefl_adaptive"])
def test_every_vehicle_is_charged_once_for_the_head_that_is_scored(train, method):
    few = ("vehicles=10", "selection=random", "selection.fraction=0.2", "method.server_epochs=1")
    heads = train(f"method={method}", *few).messages(round=4, kind="model")
    assert sorted(row["receiver"] for row in heads) == [f"vehicle-{i}" for i in range(10)]
    assert len({row["bytes"] for row in heads}) == 1
