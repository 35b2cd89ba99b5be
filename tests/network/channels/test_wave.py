import random

import numpy as np
import pytest
from pytest import approx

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
        microseconds += idle * SLOT + FRAME + DIFS + ACK * alone
        transmissions += len(senders)
        delivered += alone
        counters = [counter - idle - 1 for counter in counters]
        for node in senders:
            windows[node] = 16 if alone else min(2 * windows[node], 1024)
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
    sent = channel.transmit(scene, cohort, sizes)
    assert (sizes / sent.transfer_seconds).sum() == approx(throughput, rel=0.025)
    assert not sent.lost.any()
    airtime = channel.airtime(scene, cohort, sizes, sent.transfer_seconds, up=True)
    assert airtime == approx(tries * FRAME / 1e6, rel=0.035)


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
