import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sefl_lightning.data.partition import IID, Dirichlet, Exclusive, Shards, Spatial

LABELS = np.repeat(np.arange(43), 70)
seeds = st.integers(0, 1000).map(np.random.default_rng)


@given(st.integers(1, 43), seeds)
def test_exclusive_gives_each_class_to_one_vehicle_evenly(vehicles, rng):
    pairs = np.unique([LABELS, Exclusive()(LABELS, vehicles, rng)], axis=1)
    counts = np.bincount(pairs[1], minlength=vehicles)
    assert pairs.shape[1] == 43 and np.ptp(counts) <= 1


@given(st.sampled_from([1e-6, 0.05, 1, 1e4]), st.integers(1, 600), seeds)
def test_dirichlet_places_every_sample_at_any_alpha(alpha, vehicles, rng):
    owners = Dirichlet(alpha)(LABELS, vehicles, rng)
    assert owners.min() >= 0 and owners.max() < vehicles


@pytest.mark.parametrize("alpha", [0.05, 1])
def test_dirichlet_shares_have_the_distributions_variance(alpha):
    labels = np.repeat(np.arange(2000), 200)
    owners = Dirichlet(alpha)(labels, 5, np.random.default_rng(0))
    shares = np.bincount(labels * 5 + owners, minlength=10_000) / 200
    assert shares.var() == pytest.approx(0.2 * 0.8 / (5 * alpha + 1), rel=0.05)


@pytest.mark.parametrize("each", [1, 2])
def test_150_shards_go_to_some_of_500_vehicles(each):
    labels = np.tile(np.arange(10), 6000)
    owners = Shards(150, each)(labels, 500, np.random.default_rng(0))
    holders, counts = np.unique(owners, return_counts=True)
    assert len(holders) == 150 // each and set(counts) == {400 * each}
    assert max(len(set(labels[owners == holder])) for holder in holders) == each


@given(st.integers(1, 100), seeds)
def test_iid_is_even(vehicles, rng):
    assert np.ptp(np.bincount(IID()(LABELS, vehicles, rng))) <= 1


def test_spatial_gives_a_class_to_those_that_drive_where_it_is():
    routes = np.array([[[0, 0]], [[10, 0]], [[9000, 0]], [[9010, 0]], [[np.nan, np.nan]]])
    owners = Spatial(lambda _: routes, spread=300, horizon=1)(LABELS, 5, np.random.default_rng(0))
    assert {frozenset(owners[label == LABELS]) for label in range(43)} == {
        frozenset({0, 1}),
        frozenset({2, 3}),
    }
