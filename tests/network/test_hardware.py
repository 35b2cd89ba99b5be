import numpy as np
from pytest import approx


def test_energy_is_kappa_cycles_frequency_squared_plus_radio(make):
    # 10¹² FLOPs are 10⁹ cycles, at 1 GHz for each TFLOP/s.
    for tflops, joules in ((1, 0.1), (2, 0.4)):
        hardware = make("hardware", vehicle_tflops=[tflops, tflops])
        hardware.drain(np.array([1, 2]), np.array([1e12, 1e12]), np.array([0, 0.5]))
        assert hardware.vehicle_joules == approx([0, joules, joules + 0.5, 0])


def test_a_roadside_unit_and_the_server_compute_at_2_and_10_tflops(make):
    hardware = make("hardware")
    assert hardware.compute_on_infrastructure(1e12, at_rsu=True) == approx(0.5)
    assert hardware.compute_on_infrastructure(1e12, at_rsu=False) == approx(0.1)
    assert hardware.infrastructure_joules == approx(0.2)


def test_a_battery_gives_no_more_than_it_holds(make):
    hardware = make("hardware", battery_joules=10, charge=[0.5, 0.5])
    flat = hardware.drain(np.arange(3), np.zeros(3), np.array([2.0, 5, 7]))
    assert flat.tolist() == [False, False, True]
    assert hardware.charge_left == approx([0.3, 0, 0, 0.5])
    assert hardware.vehicle_joules == approx([2, 5, 5, 0])


def test_a_flat_battery_has_exactly_no_charge(make):
    hardware = make("hardware", None, 1000, battery_joules=50, charge=[0.1, 1])
    assert hardware.drain(np.arange(1000), np.zeros(1000), np.full(1000, 51.0)).all()
    assert not hardware.charge_left.any()


def test_by_default_nothing_runs_out(make):
    hardware = make("hardware")
    assert not hardware.drain(np.arange(4), np.full(4, 1e20), np.full(4, 1e9)).any()
    assert (hardware.charge_left == 1).all()
    assert np.isinf(hardware.memory_bytes).all()


def test_vehicles_draw_independently_from_the_ranges_whatever_the_fleet(make):
    def draws(vehicles):
        keys = {
            "vehicle_tflops": [1, 3],
            "memory_gib": [2, 6],
            "battery_joules": 9,
            "charge": [0, 1],
        }
        own = make("hardware", None, vehicles, **keys)
        return np.stack([own.flops_rate / 1e12, own.memory_bytes / 2**30, own.charge_left])

    large = draws(5000)
    assert large.min(axis=1) == approx([1, 2, 0], abs=0.01)
    assert large.max(axis=1) == approx([3, 6, 1], abs=0.01)
    assert np.corrcoef(large) == approx(np.eye(3), abs=0.05)
    assert (draws(7) == large[:, :7]).all()
