from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sefl_lightning.federation.selection import All, Candidates, Dwell, Random, Resource
from sefl_lightning.network.mobility.motion import Motion
from sefl_lightning.network.scene import Scene

RNG = np.random.default_rng(0)


def candidates(round):
    """0 meets every minimum exactly. 1-3 each miss one, 4 is braking, and 5 is out of range."""
    motion = Motion(
        position=np.array([[290, 0], [290, 0], [0, 0], [0, 290], [-250, 0], [900, 0]]),
        velocity=np.array([[10, 0], [-10, 0], [10, 0], [10, 0], [-10, 0], [-10, 0]]),
        acceleration=np.array([0, 1, 1, 1, -0.1, 1]),
        present=np.ones(6, bool),
    )
    scene = Scene(round, 0, motion, np.array([0, 0, 0, 0, 0, -1]), np.zeros(6), np.ones(1, bool))
    network = SimpleNamespace(
        hardware=SimpleNamespace(
            charge_left=np.array([0.2, 0.19, 1, 1, 1, 1]),
            memory_bytes=np.array([50, 99, 49, 99, 99, 99]),
        ),
        topology=SimpleNamespace(positions=np.zeros((1, 2)), range=300),
    )
    return Candidates(
        scene.in_range, scene, network, np.array([20, 99, 99, 19, 99, 99]), 20, 50, 2.0
    )


@pytest.mark.parametrize(
    ("round", "chosen"), [(1, [0, 4]), (2, [0, 4]), (3, [0]), (4, [0, 4]), (5, [0])]
)
def test_alg_2(round, chosen):
    rule = Resource(fraction=1, min_charge=0.2, min_rows=None, min_acceleration=0)
    assert rule(candidates(round), RNG).tolist() == chosen


@pytest.mark.parametrize(("seconds", "chosen"), [(None, [1, 2, 3, 4]), (6, [1, 2, 3]), (31, [1])])
def test_dwell(seconds, chosen):
    assert Dwell(fraction=1, dwell_seconds=seconds)(candidates(1), RNG).tolist() == chosen


def test_all():
    assert All()(candidates(1), RNG).tolist() == [0, 1, 2, 3, 4]


@given(st.lists(st.booleans(), min_size=1, max_size=200), st.integers(1, 10))
def test_a_fraction_of_the_eligible_is_rounded_up(available, tenths):
    available = np.array(available)
    chosen = Random(tenths / 10)(SimpleNamespace(available=available), RNG)
    assert len(set(chosen)) == -(-tenths * available.sum() // 10) and available[chosen].all()
