"""Which GPU a run gets. CUDA's answers, and nvidia-smi, are stood in for."""

import os
from contextlib import ExitStack

import pytest
import torch

from sefl_lightning.core.errors import InputError
from sefl_lightning.run import gpus, job

AUTO, CUDA = ({"accelerator": own, "devices": 1} for own in ("auto", "cuda"))


@pytest.fixture
def card(tmp_path, monkeypatch):
    """A machine whose driver lists a card that PyTorch does not see."""
    (program := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Tesla V100, 535.1'")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.version, "cuda", "13.0")


def test_an_old_driver_is_named_by_the_command(card, train, refusal, capsys):
    assert train("rounds=1").result["environment"]["device"].startswith("cpu")
    for text in (capsys.readouterr().out, refusal("trainer.accelerator=cuda")):
        assert "Tesla V100" in text and "driver 535.1" in text and "Update the driver" in text


def test_a_build_without_cuda_is_named(card, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    with pytest.raises(InputError, match=r"Tesla V100 .* built without CUDA\. Install"):
        gpus.choose_device(CUDA)


@pytest.mark.parametrize(
    ("error", "cure"),
    [("no kernel image is available", "supports the card"), ("out of memory", "Free it")],
)
def test_a_card_that_is_seen_but_fails_is_not_chosen(card, monkeypatch, caplog, error, cure):
    def fail(*_, **__):
        raise RuntimeError(f"CUDA error: {error}")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")
    monkeypatch.setattr(torch, "ones", fail)
    assert gpus.choose_device(AUTO).type == "cpu" and cure in caplog.text
    with pytest.raises(InputError, match=cure):
        gpus.choose_device(CUDA)


@pytest.mark.parametrize("variable", ["CUDA_VISIBLE_DEVICES", "PATH"], ids=["hidden", "absent"])
def test_without_a_card_nothing_is_said(card, monkeypatch, caplog, variable):
    monkeypatch.setenv(variable, "")
    assert gpus.choose_device(AUTO).type == "cpu" and not caplog.text
    with pytest.raises(InputError, match="There is no CUDA device 0"):
        gpus.choose_device(CUDA)


def seat(stack, sweep, devices=1):
    config = {"trainer": AUTO | {"devices": devices}}
    return stack.enter_context(gpus.with_least_used_gpus(config, sweep))["trainer"]["devices"]


def test_jobs_spread_over_the_gpus_and_fill_the_place_of_one_that_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    with ExitStack() as stack, ExitStack() as short:
        taken = [seat(own, tmp_path) for own in (stack, stack, short, stack, stack)]
        assert taken == [[0], [1], [2], [3], [0]]
        short.close()
        assert seat(stack, tmp_path) == [2]
        assert seat(stack, tmp_path, [3]) == [3]
        assert [seat(stack, tmp_path / "pairs", 2) for _ in range(3)] == [[0, 1], [2, 3], [0, 1]]


def test_a_sweeps_job_takes_the_gpu_that_is_free(sefl_train, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    given = []
    monkeypatch.setattr(job, "run_job", lambda config, *_, **__: given.append(config["trainer"]))
    with ExitStack() as stack:
        seat(stack, tmp_path / "study")
        sefl_train("-m", "data=drawn", "seed=0,1", "hydra.sweep.dir=study")
    assert [own["devices"] for own in given] == [[1], [1]]
