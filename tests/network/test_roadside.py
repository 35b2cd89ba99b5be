import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from sefl_lightning.core.errors import InputError
from sefl_lightning.network.ledger import SERVER, node_name

# A model of 1.25 MB takes 0.1 s on the backhaul, and light takes 1 ms to the next unit.
SIZE, LINE = 1_250_000, [0, 299_792.458, 599_584.916]
ALL = np.ones(3, bool)


def chosen(units, clients, alive=ALL, size=SIZE):
    return node_name(units.choose_aggregator(np.array(alive, bool), np.array(clients), size).node)


def test_delay_is_the_slowest_link_plus_processing_and_queueing(units_at):
    delay = units_at(LINE).delay_seconds(ALL, np.array([0, 20, 50]), SIZE)
    assert delay == approx([0.102 + 0 + 1 / 100, 0.101 + 0.01 + 1 / 80, 0.102 + 0.025 + 1 / 50])


def test_links_to_failed_units_do_not_count(units_at):
    units, idle = units_at(LINE), np.zeros(3, int)
    assert units.delay_seconds(np.array([True, True, False]), idle, SIZE)[0] == approx(0.111)
    assert units.delay_seconds(np.array([True, False, False]), idle, SIZE)[0] == approx(0.01)


def test_cost_weighs_delay_and_workload_equally_within_their_limits(units_at):
    costs = units_at(LINE).costs(ALL, np.array([0, 20, 21]), SIZE)
    assert costs == approx([0.112 / 2, 0.1235 / 2 + 1 / 2, np.inf])
    costs = units_at(LINE, delay_weight=0.25, max_delay=2).costs(ALL, np.array([0, 20, 21]), SIZE)
    assert costs == approx([0.112 / 8, 0.1235 / 8 + 3 / 4, np.inf])


def test_alg_3_takes_the_cheapest_working_unit(units_at):
    units = units_at(LINE, aggregator="rsu")
    assert chosen(units, [2, 2, 2]) == "rsu-1"
    assert chosen(units, [2, 2, 1]) == "rsu-2"
    assert chosen(units, [2, 3, 1], alive=[1, 1, 0]) == "rsu-0"
    assert chosen(units_at(LINE, aggregator="rsu", delay_weight=1), [2, 2, 1]) == "rsu-1"
    assert units.choose_aggregator(ALL, np.full(3, 20), SIZE).wait_seconds == approx(0.0225)


def test_the_cloud_aggregates_if_no_unit_is_eligible(units_at):
    units = units_at(LINE, aggregator="rsu")
    assert chosen(units, [21, 21, 21]) == "server"
    assert chosen(units, [0, 0, 0], size=10 * SIZE) == "server"
    assert chosen(units, [0, 0, 0], alive=[0, 0, 0]) == "server"
    assert chosen(units_at(LINE), [0, 0, 0]) == "server"


@pytest.mark.parametrize("weight", [0, 0.5, 1])
def test_an_overloaded_queue_is_ineligible(units_at, weight):
    units = units_at(LINE, aggregator="rsu", service_rate=5, delay_weight=weight)
    assert chosen(units, [5, 6, 3]) == "rsu-2"
    assert chosen(units, [5, 6, 7]) == "server"


@pytest.fixture(scope="module")
def city_units(make):
    return make("topology", "rsu", mobility=make("mobility", "grid"), stations=6, aggregator="rsu")


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 40)), min_size=6, max_size=6))
def test_at_city_distances_the_least_busy_eligible_unit_wins(city_units, states):
    alive, clients = map(np.array, zip(*states, strict=True))
    node = city_units.choose_aggregator(alive, clients, SIZE).node
    eligible = alive & (clients <= 20)
    assert (node != SERVER) == eligible.any()
    if eligible.any():
        assert eligible[-2 - node]
        assert clients[-2 - node] == clients[eligible].min()


def test_scheduled_failures_include_both_ends(units_at):
    units = units_at(LINE, failures=[[0, 2, 3], [2, 4], [0, 5, 5]])
    alive = np.array([units.alive(round) for round in range(1, 7)], int).T
    assert alive.tolist() == [[1, 0, 0, 1, 0, 1], [1] * 6, [1, 1, 1, 0, 0, 0]]


def test_random_failures_have_their_rate_and_last_until_the_repair(units_at):
    units = units_at(range(0, 100_000, 100), failure_rate=0.02)
    alive = np.array([units.alive(round) for round in range(1, 61)])
    assert alive[0].mean() == approx(0.98, abs=0.015)
    assert alive[10:].mean() == approx(0.98**10, abs=0.02)
    assert not alive[:10, ~alive[0]].any()
    assert alive[10, ~alive[0]].any()
    assert (units.alive(30) == alive[29]).all()


def test_a_failure_of_an_unknown_unit_is_refused(units_at):
    with pytest.raises(InputError, match="unit 3, but they run from 0 to 2"):
        units_at(LINE, failures=[[3, 1]])
