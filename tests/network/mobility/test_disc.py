import numpy as np
from pytest import approx


def everyone(mobility, vehicles, round=1, seconds=0.0):
    return mobility.at(round, np.full(vehicles, seconds), np.arange(vehicles))


def test_positions_are_uniform_over_the_area_and_speeds_from_0_to_30(make):
    motion = everyone(make("mobility", "redrawn", 50_000), 50_000)
    radius = np.linalg.norm(motion.position, axis=1)
    assert np.quantile(radius, [0.25, 0.64, 1]) == approx([500, 800, 1000], abs=6)
    assert motion.position.mean(axis=0) == approx([0, 0], abs=10)
    assert np.quantile(motion.speed, [0, 0.5, 1]) == approx([0, 15, 30], abs=0.3)


def test_redrawn_changes_by_round_alone_and_static_never(make):
    redrawn, static = make("mobility", "redrawn"), make("mobility", "static")
    first = everyone(redrawn, 4).position
    assert (first != everyone(redrawn, 4, round=2).position).all()
    assert (first == everyone(make("mobility", "redrawn", 9), 4, seconds=7).position).all()
    assert (everyone(static, 4).position == everyone(static, 4, 9, 100).position).all()
