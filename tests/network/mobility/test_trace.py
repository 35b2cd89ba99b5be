import logging

import numpy as np
import pytest
from pytest import approx

from sefl_lightning.core.errors import InputError
from sefl_lightning.network.mobility.motion import routes


@pytest.fixture
def trace(make, write_trace):
    return lambda steps, vehicles=1: make("mobility", "sumo", vehicles, trace=write_trace(steps))


def follow(trace, vehicle, *seconds):
    return trace.at(1, np.array(seconds, float), np.full(len(seconds), vehicle))


def test_position_and_speed_are_interpolated_from_the_first_vehicles_entry(trace):
    steps = {0: {}, 3600.1: {"a": (0, 0, 8)}, 3600.6: {"a": (3, 4, 10)}, 3601.1: {"a": (3, 8.5, 9)}}
    motion = follow(trace(steps), 0, 0, 0.25, 0.75, 1)
    assert motion.present.all()
    assert motion.position == approx(np.array([[0, 0], [1.5, 2], [3, 6.25], [3, 8.5]]))
    assert motion.velocity == approx(np.array([[4.8, 6.4], [5.4, 7.2], [0, 9.5], [0, 9]]))
    assert motion.acceleration == approx([4, 4, -2, -2])


def test_vehicles_enter_vanish_while_teleporting_and_leave(trace):
    steps = {time: {"a": (time * 10, 0, 10)} for time in range(11)}
    for time, x in {2: 0, 3: 10, 5: 30, 6: 40, 7: 900, 8: 910}.items():
        steps[time]["b"] = (x, 50, 10)
    motion = follow(trace(steps, 2), 1, 0, 1.9, 2, 3, 3.1, 4.9, 5.5, 6.5, 7.5, 8, 8.1, 10)
    assert motion.present.astype(int).tolist() == [0, 0, 1, 1, 0, 0, 1, 0, 1, 1, 0, 0]
    assert motion.position[motion.present, 0] == approx([0, 10, 35, 905, 910])
    assert all(np.isfinite(values).all() for values in vars(motion).values())


def test_the_fleet_is_the_first_to_appear(trace, caplog):
    caplog.set_level(logging.INFO, "sefl_lightning")
    steps = {0: {"z": (1, 0, 0)}, 1: {"b": (2, 0, 0), "z": (1, 0, 0)}, 2: {"a": (3, 0, 0)}}
    assert trace(steps, 2).at(1, np.ones(2), np.arange(2)).position[:, 0].tolist() == [1, 2]
    assert "3 vehicles; the fleet is the first 2" in caplog.text
    with pytest.raises(InputError, match=r"has 3 vehicles, and the run needs 4\. Set vehicles=3"):
        trace(steps, 4)


def test_the_trace_ends_with_the_fleets_last_record(trace):
    short = trace({0: {"a": (0, 0, 9)}, 1: {"a": (9, 0, 9)}, 2: {"b": (0, 0, 9)}, 3: {}})
    assert follow(short, 0, 1).present.all()
    with pytest.raises(InputError, match=r"ends after 1 s.*longer trace"):
        follow(short, 0, 1.01)
    with pytest.raises(InputError, match=r"partition\.horizon=300"):
        routes(short, 1, 300)


def test_a_trace_in_degrees_moves_as_the_same_trace_in_metres(trace):
    def staggered(place):
        steps = {
            time: {
                car: (*place(12 * (time - 20 * car)), 12) for car in range(3) if time >= 20 * car
            }
            for time in range(100)
        }
        return trace(steps, 3)

    # At 45° north a degree of longitude is 78,847 m on WGS 84.
    degrees = staggered(lambda metres: (round(7 + metres / 78_847, 6), 45))
    metres = staggered(lambda metres: (metres, 0))
    seconds, vehicles = np.mgrid[:99:0.5, :3].reshape(2, -1)
    motion, expected = (city.at(1, seconds, vehicles.astype(int)) for city in (degrees, metres))
    assert (motion.present == expected.present).all()
    assert motion.position == approx(expected.position, abs=0.2)
    assert motion.velocity == approx(expected.velocity, abs=0.2)
    assert degrees.project(np.array([7 + 500 / 78_847]), np.array([45]))[0] == approx(
        [500, 0], abs=0.1
    )
    with pytest.raises(InputError, match="not on the globe"):
        degrees.project(np.array([45]), np.array([120]))
    with pytest.raises(InputError, match="is in metres"):
        metres.project(np.array([7]), np.array([45]))


def test_a_small_map_is_not_taken_for_degrees(trace):
    small = trace({time: {"a": (13.4 + time, 52.5, 1)} for time in range(9)})
    assert follow(small, 0, 8).position[0] == approx([21.4, 52.5])


@pytest.fixture
def city(make, write_trace):
    """Vehicle k enters at 2k s, on y = k, and stays 1 + k % 5 s."""
    steps = {time: {} for time in range(45)}
    for car in range(20):
        for second in range(2 + car % 5):
            steps[2 * car + second][car] = (1000 + second, car, 1)
    path = write_trace(steps)
    return lambda vehicles, **keys: make("mobility", "trace", vehicles, trace=path, **keys)


def members(fleet, vehicles):
    seconds, cars = np.mgrid[: int(fleet.last_second) + 1, :vehicles].reshape(2, -1)
    motion = fleet.at(1, seconds.astype(float), cars)
    return [motion.position[motion.present & (cars == car)][0, 1] for car in range(vehicles)]


def test_the_fleet_can_be_those_that_stay_longest(city, caplog):
    caplog.set_level(logging.INFO, "sefl_lightning")
    fleet = city(5, fleet="longest")
    assert members(fleet, 5) == [3, 4, 9, 14, 19]
    assert fleet.last_second == 2 * 19 + 5 - 2 * 3
    assert "20 vehicles; the fleet is the 5 that stay longest" in caplog.text
    assert "lasts 37 s, and on average 0.6 of its 5 vehicles" in caplog.text  # 24 s in all.


def test_a_random_fleet_follows_the_seed_and_is_numbered_by_appearance(city):
    fleets = [members(city(5, fleet="random", seed=seed), 5) for seed in (0, *range(30))]
    assert fleets[0] == fleets[1] != fleets[2]
    assert all(fleet == sorted(set(fleet)) for fleet in fleets)
    assert set(np.ravel(fleets)) == set(range(20))


def test_vehicles_can_start_together(city):
    fleet = city(20, start_together=True)
    motion = fleet.at(1, np.ones(20), np.arange(20))
    assert (fleet.last_second, motion.present.all()) == (5, True)
    assert motion.position.tolist() == [[1001, car] for car in range(20)]


def test_both_names_of_the_option_agree(make, city, tmp_path):
    assert members(make("mobility", "sumo", 3, trace=tmp_path / "fcd.xml"), 3) == [0, 1, 2]
    assert members(city(3), 3) == [0, 1, 2]


def test_large_coordinates_keep_their_centimetres(trace):
    utm = trace({time: {"a": (391_000.25, 5_820_000.01 + time, 1)} for time in range(2)})
    assert follow(utm, 0, 0.5).position[0] == approx([391_000.25, 5_820_000.51], abs=1e-4)


def test_roads_and_sites_lie_where_vehicles_drove(trace):
    # 1 km east, then a teleport, then 1 km north.
    steps = {time: {"a": (time * 10, 0, 10)} for time in range(101)}
    steps |= {101 + time: {"a": (3000, time * 10, 10)} for time in range(101)}
    city = trace(steps)
    x, y = city.sites.T
    assert (((y == 0) & (x <= 1000)) | (x == 3000)).all()
    assert np.hypot(*(city.roads[:, 2:] - city.roads[:, :2]).T).sum() == approx(2000, abs=50)


@pytest.mark.parametrize(("path", "cure"), [(None, "sefl-sumo"), ("none.xml", "Correct the path")])
def test_a_missing_trace_is_refused(make, path, cure):
    with pytest.raises(InputError, match=cure):
        make("mobility", "sumo", trace=path)


def test_a_run_follows_a_trace_until_it_ends(train, refusal, write_trace):
    steps = {
        time: {name: (time * 10, name * 200, 10) for name in range(4) if time >= name}
        for time in range(30)
    }
    trace = f"mobility.trace={write_trace(steps)}"
    scenario = ("mobility=sumo", trace, "vehicles=4", "topology=rsu", "topology.stations=2")
    run = train(*scenario, "method=fedavg", "channel=wave", "round_seconds=0")
    assert run.result["messages"]["on_time"] == 4
    assert {row["sender"] for row in run.messages(fate="on_time")} == {"vehicle-0"}
    assert len(run.table("roads")) > 10
    assert "ends after 29 s" in refusal(*scenario, "channel.level_mbps=[1e-4,1,1,1]", "rounds=40")
