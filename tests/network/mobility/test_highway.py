import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

FLEET = 6000


@pytest.fixture(scope="module")
def highway(make):
    return make("mobility", "highway", FLEET)


def everyone(highway, second, vehicles=FLEET):
    return highway.at(1, np.full(vehicles, float(second)), np.arange(vehicles))


def test_traffic_fills_six_lanes_keeps_right_and_is_fastest_in_the_middle(highway):
    motion = everyone(highway, 1234)
    (x, y), speed = motion.position.T, motion.speed
    lanes, counts = np.unique(y, return_counts=True)
    assert lanes.tolist() == [-10, -6, -2, 2, 6, 10]
    assert counts == approx([1000] * 6, rel=0.1)
    assert np.histogram(x, 4, (0, 2000))[0] == approx([1500] * 4, rel=0.1)
    assert (np.sign(motion.velocity[:, 0]) == -np.sign(y)).all()
    assert (speed.min() * 3.6, speed.max() * 3.6) == approx((70, 140), abs=0.3)
    assert speed[abs(y) == 2].min() > speed[abs(y) == 6].max() > speed[abs(y) == 10].max()
    assert highway.road_km == 2


@given(st.floats(0, 1e6), st.floats(0, 1000))
def test_a_vehicle_keeps_its_velocity_and_comes_back_at_the_other_end(highway, start, seconds):
    before, after = everyone(highway, start, 50), everyone(highway, start + seconds, 50)
    laps = (before.position + before.velocity * seconds - after.position) / 2000
    assert laps == approx(laps.round(), abs=1e-8)
    assert ((after.position[:, 0] >= 0) & (after.position[:, 0] <= 2000)).all()


def test_a_drive_depends_on_the_seed_but_not_on_the_size_of_the_fleet(make, highway):
    expected = everyone(highway, 77, 5).position
    assert (everyone(make("mobility", "highway", 5), 77, 5).position == expected).all()
    assert (everyone(make("mobility", "highway", 5, seed=1), 77, 5).position != expected).any()


@pytest.mark.parametrize("count", [1, 2, 4, 15, 50])
def test_units_are_spread_along_the_centre_line(make, highway, count):
    x, y = make("topology", "rsu", mobility=highway, stations=count).positions.T
    assert (y == 0).all()
    furthest = np.abs(np.arange(2001)[:, None] - x).min(axis=1).max()
    assert furthest <= 1.01 * 1000 / count


def test_a_run_drives_the_highway(train):
    scenario = ("mobility=highway", "mobility.length=1000", "topology=rsu", "topology.stations=3")
    run = train(*scenario, "vehicles=4", "method=fedavg", "channel=wave")
    assert len({row["sender"] for row in run.messages(fate="on_time")}) == 4
    assert len(run.table("roads")) == 1
