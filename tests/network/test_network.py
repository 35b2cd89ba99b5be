import numpy as np
import pytest
from pytest import approx

from sefl_lightning.network.ledger import SERVER
from sefl_lightning.network.scene import OUT_OF_RANGE

MB = 10**6
WATTS = 0.19953  # 23 dBm


def upload(network, sizes, flops=0.0, busy=0.0, start=0.0):
    count = len(sizes)
    work = np.full(count, flops), np.full(count, busy)
    return network.upload(network.scene(1, start), np.arange(count), np.array(sizes, int), *work)


def test_a_vehicle_takes_the_nearest_unit_within_300_metres(road):
    scene = road([0, 500], [-300, -301, 240, 260, 801]).scene(1, 0)
    assert scene.station.tolist() == [0, OUT_OF_RANGE, 0, 1, OUT_OF_RANGE]
    assert scene.distance[scene.in_range] == approx([300, 240, 240])


def test_vehicles_move_with_the_clock(road):
    network = road([0, 1000], [0], speeds=10)
    assert [network.scene(1, time).station[0] for time in (0, 50, 100)] == [0, OUT_OF_RANGE, 1]


def test_failed_units_serve_nobody(road, units_at):
    network = road([0], [100, 240])
    network.topology = units_at([0, 500], failures=[[0, 2], [1, 3]])
    stations = [network.scene(round, 0).station.tolist() for round in (1, 2, 3)]
    assert stations == [[0, 0], [OUT_OF_RANGE, 1], [OUT_OF_RANGE] * 2]


def test_an_upload_ends_after_download_compute_transfer_and_delay(road, make):
    channel = make("channel", "vehicular", jitter=0)
    network = road(None, [400], speeds=15, channel=channel)
    uploads = upload(network, [25 * MB], flops=3e12, busy=2)
    assert uploads.finish_seconds == approx([2 + 3 + 4 + 0.21])
    assert network.hardware.vehicle_joules == approx([0.3 + 4 * WATTS], rel=1e-4)


def test_a_vehicle_keeps_its_unit_hands_over_or_loses_its_upload(road):
    # In 4 s each drives 40 m. The first ends nearer to unit 1, but still in range of unit 0.
    network = road([0, 560], [250, 270, 830], speeds=10)
    uploads = upload(network, [4 * MB] * 3)
    assert uploads.station.tolist() == [0, 1, 1]
    assert uploads.lost.tolist() == [False, False, True]
    assert network.events == {"handovers": 1, "left_coverage": 1, "flat_batteries": 0}


@pytest.mark.parametrize(("units", "lost"), [([0, 1000], True), ([0, 500, 1000], False)])
def test_a_long_upload_needs_coverage_all_the_way(road, units, lost):
    assert upload(road(units, [0], speeds=10), [100 * MB]).lost.tolist() == [lost]


def test_a_battery_that_runs_flat_loses_the_upload(road):
    network = road([0], [0, 0], battery_joules=0.3)
    assert upload(network, [MB, 2 * MB]).lost.tolist() == [False, True]
    assert network.events["flat_batteries"] == 1


def test_a_download_is_recorded_and_charged_to_the_station(road):
    network = road([0, 1000], [0, 0, 1000])
    sizes = np.array([MB, 0, 2 * MB])
    seconds = network.carry(1, network.scene(1, 0), np.arange(3), "model", sizes, up=False)
    assert seconds == approx([1, 0, 2])
    assert network.ledger.table()["sender"].tolist() == ["rsu-0", "rsu-1"]
    assert network.ledger.bytes == {"uplink": 0, "downlink": 3 * MB, "backhaul": 0}
    assert network.hardware.infrastructure_joules == approx(3 * WATTS, rel=1e-4)
    assert not network.hardware.vehicle_joules.any()


@pytest.mark.parametrize(("units", "wired", "backhaul"), [([0], 0.26, 2 * MB), (None, 0, 0)])
def test_an_exchange_crosses_the_backhaul_if_there_is_one(road, units, wired, backhaul):
    network, sizes = road(units, [0, 0, 0]), np.array([MB, MB, 0])
    seconds = network.exchange(1, network.scene(1, 0), np.arange(3), "maps", sizes, up=True)
    assert seconds == approx([1 + wired, 1 + wired, 0])
    assert network.ledger.bytes == {"uplink": 2 * MB, "downlink": 0, "backhaul": backhaul}
    assert network.hardware.vehicle_joules == approx([WATTS, WATTS, 0], rel=1e-4)


def test_the_backhaul_is_100_mbit_and_100_ms_more_to_the_cloud(road):
    network, stations, sizes = road([0, 2998], [0]), np.arange(2), np.full(2, MB)
    assert network.backhaul(1, stations, SERVER, "model", sizes, True) == approx([0.18, 0.18])
    assert network.backhaul(1, stations, -2, "model", sizes, False) == approx([0, 0.08001])
    assert network.ledger.bytes["backhaul"] == 3 * MB


@pytest.mark.parametrize("name", ["wave", "radio"])
def test_a_vehicle_with_nothing_to_move_takes_no_share_of_the_air(road, make, name):
    def seconds(sizes):
        network = road([0], [100, 100], channel=make("channel", name))
        cohort = np.arange(len(sizes))
        down = network.carry(1, network.scene(1, 0), cohort, "model", np.array(sizes), up=False)
        return down[0], upload(network, sizes).finish_seconds[0]

    assert seconds([MB, 0]) == seconds([MB])
    assert (np.array(seconds([MB, MB])) > seconds([MB])).all()


def test_waiting_for_others_on_802_11p_costs_no_energy(road, make):
    network, sizes = road([0], [100] * 10, channel=make("channel", "wave")), np.full(10, 1_500_000)
    network.carry(1, network.scene(1, 0), np.arange(10), "model", sizes, up=False)
    upload(network, sizes)
    once = 1000 * (40e-6 + 1528 * 1.6e-6) * WATTS
    assert network.hardware.infrastructure_joules == approx(10 * once, rel=1e-4)
    assert (once < network.hardware.vehicle_joules).all()
    assert (network.hardware.vehicle_joules < 2 * once).all()


def test_the_ideal_channel_takes_no_time_or_energy(road, make):
    network = road([0], [0], channel=make("channel", "ideal"))
    uploads = upload(network, [10**12])
    assert (uploads.finish_seconds, uploads.staleness, uploads.lost) == (0, 0, False)
    assert not network.hardware.vehicle_joules.any()


@pytest.mark.parametrize("name", ["ideal", "vehicular", "wave", "radio"])
def test_an_empty_cohort_is_no_error(road, make, name):
    network, nobody = road([0], [900], channel=make("channel", name)), np.empty(0, int)
    assert not len(network.exchange(1, network.scene(1, 0), nobody, "model", nobody, up=False))
    assert not len(upload(network, []).lost)


def test_waiting_never_turns_the_clock_back(road):
    network = road([0], [0])
    network.advance_to(5, computing=2)
    network.advance_to(4, computing=3)
    network.advance_to(6, computing=3)
    assert (network.seconds, network.compute_seconds) == (6, 3)


def test_uploads_that_outlast_a_trace_are_reported_once(road, make, write_trace, caplog):
    network = road([0], [0, 0])
    steps = {
        time: {"a": (time, 0, 1)} | ({"b": (0, 0, 0)} if time < 2 else {}) for time in range(9)
    }
    network.mobility = make("mobility", "sumo", 2, trace=write_trace(steps))
    for _ in range(2):
        assert upload(network, [100 * MB] * 2).lost.tolist() == [False, True]
    assert caplog.text.count("end after the trace's 8 s") == 1
