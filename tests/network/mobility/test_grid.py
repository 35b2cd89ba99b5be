import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from sefl_lightning.core.errors import InputError

FLEET, STEP, MOMENTS = 40, 0.25, 8000


@pytest.fixture(scope="module")
def grid(make):
    return make("mobility", "grid", FLEET)


@pytest.fixture(scope="module")
def drive(grid):
    """Position, velocity and acceleration, by moment and vehicle, over 2,000 s."""
    moments, vehicles = np.mgrid[:MOMENTS, :FLEET].reshape(2, -1)
    motion = grid.at(1, moments * STEP, vehicles)
    assert motion.present.all()
    parts = motion.position, motion.velocity, motion.acceleration
    return [part.reshape(MOMENTS, FLEET, -1) for part in parts]


def test_the_map_is_90_km_of_streets_in_a_square_of_4500_metres(grid):
    assert np.hypot(*(grid.roads[:, 2:] - grid.roads[:, :2]).T).sum() == 90_000
    assert len(np.unique(grid.roads, axis=0)) == 180
    assert (grid.road_km, grid.roads.min(), grid.roads.max()) == (90, 0, 4500)


def test_vehicles_keep_to_the_right_of_the_streets(drive):
    position, velocity, _ = drive
    heading = np.sign(velocity)
    middle = (position - 1.6 * np.stack([heading[..., 1], -heading[..., 0]], axis=-1)).round(6)
    assert (middle[heading == 0] % 500 == 0).all()
    assert 0 <= middle.min() < middle.max() <= 4500


def test_motion_is_continuous_and_matches_the_velocity(drive):
    position, velocity, _ = drive
    steps, turn = np.diff(position, axis=0), (velocity[1:] * velocity[:-1]).sum(axis=2)
    assert (turn >= 0).all()
    assert np.abs(steps - (velocity[1:] + velocity[:-1]) / 2 * STEP)[turn > 0].max() < 0.04
    # At a corner a vehicle also crosses from one lane's middle to another's.
    assert np.linalg.norm(steps, axis=2).max() <= 15 * STEP + 1.6 * 2**0.5


def test_speeds_and_acceleration_keep_to_the_papers_bounds(drive):
    speed, acceleration = np.linalg.norm(drive[1], axis=2), drive[2][..., 0]
    assert 10 <= speed.min() < 10.1 and 14.9 < speed.max() <= 15
    assert 2 < np.abs(acceleration).max() <= 2.1
    change, steady = np.diff(speed, axis=0) / STEP, np.diff(acceleration, axis=0) == 0
    assert np.abs(change).max() <= 2.1
    assert np.allclose(change[steady], acceleration[1:][steady])
    assert (acceleration < 0).mean() == approx(0.5, abs=0.02)


@pytest.mark.parametrize("seconds", [0, 900])
def test_traffic_is_even_in_all_directions_and_over_the_map(make, seconds):
    motion = make("mobility", "grid", 8000).at(1, np.full(8000, seconds), np.arange(8000))
    _, counts = np.unique(np.sign(motion.velocity) + 0.0, axis=0, return_counts=True)
    assert counts / 8000 == approx([0.25] * 4, abs=0.02)
    on_the_rim = (np.abs(motion.position - 2250) > 2248).any(axis=1)
    assert on_the_rim.mean() == approx(0.2, abs=0.02)


@given(st.lists(st.tuples(st.integers(0, MOMENTS - 1), st.integers(0, 9)), min_size=1, max_size=4))
def test_positions_are_independent_of_earlier_queries_and_fleet_size(make, drive, queries):
    fresh = make("mobility", "grid", 10)
    for moment, vehicle in queries:
        motion = fresh.at(7, np.array([moment * STEP]), np.array([vehicle]))
        assert (motion.position[0] == drive[0][moment, vehicle]).all()


def test_the_seed_changes_the_routes(make, drive):
    other = make("mobility", "grid", FLEET, seed=1).at(1, np.zeros(FLEET), np.arange(FLEET))
    assert (other.position != drive[0][0]).any(axis=1).all()


def test_a_side_that_is_not_whole_blocks_is_refused(make):
    with pytest.raises(InputError, match="whole blocks"):
        make("mobility", "grid", side=4400)
