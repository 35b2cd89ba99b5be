import gzip
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from sefl_lightning.core.errors import InputError
from sefl_lightning.network.mobility.trace import Trace

# The metres in a degree at 45° on WGS 84.
EAST, NORTH = 78_847, 111_132
START = datetime(2024, 3, 14, 23, 59, 50, tzinfo=UTC)
HEADER = "id,time,latitude,longitude"
# At 10 m/s, one car drives east from time 0, and one north from time 3.
FIXES = [
    *(("café", second, 45, -7 + 10 * second / EAST) for second in (0, 1, 5, 6, 20, 30)),
    *(("b", second, 45 + 10 * (second - 3) / NORTH, -7) for second in (3, 11, 12, 28)),
]


def table(header=HEADER, time=lambda moment: moment.isoformat(), fixes=FIXES, row=None):
    row = row or "{0},{1},{2:.7f},{3:.7f}".format
    rows = (row(car, time(START + timedelta(seconds=at)), *place) for car, at, *place in fixes)
    return "\n".join([header, *rows, ""])


def dated(form):
    return table(time=lambda moment: moment.strftime(form))


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    def call(content, vehicles=2, name="gps.csv", **keys):
        path = tmp_path_factory.mktemp("gps") / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Trace(str(path), vehicles, **keys)

    return call


def assert_the_two_drives(trace):
    motion = trace.at(1, np.array([15, 15, 2, 29.0]), np.array([0, 1, 1, 1]))
    assert (trace.last_second, *motion.present) == (30, True, True, False, False)
    assert motion.position[:2] == approx(np.array([[150, 0], [0, 120]]), abs=0.05)
    assert motion.velocity[:2] == approx(np.array([[10, 0], [0, 10]]), abs=0.05)


FORMS = {
    "iso": table(),
    "zulu": dated("%Y-%m-%dT%H:%M:%S.000Z"),
    "no zone": dated("%Y-%m-%d %H:%M:%S"),
    "named zone": dated("%Y-%m-%d %H:%M:%S UTC"),
    "zones": table(time=lambda at: at.astimezone(timezone(timedelta(hours=at.second % 3)))),
    "slashes": dated("%Y/%m/%d %H:%M:%S"),
    "day first": dated("%d/%m/%Y %H:%M:%S"),
    "dots": dated("%d.02.%Y %H:%M:%S").replace("14.02", "01.02").replace("15.02", "02.02"),
    "american": dated("%m/%d/%Y %I:%M:%S %p"),
    "month name": dated("%d %b %Y %H:%M:%S"),
    "digits": dated("%Y%m%d%H%M%S"),
    "unix": table(time=datetime.timestamp),
    "unix ms": table(time=lambda moment: int(moment.timestamp() * 1000)),
    "unix ns": table(time=lambda moment: int(moment.timestamp()) * 10**9),
    "elapsed ms": table("VehId,Timestamp(ms),Latitude[deg],Longitude[deg]", time=lambda at: (
        at - START).seconds * 1000),
    "date column": table("Taxi ID,Date,Time,Lat,Lng", time=lambda at: f"{at:%Y-%m-%d,%H:%M:%S}"),
    "row numbers": table(
        "id,gps_lon,gps_lat,device_id,speed,DateTime", row="{2}{3},{3},{2},{0},36,{1}".format
    ),
    "hemispheres": table(row=lambda car, at, lat, lon: f"{car},{at},{lat}° N,{-lon}° W"),
    "decimal commas": dated("%Y-%m-%d %H:%M:%S").replace(",", ";").replace(".", ","),
    "cp1252": table().encode("cp1252"),
    "utf-16": table().replace(",", "\t").encode("utf-16"),
    "title": "\ufeffFleet report\r\n\r\n" + table().replace("\n", "\r\n"),
    "no fix": table() + f"b,{START},0,0\nb,{START},,\nb,{START},NaN,NaN\nTotal,,450,-700\n",
    "mistyped id": table() + f"bb,{START},45,-7\n",
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_drives(load, form):
    assert_the_two_drives(load(FORMS[form]))


def test_a_table_may_be_gzipped_or_parquet(load):
    assert_the_two_drives(load(gzip.compress(table().encode()), name="gps.csv.gz"))
    pytest.importorskip("pyarrow")
    frame = pandas.DataFrame(FIXES, columns=HEADER.split(","))
    frame["time"] = START + pandas.to_timedelta(frame["time"], "s")
    assert_the_two_drives(load(frame.to_parquet(), name="gps.parquet"))


@settings(max_examples=25, deadline=None)
@given(st.lists(st.sampled_from(FIXES), max_size=5).flatmap(lambda x: st.permutations(FIXES + x)))
def test_the_order_of_rows_and_repeated_rows_change_nothing(load, fixes):
    trace = load(table(fixes=fixes))
    assert_the_two_drives(trace)
    assert load(table(fixes=fixes), 1).last_second == 30


def test_fixes_under_one_time_are_averaged(load):
    fixes = [("a", at, 45 + metres / NORTH, 7) for at, metres in ((0, 0), (1, 8), (1, 12), (2, 20))]
    motion = load(table(fixes=fixes), 1).at(1, np.ones(1), np.zeros(1, int))
    assert motion.position[0] == approx([0, 10], abs=0.05)


def test_the_user_settles_a_date_that_reads_both_ways(load):
    text = f"{HEADER}\na,01/02/2024 23:59:50,45,7\na,02/02/2024 00:00:10,45,7.001\n"
    with pytest.raises(InputError, match=r"01/02/2024.*mobility\.day_first"):
        load(text, 1)
    assert load(text, 1, day_first=True).last_second == 20
    assert load(text, 1, day_first=False).last_second == 30 * 86400 + 20


def test_a_gap_is_judged_by_each_vehicles_own_steps(load):
    times = {"often": (0, 1, 2, 3, 50, 51, 151, 152), "seldom": (0.5, 120, 240, 360, 1000)}
    fixes = [(car, at, 45, 7 + 10 * at / EAST) for car in times for at in times[car]]
    asked = np.array([20, 100, 100, 500.0]), np.array([0, 0, 1, 1])
    assert load(table(fixes=fixes)).at(1, *asked).present.tolist() == [True, False, True, False]
    assert load(table(fixes=fixes), max_gap=700).at(1, *asked).present.all()
    assert not load(table(fixes=fixes), max_gap=10).at(1, *asked).present.any()


def test_a_stray_fix_is_neither_driven_to_nor_on_the_map(load):
    trace = load(table(fixes=[*FIXES, ("café", 10, 46, -7)]))
    assert not trace.at(1, np.array([9.0]), np.array([0])).present[0]
    assert np.abs(trace.sites).max() == approx(300, abs=1)


def test_the_map_is_the_same_for_any_fleet_and_spans_the_date_line(load):
    # On the equator a degree is 111,319.5 m.
    places = {"a": (179.999, -179.999), "b": (-179.998, -179.997), "c": (179.99, 179.991)}
    text = table(fixes=[(car, 10 * at, 0, places[car][at]) for car in places for at in (0, 1)])
    one, three = (load(text, n).at(1, np.array([0, 10.0]), np.zeros(2, int)) for n in (1, 3))
    assert (one.position == three.position).all()
    assert one.position[1] - one.position[0] == approx([222.639, 0], abs=0.001)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (table("id,time,lat,latitude,lon"), "lat, latitude may be the latitude"),
        (table("who,time,latitude,longitude"), "no header with the columns id, time, latitude"),
        (table(row="{2}{3},{1},{2},{3}".format), "fixes at two times"),
        (table(row=",{1},{2},{3}".format), "has no id in the row"),
        (table().replace(",45.", ",120."), "latitude 120.*swapped"),
        (table() + f"b,{START + timedelta(seconds=3)},45.01,-7\n", "b twice.*1,111 m apart"),
        (table() + "b,2024-03-15 00:01:00,45,-7\n", "mixes.*time zone"),
        (table() + "b,noon,45,-7\n", "'noon' where a time belongs"),
        (dated("%H:%M:%S"), "midnight"),
        (dated("%M:%S"), "hours or minutes"),
        (dated("%d/%m/%Y %H:%M:%S") + "b,03/15/2024 00:01:00,45,-7\n", "cannot begin with the day"),
        (table("id,date,time,lat,lon", lambda at: f"{at:%Y-%m-%d,%H%M%S}"), "beside a date"),
        (table(time=lambda at: (at - START).seconds / 60), "faster than 150 m/s"),
        (HEADER, "no vehicles"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_an_unclear_table_is_refused_with_its_cause(load, text, cause):
    with pytest.raises(InputError, match=cause):
        load(text)


@pytest.mark.parametrize(
    ("fixes", "cure"),
    [
        ([("a", 100 * at, 45, 7 + at / EAST) for at in range(5)], "time_ms"),
        ([("a", 3600 * at, 45, 7 + at / 10) for at in range(5)], "max_gap"),
        (
            [(day, 86400 * day + at, 45, 7 + at / 1e4) for day in (0, 1) for at in (0, 1)],
            "together",
        ),
        ([(car, at, 45, 90 * car + at / 1e4) for car in (0, 1) for at in (0, 1)], "one region"),
    ],
)
def test_an_unlikely_trace_gets_a_warning(load, caplog, fixes, cure):
    load(table(fixes=fixes), len({car for car, *_ in fixes}))
    assert cure in caplog.text


def test_a_run_follows_a_gps_table(train, tmp_path):
    fixes = [(car, at, 45, 7 + at / 1e4) for car in "abcd" for at in range(0, 300, 7)]
    (path := tmp_path / "gps.csv").write_text(table(fixes=fixes))
    scenario = ("mobility=trace", f"mobility.trace={path}", "mobility.fleet=random", "vehicles=3")
    run = train(*scenario, "topology=rsu", "method=fedavg", "channel=wave")
    assert len({row["sender"] for row in run.messages(fate="on_time")}) == 3
