import numpy as np
import pytest
from pytest import approx
from scipy.spatial.distance import pdist

from sefl_lightning.core.errors import InputError
from sefl_lightning.network.placement import read_positions


def test_15_units_stand_apart_on_the_streets_and_cover_a_fifth(make):
    grid = make("mobility", "grid", 5000)
    units = make("topology", "rsu", mobility=grid)
    assert units.positions.shape == (15, 2)
    assert (units.positions % 500 == 0).any(axis=1).all()
    assert pdist(units.positions).min() > 600
    station, _ = units.associate(grid.at(1, np.zeros(5000), np.arange(5000)), units.alive(1))
    assert (station >= 0).mean() == approx(0.2, abs=0.03)
    other = make("topology", "rsu", seed=1, mobility=make("mobility", "grid", seed=1))
    assert (other.positions == units.positions).all()


@pytest.mark.parametrize(("share", "count"), [(0.1, 10), (0.4, 60), (0.001, 1)])
def test_a_share_counts_vehicles_and_units_as_nodes(make, share, count):
    units = make("topology", "rsu", 90, mobility=make("mobility", "grid"), share=share)
    assert len(np.unique(units.positions, axis=0)) == len(units.positions) == count


def test_many_units_stand_closer_together_on_the_roads_up_to_a_limit(make):
    ring = make("mobility", "grid", side=500)
    positions = make("topology", "rsu", mobility=ring, stations=200).positions
    assert len(np.unique(positions, axis=0)) == 200
    assert np.isin(positions, (0, 500)).any(axis=1).all()
    with pytest.raises(InputError, match="room for 5,000 roadside units, not 5,001"):
        make("topology", "rsu", mobility=ring, stations=5001)


@pytest.mark.parametrize(("name", "middle"), [("redrawn", 0), ("grid", 2250)])
def test_the_base_station_stands_in_the_middle(make, name, middle):
    assert (make("topology", "star", mobility=make("mobility", name)).positions == middle).all()


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1500.5,20\n-3,4000\n",
        "\ufeffUnits\r\n\r\nName; Y; X\r\nnorth;20;1500,5\r\n;;\r\nsouth;4e3;-3",
        '"x"\t"y"\t\n"1500.5"\t"20"\t\n-3\t4000\t\n',
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    (path := tmp_path / "units.csv").write_bytes(text.encode())
    assert read_positions(path).tolist() == [[1500.5, 20], [-3, 4000]]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize(
    "row", ["Total,2000,3000", "Grand total:,2000,3000", "MEAN,1000,1500", "Summe,,", ",Total,2"]
)
def test_a_summary_row_is_no_unit_and_what_is_passed_over_is_named(tmp_path, caplog, row, encoding):
    text = f"Name,X (m),Y (m),Power\nTotal garage,500,1000,max\n{row}\nPréfecture,1500,2000,min\n"
    (path := tmp_path / "units.csv").write_text(text, encoding)
    assert read_positions(path).tolist() == [[500, 1000], [1500, 2000]]
    assert "Passed over the row" in caplog.text and "units.csv: name, power" in caplog.text


@pytest.mark.parametrize("units", ["0,0 900,0 0,900 900,900", "0,0 100,0 200,0 300,0"])
def test_a_regular_layout_does_not_end_in_a_total(tmp_path, units):
    (path := tmp_path / "units.csv").write_text("\n".join(["x,y", *units.split()]))
    assert len(read_positions(path)) == 4


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "does not exist"),
        ("x,y\n", "no roadside units"),
        ("lon,lat\n1,2\n", "no header"),
        ("x;y\n1,500;2\n", "decimals or thousands"),
        ("x,y\n1,500,2\n", "more cells"),
        ("x,y\n1\n", "plain number"),
        ("x,y\nnan,2\n", "plain number"),
        ("x,y\n500,1000\n1500,2000\n2500,500\n4500,3500\n", "sum of those above"),
        ("name,x,y\nA,5,10\nB,15,20\nC,25,5\nYhteensä,45,35\n", "sum of those above"),
        ("x,y\n13.40,52.52\n13.42,52.51\n", "degrees"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, text, cause):
    path = tmp_path / "units.csv"
    if text:
        path.write_text(text)
    with pytest.raises(InputError, match=cause):
        read_positions(path)
