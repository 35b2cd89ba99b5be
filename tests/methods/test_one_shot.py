import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize

from sefl_lightning.deploy.loading import load_model

SMALL = ("encoder.image_size=28", "method.channels=6", "method.dimensions=40")


def training_set(orchestrator):
    method, data = orchestrator.method, orchestrator.method.task.data
    features = method.onboard.analyse(method.onboard.pixels(data.split.train)).double().numpy()
    return features, data.corpus.labels[data.split.train], method.model.weight.detach().numpy()


@pytest.mark.parametrize("unit_classes", [True, False])
def test_fed3r_is_ridge_regression_on_everyones_data(train, built, unit_classes):
    run = train("method=fed3r", *SMALL, "method.ridge=30", f"method.unit_classes={unit_classes}")
    features, labels, found = training_set(built[0])
    expected = Ridge(30, fit_intercept=False).fit(features, np.eye(12)[labels]).coef_
    expected = normalize(expected) if unit_classes else expected
    assert np.linalg.norm(found - expected) < 1e-3 * np.linalg.norm(expected)
    assert run.result["uplink_bytes"] == 4 * (5 * 40 * 41 // 2 + 12 * (40 + 2))
    assert run.result["downlink_bytes"] == 4 * 5 * 12 * 40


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


def test_an_encoder_without_maps_is_refused(refusal):
    assert "encoder=early" in refusal("method=fedncm", "encoder=mlp")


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
