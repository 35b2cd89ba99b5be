import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from sefl_lightning.core.errors import InputError
from sefl_lightning.network.network import Network

FLEET = 100_000


def send(channel, scene, size=1000, cohort=None):
    cohort = np.arange(len(scene.station)) if cohort is None else np.array(cohort)
    return channel.transmit(scene, cohort, np.full(len(cohort), size))


@pytest.mark.parametrize(
    ("threshold", "on_time", "mean_staleness", "too_stale"),
    [
        (1.0, 0.907, 0.097, 0.000),
        (0.7, 0.783, 0.253, 0.003),
        (0.5, 0.632, 0.491, 0.025),
        (0.3, 0.418, 1.083, 0.123),
    ],
)
def test_staleness_over_many_fleets_of_five(make, threshold, on_time, mean_staleness, too_stale):
    mobility = make("mobility", "redrawn", FLEET)
    network = Network(
        mobility,
        make("topology", "star", mobility=mobility),
        make("channel", "vehicular", FLEET, threshold=threshold),
        make("hardware", None, FLEET),
    )
    # Levels go in turn, so the paper's five vehicles have two excellent links.
    cohort = np.flatnonzero(np.arange(FLEET) % 8 < 5)
    sizes, nothing = np.full(len(cohort), 10**8), np.zeros(len(cohort))
    late = network.upload(network.scene(1, 0), cohort, sizes, nothing, nothing).staleness
    assert (late == 0).mean() == approx(on_time, abs=0.01)
    assert late.mean() == approx(mean_staleness, abs=0.02)
    assert (late > 2).mean() == approx(too_stale, abs=0.01)


@pytest.mark.parametrize("congestion", [1, 2])
def test_a_resnet101_takes_27_to_1366_seconds_with_levels_in_turn(make, scene_at, congestion):
    channel = make("channel", "vehicular", 5, congestion=congestion)
    sent = send(channel, scene_at([0] * 5), 170_800_000)
    assert sent.transfer_seconds / congestion == approx([27.328, 68.32, 273.28, 1366.4, 27.328])


def test_delay_follows_eq_8_to_10(make, scene_at):
    scene = scene_at([0, 500, 1000, 200], speeds=[15, 7.5, 45, 0])
    sent = send(make("channel", "vehicular", jitter=0, delay_scale=3), scene)
    assert sent.delay_seconds / 3 == approx([0.01, (0.03 + 0.25) / 2, (0.1 + 0.5) * 2, 0])


def test_jitter_is_normal_and_cut_at_zero(make, scene_at):
    scene, excellent = scene_at(np.zeros(FLEET)), np.arange(0, FLEET, 4)
    eta = send(make("channel", "vehicular", FLEET), scene, cohort=excellent).delay_seconds / 0.01
    assert (eta.mean(), eta.std()) == approx((1, 0.2), abs=0.005)
    wild = send(make("channel", "vehicular", FLEET, jitter=1), scene).delay_seconds
    assert wild.min() == 0
    assert (wild == 0).mean() == approx(0.1587, abs=0.005)


def test_staleness_counts_the_transfer_only_under_the_total_deadline(make):
    transfer, delay = np.full(4, 2.0), np.array([0, 1, 1.01, 3.5])
    for keys, expected in [
        ({}, [0, 0, 1, 3]),
        ({"deadline": "total"}, [1, 2, 3, 5]),
        ({"threshold": None}, [0, 0, 0, 0]),
    ]:
        assert make("channel", "vehicular", **keys).staleness(transfer, delay).tolist() == expected


def test_retries_follow_eq_12_and_each_takes_time(make, scene_at):
    keys = {"reliability": 0, "level_loss": [0.8] * 4, "level_mbps": [8] * 4}
    sent = send(make("channel", "vehicular", FLEET, **keys), scene_at(np.zeros(FLEET)), 10**6)
    # Attempts fail with 0.8, 0.72, 0.648 and 0.5832.
    beyond = [(sent.attempts > made).mean() for made in range(5)]
    assert beyond == approx([1, 0.8, 0.576, 0.3732, 0], abs=0.005)
    assert sent.lost.mean() == approx(0.2177, abs=0.005)
    assert (sent.attempts[sent.lost] == 4).all()
    assert np.allclose(sent.transfer_seconds, sent.attempts)


@pytest.mark.parametrize(("keys", "share"), [({"reliability": 0}, 1), ({}, 0.01)])
def test_first_attempts_fail_by_level(make, scene_at, keys, share):
    fleet = 400_000
    sent = send(make("channel", "vehicular", fleet, **keys), scene_at(np.zeros(fleet)))
    expected = np.array([0.0001, 0.001, 0.01, 0.05]) * share * fleet / 4
    failures = (sent.attempts > 1).reshape(-1, 4).sum(axis=0)
    assert (np.abs(failures - expected) <= 4 * np.sqrt(expected)).all()


@given(st.lists(st.integers(0, 19), min_size=1, unique=True), st.integers(20, 50))
def test_luck_is_independent_of_cohort_and_fleet_size(make, scene_at, cohort, fleet):
    keys = {"reliability": 0, "level_loss": [0.7] * 4}
    whole = send(make("channel", "vehicular", 20, **keys), scene_at([300] * 20))
    part = send(make("channel", "vehicular", fleet, **keys), scene_at([300] * fleet), cohort=cohort)
    for name, values in vars(part).items():
        assert (values == getattr(whole, name)[cohort]).all()


def test_luck_changes_with_seed_vehicle_and_round(make, scene_at):
    delays = [
        send(make("channel", "vehicular", 8, seed), scene_at([0] * 8, round=round)).delay_seconds
        for seed in (0, 1)
        for round in (1, 2)
    ]
    assert len(np.unique(delays)) == 32


def test_levels_of_unequal_length_are_refused(make):
    with pytest.raises(InputError, match="one entry each"):
        make("channel", "vehicular", level_mbps=[1, 2])
