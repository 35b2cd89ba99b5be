import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from sefl_lightning.core.errors import InputError
from sefl_lightning.storage.feature_cache import FeatureTable

EXPECTED = np.arange(100, dtype=np.float32)[:, None].repeat(3000, axis=1)
FILL = """
import os, pathlib, sys, time, numpy as np
from sefl_lightning.storage.feature_cache import FeatureTable

def compute(rows):
    if rows[0] >= int(sys.argv[2]):
        os.kill(os.getpid(), 9)
    time.sleep(0.02)
    print(*rows, flush=True)
    return rows[:, None].repeat(3000, axis=1).astype("f4")

table = FeatureTable(pathlib.Path(sys.argv[1]), (100, 3000))
table.fill(np.arange(100), compute, 10)
assert (table[np.arange(100)][:, 0] == range(100)).all()
"""


def fill(path, rows):
    """The rows that had to be computed."""
    computed = []
    rows = np.array(rows)
    table = FeatureTable(path, EXPECTED.shape)
    table.fill(rows, lambda batch: computed.extend(batch) or EXPECTED[batch], 7)
    assert (table[rows] == EXPECTED[rows]).all()
    return computed


def spawn(path, killed_at):
    return subprocess.Popen(
        [sys.executable, "-c", FILL, path, str(killed_at)], stdout=subprocess.PIPE
    )


def test_only_missing_or_corrupt_rows_are_computed(tmp_path):
    path = tmp_path / "rows"
    assert fill(path, range(60)) == list(range(60))
    assert fill(path, range(40, 100)) == list(range(60, 100))
    content = bytearray(path.read_bytes())
    content[5 * 12_004 + 77] ^= 1
    path.write_bytes(content[:-10])
    assert fill(path, range(100)) == [5, 99]


def test_a_killed_job_leaves_its_finished_rows(tmp_path):
    job = spawn(tmp_path / "rows", killed_at=50)
    job.communicate()
    assert job.returncode == -signal.SIGKILL
    assert set(range(50, 100)) <= set(fill(tmp_path / "rows", range(100))) <= set(range(49, 100))


def test_parallel_jobs_encode_each_row_once(tmp_path):
    jobs = [spawn(tmp_path / "rows", killed_at=100) for _ in range(2)]
    computed = [int(row) for job in jobs for row in job.communicate()[0].split()]
    assert sorted(computed) == list(range(100)) and [job.returncode for job in jobs] == [0, 0]


def test_too_little_disk_is_said_before_encoding(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(InputError, match="set cache_dir"):
        fill(tmp_path / "rows", range(100))
