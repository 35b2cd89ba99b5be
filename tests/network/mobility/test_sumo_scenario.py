import shlex
import sys

import numpy as np
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from pytest import approx

from sefl_lightning.network.mobility.sumo_scenario import main
from sefl_lightning.network.mobility.trace import Trace


@pytest.fixture
def sefl_sumo(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["sefl-sumo", *arguments])
        main()

    return call


@pytest.fixture
def drive(sefl_sumo):
    """Every vehicle at every second of a small scenario."""
    pytest.importorskip("sumo", reason="needs SUMO: pip install '.[sumo]'")

    def call(name):
        sefl_sumo(name, "--vehicles", "30", "--seconds", "200")
        seconds, vehicles = np.mgrid[:201, :30].reshape(2, -1)
        return Trace(name, 30).at(1, seconds.astype(float), vehicles)

    return call


def test_all_vehicles_drive_the_papers_city_for_the_whole_trace(drive):
    motion = drive("fcd.xml.gz")
    assert motion.present.all()
    assert np.abs((motion.position + 250) % 500 - 250).min(axis=1).max() < 6
    assert (motion.position.min(), motion.position.max()) == approx((0, 4500), abs=100)
    assert 10 < np.median(motion.speed) < motion.speed.max() <= 15.001
    assert 2 < motion.acceleration.max() <= 2.111


@pytest.mark.parametrize("name", ["fcd.xml", "fcd.csv", "v1.2.csv.gz", "fcd.parquet"])
def test_every_form_that_sumo_writes_reads_alike(drive, name):
    expected, motion = drive("reference.xml.gz"), drive(name)
    assert np.allclose(motion.position, expected.position, atol=0.006)
    assert np.allclose(motion.speed, expected.speed, atol=0.006)


def test_the_printed_command_survives_the_shell_and_hydra(drive, capsys, tmp_path):
    drive("my traces/a, b (1).xml")
    words = shlex.split(capsys.readouterr().out.splitlines()[-1])
    keys = {o.key_or_group: o.value() for o in OverridesParser.create().parse_overrides(words[1:])}
    assert (keys["mobility.trace"], keys["vehicles"]) == ("my traces/a, b (1).xml", 30)
    assert len(list((tmp_path / "my traces").iterdir())) == 1


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [(["fcd.json"], "endings"), (["--vehicles", "0"], "from 1 up"), ([], "pip install")],
)
def test_a_bad_request_is_refused_with_its_cure(sefl_sumo, monkeypatch, arguments, cure):
    monkeypatch.setitem(sys.modules, "sumo", None)
    with pytest.raises(SystemExit, match=cure):
        sefl_sumo(*arguments)
