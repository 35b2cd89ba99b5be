import numpy as np
import pytest
from pytest import approx
from scipy.integrate import quad

from sefl_lightning.core.errors import InputError

FLEET = 20_000
# 23 dBm + 11 dBi - 128.1 dB, over noise of -174 dBm/Hz + 70 dBHz + 5 dB.
SNR_DB_AT_1_KM = 4.9
SNR_AT_1_KM = 10 ** (SNR_DB_AT_1_KM / 10)
BARE = {"shadowing_db": 0, "mast_metres": 1.5}


@pytest.fixture
def send_from(make, scene_at):
    """A megabyte from each of a fleet at one distance, each with a station of its own."""

    def send(metres, fleet=FLEET, **keys):
        channel = make("channel", "radio", fleet, **BARE | keys)
        scene = scene_at([metres] * fleet, stations=np.arange(fleet))
        return channel.transmit(scene, np.arange(fleet), np.full(fleet, 1e6))

    return send


def test_path_loss_and_shannon_rate(make, scene_at):
    channel = make("channel", "radio", **BARE)
    scene, cohort = scene_at([1000, 100, 10, 0], stations=[0, 1, 2, 3]), np.arange(4)
    decibels = 10 * np.log10(channel.mean_snr(scene, cohort))
    assert decibels - SNR_DB_AT_1_KM == approx([0, 37.6, 75.2, 75.2], abs=1e-9)
    assert channel.links(scene, cohort).uplink_rate[0] == approx(1e7 * np.log2(1 + SNR_AT_1_KM) / 8)


def test_vehicles_of_one_station_split_its_band_and_its_noise(make, scene_at):
    links = make("channel", "radio", **BARE).links(scene_at([1000] * 4), np.arange(4))
    assert links.uplink_rate == approx(2.5e6 * np.log2(1 + 4 * SNR_AT_1_KM) / 8)


@pytest.mark.parametrize("metres", [10, 50, 150])
def test_shadowing_has_8_db_and_decorrelates_over_50_metres(make, metres):
    channel, rng = make("channel", "radio"), np.random.default_rng(0)
    stations, here = np.arange(FLEET) % 100, rng.uniform(0, 4500, (FLEET, 2))
    first = channel.shadowing(stations, here)
    second = channel.shadowing(stations, here + np.array([0.6, 0.8]) * metres)
    assert (first.mean(), first.std()) == approx((0, 8), abs=0.2)
    assert (np.abs(first) < 8).mean() == approx(0.683, abs=0.01)
    assert np.corrcoef(first, second)[0, 1] == approx(np.exp(-metres / 50), abs=0.03)
    assert np.corrcoef(first, channel.shadowing(stations + 1, here))[0, 1] == approx(0, abs=0.03)


def test_shadowing_enters_the_snr(make, scene_at):
    count = 2000
    scene = scene_at([1000] * count, stations=np.arange(count))
    decibels = 10 * np.log10(make("channel", "radio", count).mean_snr(scene, np.arange(count)))
    assert (decibels.mean(), decibels.std()) == approx((SNR_DB_AT_1_KM, 8), abs=0.5)


@pytest.mark.parametrize("floor_db", [0, 5])
def test_outage_is_rayleighs(send_from, floor_db):
    sent = send_from(1000, snr_floor_db=floor_db)
    outage = 1 - np.exp(-(10 ** (floor_db / 10)) / SNR_AT_1_KM)
    assert (sent.attempts > 1).mean() == approx(outage, abs=0.01)
    assert sent.lost.mean() == approx(outage**4, abs=0.007)


def test_mean_transfer_time_is_shannons_over_the_fading(send_from):
    sent = send_from(1000, retries=0)
    expected, _ = quad(lambda h: 0.8 / np.log2(1 + max(h * SNR_AT_1_KM, 1)) * np.exp(-h), 0, 30)
    assert sent.transfer_seconds.mean() == approx(expected, rel=0.01)


def test_a_lost_upload_takes_four_attempts_at_the_floors_rate(send_from):
    sent = send_from(50_000, fleet=10)
    assert sent.lost.all()
    assert sent.transfer_seconds == approx(4 * 0.8)


def test_less_power_or_more_distance_delivers_fewer(send_from):
    def delivered(metres, power):
        return (~send_from(metres, 2000, power_dbm=power).lost).sum()

    assert delivered(1000, 23) > delivered(1000, 18) > delivered(1000, 13)
    assert delivered(1000, 23) > delivered(1400, 23) > delivered(1800, 23)


def test_the_threshold_does_not_depend_on_the_payload(make):
    for given in (None, 0.3):
        channel = make("channel", "radio", threshold=given)
        channel.fit_threshold(1e6, sharing=5)
        assert channel.threshold == given


def test_the_mast_counts_in_the_distance(make, scene_at):
    scene, cohort = scene_at([0, 100], stations=[0, 1]), np.arange(2)
    decibels = 10 * np.log10(make("channel", "radio", shadowing_db=0).mean_snr(scene, cohort))
    assert decibels == approx(SNR_DB_AT_1_KM - 37.6 * np.log10(np.hypot([0, 100], 23.5) / 1000))


def test_allotments_set_each_uplinks_power_and_band(make, scene_at):
    allotments = {"power_dbm": np.array([13, np.nan]), "band_share": np.array([3, np.nan])}
    channel = make("channel", "radio", **BARE)
    links = channel.links(scene_at([200] * 2, **allotments), np.arange(2))
    snr, share = SNR_AT_1_KM * 5**3.76 * np.array([0.1, 1]), np.array([0.75, 0.25])
    assert links.uplink_rate == approx(1e7 * share * np.log2(1 + snr / share) / 8)
    assert links.downlink_rate[0] == links.downlink_rate[1]


@pytest.mark.parametrize(("name", "value"), [("band_share", 0.0), ("power_dbm", np.inf)])
def test_a_senseless_allotment_is_refused_only_for_a_sender(make, scene_at, name, value):
    channel, scene = make("channel", "radio"), scene_at([200] * 2, **{name: np.array([1, value])})
    assert channel.links(scene, np.arange(1)).uplink_rate > 0
    with pytest.raises(InputError, match="allotted"):
        channel.links(scene, np.arange(2))


def test_a_latency_deadline_is_refused(make):
    with pytest.raises(InputError, match="deadline=total"):
        make("channel", "radio", deadline="latency")
