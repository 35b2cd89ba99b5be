import copy

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sefl_lightning.network.ledger import LISTENERS, SERVER, Ledger, rsu_node


def small_ledger():
    ledger = Ledger()
    ledger.record(1, SERVER, np.array([0, 1]), "model", 100, 0.5)
    upload = ledger.record(1, 1, rsu_node(np.array(3)), "features", 5 * 2**30, 2.0)
    ledger.record(2, rsu_node(np.array([0, 3])), SERVER, "model", np.array([7, 8]), 0.1)
    ledger.settle(upload, "late", 1, 0.1)
    ledger.settle(upload, "dropped", 3, 0.0)
    return ledger


def test_totals_by_direction_and_last_fate():
    ledger = small_ledger()
    assert ledger.bytes == {"uplink": 5 * 2**30, "downlink": 200, "backhaul": 15}
    assert ledger.uplink_fates == {"on_time": 0, "late": 0, "dropped": 1, "lost": 0, "diverged": 0}


def test_the_table_names_nodes_kinds_and_fates():
    rows = list(zip(*small_ledger().table().values(), strict=True))
    assert rows[1:4] == [
        (1, "server", "vehicle-1", "model", 100, 0.5, 0, 1, "delivered"),
        (1, "vehicle-1", "rsu-3", "features", 5 * 2**30, 2.0, 3, 0, "dropped"),
        (2, "rsu-0", "server", "model", 7, 0.1, 0, 1, "delivered"),
    ]


def test_a_restored_ledger_goes_on_alike():
    first, second = small_ledger(), Ledger()
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    for ledger in (first, second):
        ledger.settle(ledger.record(3, 0, SERVER, "features", 9, 1.0), "on_time", 0, 1)
    assert (first.rows == second.rows).all()
    assert (first.bytes, first.uplink_fates) == (second.bytes, second.uplink_fates)


@given(st.lists(st.lists(st.integers(0, 2**40), max_size=9), max_size=9))
def test_every_row_survives_growth(batches):
    ledger = Ledger()
    for sizes in batches:
        ledger.record(1, np.arange(len(sizes)), SERVER, "model", np.array(sizes, int), 0)
    sizes = [size for batch in batches for size in batch]
    assert ledger.table()["bytes"].tolist() == sizes
    assert ledger.bytes["uplink"] == sum(sizes)


def test_a_broadcast_and_a_missed_download_are_downlink_and_no_uploads():
    ledger = Ledger()
    ledger.record(1, SERVER, LISTENERS, "model", 100, 0.5)
    ledger.record(1, SERVER, 3, "model", 40, 0.2, "missed")
    assert ledger.bytes == {"uplink": 0, "downlink": 140, "backhaul": 0}
    assert ledger.table()["receiver"].tolist() == ["broadcast", "vehicle-3"]
    assert not any(ledger.uplink_fates.values())
