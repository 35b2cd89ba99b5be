"""Transfers that follow the motion."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.integrate import solve_ivp
from scipy.stats import binom, norm

from sefl_lightning.network.channels.channel import Channel, Links
from sefl_lightning.network.transfers import NOBODY

MB, WATTS = 10**6, 0.19953
# One sender's bytes a second on wave: backoff, DIFS, the frame and its acknowledgement.
ALONE = 1500e6 / (97.5 + 58 + 40 + 1528 * 1.6 + 32 + 40 + 14 * 1.6)
BROADCAST_FRAME = (97.5 + 58 + 40 + 1528 * 1.6) / 1e6


@pytest.fixture
def quiet(make):
    """A channel on which nothing is left to luck."""

    def channel(name, vehicles=4, **keys):
        plain = {"beacon_hz": 0, "hard_range": True, "shadowing_db": 0, "mast_metres": 1.5}
        return make("channel", name, vehicles, **plain | keys)

    return channel


def upload(network, sizes, waits=0.0, scene=None, cohort=None, contenders=NOBODY):
    cohort, zeros = np.arange(len(sizes)) if cohort is None else cohort, np.zeros(len(sizes))
    scene = scene or network.scene(1, 0)
    return network.upload(scene, cohort, np.array(sizes, int), zeros, zeros + waits, contenders)


def send_down(send, sizes, round=1, **more):
    scene = send.__self__.scene(round, 0)
    return send(round, scene, np.arange(len(sizes)), "model", np.array(sizes, int), **more)


def test_the_rate_follows_a_vehicle_that_drives_away(road, quiet):
    def rate(seconds, _):
        return 1e7 * np.log2(1 + 10**0.49 * (0.1 + 0.03 * seconds) ** -3.76) / 8

    network = road(None, [100], speeds=30, channel=quiet("radio", step_seconds=0.1))
    size = solve_ivp(rate, (0, 20), [0], rtol=1e-8).y[0, -1]
    assert send_down(network.download, [size]).seconds == approx([20], rel=0.01)
    assert size / rate(0, 0) < 12


def test_the_rate_rises_when_another_finishes(road, quiet):
    network = road([0], [50, 50], channel=quiet("wave"))
    seconds = send_down(network.download, [MB, 3 * MB]).seconds
    assert seconds == approx([2 * MB / ALONE, 4 * MB / ALONE], rel=0.005)


def test_uploads_share_the_air_only_while_they_overlap(road, quiet):
    network = road([0], [50] * 3, channel=quiet("wave"))
    shared = network.channel.links(network.scene(1, 0), np.arange(2)).uplink_rate[0]
    overlap = (MB - 0.5 * ALONE) / shared
    seconds = upload(network, [MB] * 3, [0, 0.5, 60]).sent.transfer_seconds
    assert seconds == approx([0.5 + overlap, 0.5 + overlap, MB / ALONE], rel=0.005)


def test_an_earlier_upload_contends_until_it_ends(road, quiet):
    network = road([0, 2000], [50, 50, 2000], channel=quiet("wave"))
    shared = network.channel.links(network.scene(1, 0), np.arange(2)).uplink_rate[0]
    late = NOBODY + upload(network, [10 * ALONE, 20 * ALONE], cohort=np.array([1, 2])).on_air
    scene = network.scene(2, 9)
    seconds = upload(network, [MB], scene=scene, contenders=late).sent.transfer_seconds
    assert seconds == approx([1 + (MB - shared) / ALONE], rel=0.005)
    down = network.download(2, scene, np.arange(1), "model", np.array([MB]), contenders=late)
    assert down.seconds == approx([0.5 + MB / ALONE], rel=0.005)
    assert late.after(15).vehicles.tolist() == [2]


def test_on_radio_a_contender_keeps_its_share_and_leaves_the_downlink_alone(road, quiet):
    network, first = road([0], [50, 50], channel=quiet("radio")), np.arange(1)
    greedy = replace(network.scene(1, 0), band_share=np.array([1, 3.0]))
    late = upload(network, [1000 * MB], scene=greedy, cohort=first + 1).on_air
    together = upload(network, [MB, 1000 * MB], scene=greedy).finish_seconds[0]
    assert upload(network, [MB], contenders=late).finish_seconds == approx([together])
    alone = send_down(network.download, [MB]).seconds
    assert send_down(network.download, [MB], contenders=late).seconds == alone


def test_a_download_is_handed_over_or_lost(road, quiet):
    network = road([0, 560, 5000], [275, 5275], speeds=10, channel=quiet("wave"))
    downloads = send_down(network.download, [4 * MB] * 2)
    assert downloads.lost.tolist() == [False, True]
    assert downloads.seconds == approx([4 * MB / ALONE, 3])
    table = network.ledger.table()
    assert (*table["sender"], *table["fate"]) == ("rsu-1", "rsu-2", "delivered", "missed")
    assert table["bytes"] == approx([4 * MB, 3 * ALONE], abs=1)
    assert network.events == {"handovers": 1, "left_coverage": 1, "flat_batteries": 0}


def test_an_upload_needs_coverage_only_while_it_is_sent(road, quiet):
    network = road([0, 1000], [0, 0, 275], speeds=10, channel=quiet("wave"))
    uploads = upload(network, [MB, MB, 4 * MB], waits=[90, 50, 0])
    assert uploads.lost.tolist() == [False, True, True]
    assert uploads.station.tolist() == [1, 0, 0]
    assert uploads.bytes_sent == approx([MB, 0, 3 * ALONE], abs=1)
    assert (network.events["handovers"], network.events["left_coverage"]) == (0, 2)


@pytest.mark.parametrize("name", ["wave", "radio"])
def test_energy_follows_the_allotted_power(road, quiet, name):
    network = road([0, 1000], [20, 1020], channel=quiet(name))
    scene = replace(network.scene(1, 0), power_dbm=np.array([13, np.nan]))
    airtime = upload(network, [1_500_000] * 2, scene=scene).sent.transfer_seconds
    if name == "wave":
        airtime = np.full(2, 40e-3 + 1528 * 1.6e-3)
    assert network.hardware.vehicle_joules == approx(airtime * [WATTS / 10, WATTS], rel=1e-3)


def test_too_little_power_does_not_reach_the_station(road, quiet):
    network = road([0], [200, 200], channel=quiet("wave"))
    scene = replace(network.scene(1, 0), power_dbm=np.array([15.0, 17.0]))
    assert upload(network, [MB] * 2, scene=scene).lost.tolist() == [True, False]


def test_a_broadcast_is_sent_and_counted_once_for_each_station(road, quiet):
    network = road([0, 560], [0, 50, 100, 275, 560], [0, 0, 0, 20, 0], quiet("wave", 5))
    downloads = send_down(network.broadcast, [1_500_000, 1_500_000, 0, 1_500_000, 6000])
    assert downloads.lost.tolist() == [False, False, False, True, False]
    assert downloads.seconds == approx(np.array([1250, 1250, 0, 1250, 5]) * BROADCAST_FRAME)
    assert network.ledger.table()["receiver"].tolist() == ["broadcast"] * 2
    assert network.ledger.bytes["downlink"] == 1_506_000
    joules = 1255 * (40e-6 + 1528 * 1.6e-6) * WATTS
    assert network.hardware.infrastructure_joules == approx(joules, rel=1e-3)


def test_a_listener_on_wave_needs_as_many_frames_as_the_message_has(road, quiet):
    network = road([0], [260] * 4000, channel=quiet("wave", 4000, hard_range=False))
    misses = binom.cdf(39, 50, norm.cdf(40 * np.log10(300 / 260) / 3))
    assert send_down(network.broadcast, [60_000] * 4000).lost.mean() == approx(misses, abs=0.025)


def test_a_broadcast_on_radio_suits_the_weakest_and_fades(road, quiet):
    network = road(None, [10] + [1000] * 3999, channel=quiet("radio", 4000))
    downloads = send_down(network.broadcast, [MB] * 4000)
    assert downloads.seconds == approx(0.8 / np.log2(1 + 10**0.49))
    assert downloads.lost.mean() == approx(1 - np.exp(-(10**-0.49)), abs=0.025)


def test_a_channel_with_only_links_needs_no_more(road):
    @dataclass(kw_only=True)
    class Steady(Channel):
        def links(self, scene, cohort):
            return Links(*np.full((2, len(cohort)), MB), np.zeros(len(cohort)))

    network = road([0], [0, 0], channel=Steady(vehicles=2, seed=0))
    scene = replace(network.scene(1, 0), power_dbm=np.zeros(2))
    assert send_down(network.download, [MB, 2 * MB]).seconds == approx([1, 2])
    assert send_down(network.broadcast, [MB, MB]).seconds == approx([1, 1])
    assert upload(network, [MB, 2 * MB], scene=scene).finish_seconds == approx([1, 2])
    assert network.ledger.bytes["downlink"] == 4 * MB
    assert network.hardware.vehicle_joules == approx([WATTS, 2 * WATTS], rel=1e-4)


@pytest.mark.parametrize("name", ["ideal", "vehicular", "wave", "radio"])
def test_nothing_to_send_down_is_no_error(road, make, name):
    network = road([0], [0], channel=make("channel", name))
    for send in (network.download, network.broadcast):
        assert send_down(send, []).lost.size == send_down(send, [0]).seconds.sum() == 0
    assert not len(network.ledger.rows)


VEHICLE = st.tuples(
    st.floats(-299, 299), st.floats(-30, 30), st.integers(0, 3 * MB), st.floats(0, 5)
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["wave", "radio"])
@settings(max_examples=40, deadline=None, suppress_health_check=list(HealthCheck), derandomize=True)
@given(st.lists(VEHICLE, min_size=1, max_size=8))
def test_every_upload_ends_within_the_links_limits_and_always_alike(road, make, name, fleet):
    starts, speeds, sizes, waits = map(np.array, zip(*fleet, strict=True))
    network = road([0, 550], starts, speeds, make("channel", name, 8))
    uploads = upload(network, sizes, waits)
    seconds, arrived = uploads.sent.transfer_seconds, ~uploads.lost
    assert (uploads.bytes_sent == sizes * uploads.sent.attempts)[arrived].all()
    assert (uploads.bytes_sent <= sizes * uploads.sent.attempts).all()
    assert (network.hardware.vehicle_joules <= seconds * WATTS + 1e-9).all()
    if name == "wave":
        assert (uploads.bytes_sent <= seconds * 625_000 + 1).all()
    send_down(network.broadcast, sizes)
    assert (upload(network, sizes, waits).finish_seconds == uploads.finish_seconds).all()
