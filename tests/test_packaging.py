import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_a_sweep_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    script = (
        "from sefl_lightning.cli import train as cli; assert 'site/' in cli.__file__; cli.main()"
    )
    tiny = [
        "data=drawn",
        "encoder=cnn",
        "method=sefl",
        "seed=0",
        "partition.alpha=1",
        "rounds=1",
        "logger=csv",
    ]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run(
        [sys.executable, "-c", script, "sweep=fig11_cpu", *tiny],
        cwd=tmp_path,
        env=environment,
        check=True,
    )
    results = [
        json.loads(path.read_text()) for path in tmp_path.glob("outputs/fig11_cpu/*/result.json")
    ]
    assert sorted(result["threshold_seconds"] for result in results) == [0.3, 1.0]
