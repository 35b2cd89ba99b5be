import random

import numpy as np
import pytest
from pytest import approx
from scipy.stats import norm

from sefl_lightning.network.transfers import Transfers

# In microseconds, at 5 Mbit/s: 40 of preamble, then 1.6 a byte.
SLOT, DIFS, FRAME, ACK, BEACON = 13, 58, 40 + 1528 * 1.6, 32 + 40 + 14 * 1.6, 58 + 40 + 220 * 1.6


def simulate_backoff(contenders, frames=10_000):
    """Payload bytes a second, and transmissions a frame, from counters that really count down."""
    rng = random.Random(0)
    windows = [16] * contenders
    counters = [rng.randrange(16) for _ in windows]
    microseconds = transmissions = delivered = 0
    while delivered < frames:
        idle = min(counters)
        senders = [node for node, counter in enumerate(counters) if counter == idle]
        alone = len(senders) == 1
        microseconds += idle * SLOT + FRAME + DIFS + ACK
        transmissions += len(senders)
        delivered += alone
        counters = [counter - idle - 1 for counter in counters]
        for node in senders:
            windows[node] = 16 if alone or windows[node] == 1024 else 2 * windows[node]
            counters[node] = rng.randrange(windows[node])
    return frames * 1500 / microseconds * 1e6, transmissions / frames


def test_a_lone_vehicle_pays_for_backoff_acknowledgement_and_two_beacons(make, scene_at):
    links = make("channel", "wave").links(scene_at([300]), np.arange(1))
    rate = 1500e6 / (7.5 * SLOT + FRAME + DIFS + ACK) * (1 - 2 * 10 * BEACON / 1e6)
    assert links.uplink_rate == approx([rate])
    assert links.downlink_rate == approx([rate])
    assert links.mean_delay == approx([1e-6], rel=0.01)


@pytest.mark.parametrize("count", [2, 5, 20, 50])
def test_rate_and_airtime_match_a_slot_simulation(make, scene_at, count):
    channel, scene = make("channel", "wave", beacon_hz=0), scene_at([100] * count)
    cohort, sizes = np.arange(count), np.full(count, 1500)
    throughput, tries = simulate_backoff(count)
    sent = channel.move(Transfers(scene, "up", cohort, sizes))
    assert (sizes / sent.seconds).sum() == approx(throughput, rel=0.025)
    assert not sent.lost.any()
    assert sent.airtime == approx(tries * FRAME / 1e6, rel=0.035)


def test_only_vehicles_of_the_same_station_contend_and_beacon(make, scene_at):
    channel = make("channel", "wave")
    alone = channel.links(scene_at([100]), np.arange(1)).uplink_rate[0]
    scene = scene_at([100] * 104, stations=[0, 1, 1, -1, *[2] * 100])
    own, shared, _, among_idle = channel.links(scene, np.array([0, 1, 2, 4])).uplink_rate
    assert own == alone
    assert shared < alone / 2
    assert among_idle / alone == approx((1 - 101 * BEACON / 1e5) / (1 - 2 * BEACON / 1e5))


def test_the_downlink_is_shared_in_turn_with_no_collisions(make, scene_at):
    channel, scene = make("channel", "wave"), scene_at([100] * 10)
    one, ten = (channel.links(scene, np.arange(count)).downlink_rate[0] for count in (1, 10))
    assert ten == approx(one / 10)


def test_beacons_never_take_the_whole_channel(make, scene_at):
    assert make("channel", "wave").links(scene_at([100] * 5000), np.arange(1)).uplink_rate > 0


# Saturated Mbit/s in ns-3 3.37, at 6 Mbit/s with a hard range of 300 m and no beacons.
NS3 = [
    (1, False, {1: 5.14, 5: 4.55, 10: 4.22, 20: 3.80, 50: 3.25}),
    (300, False, {2: 4.91, 5: 3.55, 10: 3.14, 20: 1.69}),
    (300, True, {5: 4.72, 10: 4.69, 20: 4.59}),
]


def along(metres, count):
    return metres * ((2 * np.arange(count) + 1) / count - 1)


@pytest.mark.parametrize(("metres", "rts_cts", "row"), NS3)
def test_the_whole_rate_is_within_15_percent_of_ns3(make, scene_at, metres, rts_cts, row):
    channel = make("channel", "wave", mbps=6, beacon_hz=0, hard_range=True, rts_cts=rts_cts)
    for count, mbps in row.items():
        links = channel.links(scene_at(along(metres, count), range=300), np.arange(count))
        assert links.uplink_rate.sum() * 8e-6 == approx(mbps, rel=0.15)


def test_hidden_senders_starve_unless_the_air_is_reserved(make, scene_at):
    def edge_over_middle(**keys):
        channel = make("channel", "wave", hard_range=True, range=300, **keys)
        rates = channel.links(scene_at(along(300, 5)), np.arange(5)).uplink_rate
        return rates[0] / rates[2]

    assert edge_over_middle() < 0.05 < 0.4 < edge_over_middle(rts_cts=True)


@pytest.mark.parametrize("metres", [100, 250, 300, 350])
def test_a_lone_vehicle_loses_frames_and_answers_with_distance(make, scene_at, metres):
    links = make("channel", "wave", beacon_hz=0).links(scene_at([metres], range=300), np.arange(1))
    success = norm.cdf(40 * np.log10(300 / metres) / 3) ** 2
    reached = (1 - success) ** np.arange(7)
    microseconds = reached @ ((16 * 2 ** np.arange(7) - 1) / 2 * SLOT + FRAME + DIFS + ACK)
    rate = 1500e6 * reached.sum() * success / microseconds
    assert (*links.uplink_rate, *links.downlink_rate) == approx((rate, rate), rel=0.002)


def test_twelve_decibels_more_double_the_range(make, scene_at):
    def rate(metres, power):
        channel = make("channel", "wave", beacon_hz=0, power_dbm=power)
        return channel.links(scene_at([metres], range=300), np.arange(1)).uplink_rate

    assert rate(560, 23 + 40 * np.log10(2)) == approx(rate(280, 23))


def test_a_sample_of_neighbours_stands_for_a_crowd(make, scene_at, monkeypatch):
    def rate():
        scene = scene_at(along(300, 60), range=300)
        return make("channel", "wave").links(scene, np.arange(60)).uplink_rate.sum()

    sampled = rate()
    monkeypatch.setattr("sefl_lightning.network.channels.wave.NEIGHBOURS", 60)
    assert sampled == approx(rate(), rel=0.15)
