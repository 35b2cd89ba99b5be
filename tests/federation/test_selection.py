from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sefl_lightning.core.errors import InputError
from sefl_lightning.federation.candidates import Candidates, Feedback, Workload
from sefl_lightning.federation.schedule import Schedule, checked_allotments, checked_cohort
from sefl_lightning.federation.selection import (
    All,
    Dwell,
    FedCS,
    PowerOfChoice,
    Random,
    Resource,
    fit_greedily,
)
from sefl_lightning.network.channels.wave import Wave
from sefl_lightning.network.mobility.motion import Motion
from sefl_lightning.network.scene import Scene

RNG = np.random.default_rng(0)
WAVE = Wave(vehicles=6, seed=0, mbps=5, beacon_bytes=0, beacon_hz=0, hard_range=True)


def candidates(round=1, stations=(0, 0, 0, 0, 0, -1), broadcasts=True):
    """0 meets every minimum exactly. 1-3 each miss one, 4 is braking, and 5 is out of range."""
    motion = Motion(
        position=np.array([[290, 0], [290, 0], [0, 0], [0, 290], [-250, 0], [900, 0]]),
        velocity=np.array([[10, 0], [-10, 0], [10, 0], [10, 0], [-10, 0], [-10, 0]]),
        acceleration=np.array([0, 1, 1, 1, -0.1, 1]),
        present=np.ones(6, bool),
    )
    reach = {"range": 300, "station_positions": np.zeros((2, 2))}
    scene = Scene(round, 0, motion, np.array(stations), np.zeros(6), np.ones(2, bool), **reach)
    hardware = SimpleNamespace(
        charge_left=np.array([0.2, 0.19, 1, 1, 1, 1]),
        memory_bytes=np.array([50, 99, 49, 99, 99, 99]),
        flops_rate=np.ones(6),
    )
    network = SimpleNamespace(hardware=hardware, channel=WAVE, follows_motion=True)
    second = int(WAVE.links(scene, np.array([2])).uplink_rate[0])
    workload = Workload(second, np.full(6, second), lambda: np.arange(6.0) / 10, broadcasts)
    rows = np.array([20, 99, 99, 19, 99, 99])
    return Candidates(scene.in_range, scene, network, rows, 20, 50, 2.0, workload, Feedback(6))


@pytest.mark.parametrize(
    ("round", "chosen"), [(1, [0, 4]), (2, [0, 4]), (3, [0]), (4, [0, 4]), (5, [0])]
)
def test_alg_2(round, chosen):
    rule = Resource(fraction=1, min_charge=0.2, min_rows=None, min_acceleration=0)
    assert rule(candidates(round), RNG).tolist() == chosen


@pytest.mark.parametrize(("seconds", "chosen"), [(None, [1, 2, 3, 4]), (6, [1, 2, 3]), (31, [1])])
def test_dwell(seconds, chosen):
    assert Dwell(fraction=1, dwell_seconds=seconds)(candidates(), RNG).tolist() == chosen


def test_dwell_time_runs_to_the_edge_of_the_range():
    expected = [1, 59, 30, (300**2 - 290**2) ** 0.5 / 10, 5, np.nan]
    assert candidates().dwell_seconds == pytest.approx(expected, nan_ok=True)


def test_all_asks_for_nothing():
    own = candidates()
    assert All()(own, RNG).tolist() == [0, 1, 2, 3, 4] and not own.report_bytes.any()


@given(st.lists(st.booleans(), min_size=1, max_size=200), st.integers(1, 10))
def test_a_fraction_of_the_eligible_is_rounded_up(available, tenths):
    available = np.array(available)
    chosen = Random(tenths / 10)(SimpleNamespace(available=available), RNG)
    assert len(set(chosen)) == -(-tenths * available.sum() // 10) and available[chosen].all()


def test_each_number_that_is_read_costs_four_bytes_once():
    own = candidates()
    own.feedback.note_loss(1, 0.5)
    own.feedback.note_loss(5, 0.7)
    assert own.speed[0] == own.velocity[0, 0] == 10
    assert own.only(np.array([2])).position[2].tolist() == [0, 0]
    assert own.loss == pytest.approx([np.inf, 0.5, np.inf, np.inf, np.inf, np.nan], nan_ok=True)
    assert own.uplink_rate[0] > 0 and own.last_fate[0] == ""
    assert own.report_bytes.tolist() == [8, 12, 16, 8, 8, 0]


def test_a_link_is_as_fast_as_if_the_vehicle_were_alone():
    own = candidates(stations=(1, 0, 1, 0, 0, -1))
    alone = [WAVE.links(own.scene, np.array([vehicle])).uplink_rate[0] for vehicle in range(5)]
    assert own.uplink_rate[:5] == pytest.approx(alone)


def algorithm_3(download, update, upload, deadline):
    """Line by line, with the ratio that it maximises, and without stopping early."""
    chosen, left, theta = [], list(range(len(upload))), 0

    def distribution(clients):
        return max((download[k] for k in clients), default=0)

    def cost(k):
        return upload[k] + max(0, update[k] - theta)

    while left:
        x = max(
            left, key=lambda k: 1 / (distribution([*chosen, k]) - distribution(chosen) + cost(k))
        )
        left.remove(x)
        if distribution([*chosen, x]) + theta + cost(x) < deadline:
            theta += cost(x)
            chosen.append(x)
    return chosen


@given(st.integers(0, 10**6), st.integers(0, 30), st.floats(0.1, 20))
def test_fedcs_is_algorithm_3(seed, count, deadline):
    times = np.random.default_rng(seed).exponential(size=(3, count))
    assert fit_greedily(*times, deadline, in_turn=False) == algorithm_3(*times, deadline)


@pytest.mark.parametrize(
    ("stations", "broadcasts", "chosen"),
    [
        ((0, 0, 0, 0, 0, -1), True, [0, 1, 2]),
        ((0, 0, 0, 0, 0, -1), False, [0, 1]),
        ((0, 0, 0, 1, 1, -1), False, [0, 1, 3, 4]),
    ],
)
def test_fedcs_fills_each_stations_deadline(stations, broadcasts, chosen):
    """Every transfer takes 1 s."""
    rule = FedCS(fraction=1, deadline_seconds=4.5)
    assert rule(candidates(1, stations, broadcasts), RNG).tolist() == chosen


def test_power_of_choice_takes_the_highest_loss_of_a_sample_drawn_by_data_size():
    own, losses = candidates(), [5, 1, 2, 4, 3]
    for vehicle, loss in enumerate(losses):
        own.feedback.note_loss(vehicle, loss)
    share, expected = own.rows[:5] / own.rows[:5].sum(), np.zeros(5)
    for pair in permutations(range(5), 2):
        first, second = share[list(pair)]
        expected[max(pair, key=losses.__getitem__)] += first * second / (1 - first)
    rule, rng = PowerOfChoice(fraction=0.2, oversampling=2), np.random.default_rng(0)
    rule(own, rng)
    assert sorted(own.report_bytes) == [0, 0, 0, 0, 4, 4]
    picks = np.concatenate([rule(own, rng) for _ in range(4000)])
    assert np.bincount(picks, minlength=5) / 4000 == pytest.approx(expected, abs=0.02)


def test_power_of_choice_tries_those_first_that_never_trained():
    own = candidates()
    for vehicle in (0, 1, 3):
        own.feedback.note_loss(vehicle, 99)
    assert PowerOfChoice(fraction=0.4, oversampling=9)(own, RNG).tolist() == [2, 4]


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [
        *((Schedule(own), "available vehicles") for own in ([5], [1, 1], [-2], [0.0], None)),
        *((Schedule([0], epochs=own), "whole numbers") for own in (0, 1.5, np.inf)),
        (Schedule([0, 1], power_dbm=np.ones(6)), "6 values of power_dbm for 2"),
        (Schedule([0], band_share=1), "Use channel=radio,"),
    ],
)
def test_a_schedule_that_cannot_be_kept_is_refused(schedule, cause):
    with pytest.raises(InputError, match=cause):
        checked_allotments(schedule, checked_cohort(schedule, candidates().available), WAVE)
