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


def test_a_trace_in_degrees_is_refused_but_a_small_map_is_not(trace):
    with pytest.raises(InputError, match=r"degrees.*fcd-output\.geo"):
        trace({time: {"a": (13.4 + time * 2e-4, 52.5, 13)} for time in range(9)})
    assert trace({time: {"a": (13.4 + time, 52.5, 1)} for time in range(9)}).last_second == 8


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
    run = train(*scenario, "method=fedavg", "channel=wave")
    assert run.result["messages"]["on_time"] == 4
    assert {row["sender"] for row in run.messages(fate="on_time")} == {"vehicle-0"}
    assert len(run.table("roads")) > 10
    assert "ends after 29 s" in refusal(*scenario, "channel.level_mbps=[1e-4,1,1,1]", "rounds=40")
