import errno
import mmap
import os
import shutil
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch

from sefl_lightning.storage import mapped
from sefl_lightning.storage.scratch import ScratchMaps


def test_a_run_that_cannot_fit_says_so_before_it_starts(refusal, monkeypatch, tmp_path):
    assert "GiB of memory" in refusal("method=tfl", "batch_size=2000000000")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert "set hydra.run.dir to another disk" in refusal("method=tfl")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("writes_before_full", [1, 4, 8, 12])
def test_a_disk_that_fills_up_loses_nothing(
    train, refusal, monkeypatch, tmp_path, writes_before_full
):
    settings, fsync, writes = ("method=tfl", "checkpoint_seconds=0"), os.fsync, []

    def full(descriptor):
        writes.append(descriptor)
        if len(writes) > writes_before_full:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "Free some space" in refusal(*settings, folder=tmp_path / "full")
    assert not [*tmp_path.glob("full/*.partial"), *tmp_path.glob("full/result.json")]
    assert train(*settings, folder=tmp_path / "full").contents() == train(*settings).contents()


def test_a_requeued_slurm_job_finds_its_own_folder(sefl_train, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    for seed in (0, 1, 0):
        sefl_train("data=drawn", "encoder=cnn", "rounds=1", "logger=csv", f"seed={seed}")
    assert len(list(tmp_path.glob("outputs/slurm-77/*/result.json"))) == 2
    assert capsys.readouterr().out.count("Already finished") == 1


def test_a_resumed_run_continues_its_wandb_run(train, sefl_train):
    run = train("method=tfl", "logger=wandb", "rounds=1")
    sefl_train(f"resume={run.folder}", "rounds=2")
    assert len({path.name for path in run.folder.glob("wandb/offline-run-*/*.wandb")}) == 1
    assert run.result["rounds"] == 2 and run.result["config"]["logger"]["name"] == "wandb"


@pytest.mark.skipif(not hasattr(mmap, "MADV_DONTNEED"), reason="needs madvise")
def test_reading_a_mapped_file_does_not_keep_it_in_the_process(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "RESIDENT_BYTES", 2**24)
    np.ones(2**27, np.uint8).tofile(tmp_path / "big")
    file, before = mapped.MappedFile.read_only(tmp_path / "big"), psutil.Process().memory_info().rss
    for part in np.split(file.content, 32):
        assert part.all()
        file.note_use(1, part.nbytes)
    assert psutil.Process().memory_info().rss - before < 2**25


@pytest.mark.skipif(not psutil.LINUX, reason="reads the process's maps")
def test_a_runs_maps_leave_the_process_and_read_back_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "RESIDENT_BYTES", 2**23)
    rows, shape = np.random.default_rng(0).permutation(2048), (32, 32, 32)
    table = ScratchMaps(tmp_path, len(rows), shape)
    for part in np.split(rows, 128):
        table[part] = torch.tensor(part)[:, None, None, None].expand(-1, *shape)
    table[rows[:1]] = torch.full((1, *shape), rows[0])  # Again, though every place is taken.
    maps = psutil.Process().memory_maps()
    assert sum(own.rss for own in maps if str(tmp_path) in own.path) < 2**25
    for part in np.split(np.arange(len(rows)), 128):
        assert (table[part].flatten(1).numpy() == part[:, None]).all()
