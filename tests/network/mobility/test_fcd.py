import gzip
import io

import numpy as np
import pandas
import pytest
from pytest import approx

from sefl_lightning.core.errors import InputError
from sefl_lightning.network.mobility.trace import Trace

XML = """<?xml version="1.0" encoding="UTF-8"?>
<fcd-export>
  <timestep time="0.00"/>
  <timestep time="59.00"><person id="p" x="4.8" y="5.2" speed="1.2" edge="A"/></timestep>
  <timestep time="60.00">
    <vehicle id="007" x="1000.50" y="10.00" speed="12.00" lane="A_0"/>
    <person id="p" x="4.8" y="6.4" speed="1.2" edge="A"/>
  </timestep>
  <timestep time="61.00"><vehicle id="007" x="1000.50" y="22.00" speed="12" lane="A_0"/></timestep>
</fcd-export>
"""
# SUMO names the columns after the person, who comes first.
CSV = """timestep_time;person_id;person_x;person_y;person_speed;person_lane;person_edge;person_slope
0.00;;;;;;;
59.00;p;4.80;5.20;1.20;;A;0.00
60.00;007;1000.50;10.00;12.00;A_0;;0.00
60.00;p;4.80;6.40;1.20;;A;0.00
61.00;007;1000.50;22.00;12.00;A_0;;0.00
"""
PLAIN = "time,id,x,y\n60,007,1000.5,10\n61,007,1000.5,22\n"
FORMS = {
    "fcd.xml": XML,
    "fcd.xml.gz": XML,
    "clock.xml": XML.replace('"60.00"', '"00:01:00"').replace('"61.00"', '"00:01:01.00"'),
    "fcd.csv": CSV,
    "fcd.csv.gz": CSV,
    "fcd.parquet": CSV,
    "full_header.csv": CSV.replace("person_", "timestep_vehicle_"),
    "no_speed.csv": PLAIN,
    "unsorted.csv": "time,id,x,y\n61,007,1000.5,22\n60,007,1000.5,10\n61,007,1000.5,22\n",
    "days.csv": PLAIN.replace("60,", "23:59:59,").replace("61,", "1:00:00:00,"),
    "spreadsheet.CSV": "\ufeffTrace\r\n\r\n" + CSV.upper().replace(".", ",").replace("\n", "\r\n"),
    "xml2csv.csv": "timestep_time;person_id;person_x;person_y;vehicle_id;vehicle_x;vehicle_y\n"
    "59;p;4.8;5.2;;;\n60;;;;007;1000.5;10\n61;;;;007;1000.5;22",
}


def encode(name, text):
    if name.endswith(".parquet"):
        pytest.importorskip("pyarrow")
        return pandas.read_csv(io.StringIO(text), sep=";").to_parquet()
    return gzip.compress(text.encode()) if name.endswith(".gz") else text.encode()


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_motion(tmp_path, name):
    (path := tmp_path / name).write_bytes(encode(name, FORMS[name]))
    trace = Trace(str(path), 1)
    motion = trace.at(1, np.array([0.5]), np.array([0]))
    assert (trace.last_second, *motion.position[0], *motion.velocity[0]) == approx(
        (1, 1000.5, 16, 0, 12)
    )
    with pytest.raises(InputError, match="has 1 vehicles"):
        Trace(str(path), 2)


@pytest.mark.parametrize("name", [name for name in FORMS if name.startswith("fcd.")])
@pytest.mark.parametrize("missing", [13, 20])
def test_a_truncated_file_is_refused(tmp_path, name, missing):
    (path := tmp_path / name).write_bytes(encode(name, FORMS[name])[:-missing])
    with pytest.raises(InputError, match="truncated"):
        Trace(str(path), 1)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("fcd.xml", "", "truncated"),
        ("fcd.xml", CSV, "not in the form that its name says"),
        ("fcd.csv.gz", CSV, "not in the form that its name says"),
        ("fcd.xml", '<routes><vehicle id="a" depart="0"/></routes>', "--fcd-output"),
        ("fcd.xml", '<fcd-export><timestep time="0"/></fcd-export>', "no vehicles"),
        ("fcd.csv", CSV.partition("\n")[2], "no header"),
        ("fcd.csv", "timestep_time;person_id;person_x;person_y\n0;p;1;2\n", "person-fcd-output"),
        ("fcd.csv", PLAIN + "61,007,0,0\n", "007 twice at 61 s"),
        ("fcd.csv", PLAIN + "62,007,,0\n", "plain number"),
        ("fcd.csv", PLAIN + '62,007,"1,000",0\n', "decimals or thousands"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, text, cause):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        Trace(str(path), 1)
