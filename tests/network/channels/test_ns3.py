from importlib.util import find_spec

import numpy as np
import pytest
from pytest import approx

from sefl_lightning.core.errors import InputError

# In seconds, at 6 Mbit/s: DIFS and the mean backoff, a frame of 257 symbols, and its answer.
ACCESS, FRAME, ANSWER = 155.5e-6, 40e-6 + 257 * 8e-6, 96e-6
FRAMES = 400
SIZE, ALONE = 1500 * FRAMES, FRAMES * (ACCESS + FRAME + ANSWER)
WATTS = 0.19953

needs_ns3 = pytest.mark.skipif(not find_spec("ns"), reason="needs pip install '.[ns3]'")


def upload(network, sizes, round=1, **more):
    zeros, cohort = np.zeros(len(sizes)), more.pop("cohort", np.arange(len(sizes)))
    return network.upload(network.scene(round, 0), cohort, np.array(sizes), zeros, zeros, **more)


def test_without_ns3_the_error_gives_the_cure(make, monkeypatch):
    monkeypatch.setattr("sefl_lightning.network.channels.ns3.find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"pip install '.\[ns3\]'"):
        make("channel", "ns3")


@needs_ns3
def test_a_lone_transfer_takes_the_standards_time_and_energy(road, make):
    network = road([0], [50], channel=make("channel", "ns3", beacon_hz=0))
    assert upload(network, [SIZE]).sent.transfer_seconds == approx([ALONE], rel=0.005)
    assert network.hardware.vehicle_joules == approx([FRAMES * FRAME * WATTS], rel=0.005)
    for up in (True, False):
        seconds = network.carry(1, network.scene(1, 0), np.arange(1), "x", np.array([SIZE]), up)
        assert seconds == approx([ALONE], rel=0.005)


@needs_ns3
def test_moving_vehicles_are_handed_over_or_lost(road, make):
    channel = make("channel", "ns3", beacon_hz=0, hard_range=True)
    network = road([0, 560, 5000], [271, 5271], speeds=15, channel=channel)
    uploads = upload(network, [4 * SIZE] * 2)
    assert (uploads.station.tolist(), uploads.lost.tolist()) == ([1, 2], [False, True])
    # Each is out of its first station's range after 29 / 15 s, which is noticed after 2 s.
    assert uploads.finish_seconds == approx([4 * ALONE + 1 / 15, 2], rel=0.01)
    assert uploads.bytes_sent == approx([4 * SIZE, SIZE / ALONE * 29 / 15], rel=0.01)


@needs_ns3
def test_a_result_depends_on_the_round_and_not_on_what_ran_before(road, make):
    network = road([0], [-200, 0, 200, 100], speeds=10, channel=make("channel", "ns3"))
    first, other, again = (upload(network, [10**5] * 3, r).finish_seconds for r in (1, 2, 1))
    assert (first == again).all()
    assert (first != other).all()


@needs_ns3
def test_an_earlier_upload_takes_its_share_of_the_air(road, make):
    network = road([0], [50, 50], channel=make("channel", "ns3", beacon_hz=0))
    late = upload(network, [4 * SIZE], cohort=np.array([1])).on_air
    assert upload(network, [SIZE], contenders=late).finish_seconds == approx([2 * ALONE], rel=0.15)


@needs_ns3
def test_a_far_listener_misses_a_broadcast(road, make):
    network = road([0], [50, 295, 100], channel=make("channel", "ns3", beacon_hz=0))
    heard = network.broadcast(1, network.scene(1, 0), np.arange(3), "model", np.full(3, SIZE))
    assert heard.lost.tolist() == [False, True, False]
    assert heard.seconds == approx(1.25 * FRAMES * (ACCESS + FRAME), rel=0.005)
    assert network.hardware.infrastructure_joules == approx(1.25 * FRAMES * FRAME * WATTS, rel=0.01)


@needs_ns3
@pytest.mark.parametrize("rts_cts", [False, True])
def test_wave_is_within_a_fifth_for_a_moving_platoon(road, make, rts_cts):
    def mean_seconds(name):
        channel = make("channel", name, 6, mbps=6, rts_cts=rts_cts)
        network = road([0], [-260, -190, -100, 20, 130, 240], [12] * 3 + [-12] * 3, channel)
        return upload(network, [300_000] * 6).finish_seconds.mean()

    assert mean_seconds("wave") == approx(mean_seconds("ns3"), rel=0.2)


@needs_ns3
def test_a_run_trains_over_ns3(train):
    roads = ("topology=rsu", "mobility=grid", "mobility.side=1000")
    result = train(*roads, "channel=ns3", "rounds=2").result
    assert result["messages"]["on_time"] > 0
    assert result["communication_seconds"] > result["uplink_bytes"] / 15 / 750_000
