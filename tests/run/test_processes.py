import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from sefl_lightning.federation.orchestrator import Orchestrator

ROOT = Path(__file__).parents[2]
TINY = ("data=drawn", "encoder=cnn", "encoder.image_size=16", "rounds=4", "logger=csv")
UNEVEN = (
    *("method=scaffold", "partition=dirichlet", "data.rotation=5", "channel.threshold=0.3"),
    *("trainer.accelerator=cpu", "checkpoint_seconds=0"),
)


def assert_same(found, expected):
    assert found.table("messages") == expected.table("messages")
    assert found.result["config_hash"] == expected.result["config_hash"]
    assert found.result["accuracy"] == pytest.approx(expected.result["accuracy"], abs=0.006)
    torch.testing.assert_close(found.weights, expected.weights, atol=1e-4, rtol=0)


def test_two_processes_resume_one_processs_run_to_its_result(
    train, sefl_train, monkeypatch, tmp_path
):
    alone, start = train(*UNEVEN), Orchestrator.on_train_batch_start
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(
            Orchestrator,
            "on_train_batch_start",
            lambda self, *_: sys.exit() if self.round else start(self),
        )
        train(*UNEVEN, folder=tmp_path / "shared")
    threads = torch.get_num_threads()
    sefl_train("resume=shared", "trainer.devices=2")
    assert_same(type(alone)(tmp_path / "shared"), alone)
    assert torch.get_num_threads() == threads


def test_two_machines_under_torchrun_give_the_same(train, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = (*TINY, *UNEVEN, "trainer.num_nodes=2", "hydra.sweep.dir=study")
    settings = ("-m", *settings, "seed=1,0")
    machines = [
        subprocess.Popen(
            [
                *(
                    sys.executable,
                    "-m",
                    "torch.distributed.run",
                    "--nnodes=2",
                    f"--node-rank={node}",
                ),
                *("--master-addr=127.0.0.1", f"--master-port={port}", ROOT / "train.py", *settings),
            ],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            text=True,
        )
        for node in range(2)
    ]
    alone = train(*UNEVEN)
    assert ["Accuracy" in machine.communicate(timeout=200)[0] for machine in machines] == [
        True,
        False,
    ]
    assert [machine.returncode for machine in machines] == [0, 0]
    assert_same(type(alone)(next(tmp_path.glob("study/*seed0"))), alone)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("os._exit(3)", "processes stopped"), ("self.model[1].bias.data += 1", "drifted apart")],
)
def test_a_process_that_dies_or_drifts_stops_the_run(refusal, tmp_path, fault, cause):
    name = f"faulty_{cause.split()[0]}"
    (tmp_path / "own" / "method").mkdir(parents=True)
    (tmp_path / "own" / "method" / "faulty.yaml").write_text(f"_target_: {name}.Faulty")
    (tmp_path / "own" / f"{name}.py").write_text(
        "import os\n"
        "from sefl_lightning.methods.averaging import FedAvg\n"
        "class Faulty(FedAvg):\n"
        "    def aggregate(self, messages):\n"
        f"        if self.global_rank: {fault}\n"
    )
    options = (f"--config-dir={tmp_path}/own", "trainer.devices=2", "trainer.accelerator=cpu")
    assert cause in refusal(*options, "method=faulty")


def test_several_machines_need_a_launcher(refusal):
    assert "torchrun or srun" in refusal("trainer.num_nodes=2")


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_launcher_runs_a_sweep_and_a_failed_job_costs_only_itself(
    shell, train, tmp_path, monkeypatch, launcher
):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    done = shell(
        "-m", *TINY, f"hydra/launcher={launcher}", "vehicles=13,5", "hydra.sweep.dir=study"
    )
    assert done.returncode == 1 and "Not every job finished" in done.stderr
    assert "Traceback" not in done.stderr
    (result,) = (json.loads(path.read_text()) for path in tmp_path.glob("study/*/result.json"))
    assert result["accuracy"] == pytest.approx(train("local_epochs=5").result["accuracy"], abs=0.02)
    assert launcher != "joblib" or result["environment"]["threads"] == 1
