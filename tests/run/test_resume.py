import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from sefl_lightning.training import devices

HARD = (
    "channel=vehicular",
    "channel.threshold=0.3",
    "rounds=6",
    "checkpoint_seconds=0",
    "data.rotation=5",
)
RESNET = ("encoder=resnet18", "encoder.pretrained=false", "data.val_fraction=0.9")
MOVING = (
    "mobility.side=1000",
    "vehicles=10",
    "method.sync_every=2",
    "hardware.battery_joules=0.3",
    "topology.failure_rate=0.05",
)
BUDGETED = ("budget_mib=0.1", "method.server_epochs=2", "method.scout_width=4", "method.width=8")
COMMAND = (
    "data=drawn",
    "encoder=cnn",
    "encoder.image_size=16",
    "logger=csv",
    "checkpoint_seconds=0",
)
KILLED_WHILE_SAVING = """
import os, pathlib
from sefl_lightning.cli.train import main

saves, fsync = [], os.fsync
def die_in_the_third_save(descriptor):
    if pathlib.Path("broken/.checkpoint.ckpt.partial").exists():
        saves.append(descriptor)
    if len(saves) == 3:
        os.ftruncate(descriptor, 1000)
        os.kill(os.getpid(), 9)
    fsync(descriptor)
os.fsync = die_in_the_third_save
main()
"""


@pytest.mark.parametrize(
    "method",
    [
        ("method=sefl",),
        ("method=ftfl",),
        ("method=tfl", "optimizer=adamw"),
        ("method=hfl", *RESNET),
        ("method=fedavg", "selection.fraction=0.5"),
        ("method=hierfavg", *MOVING),
        ("method=flexible", *MOVING),
        ("method=fedprox", "codec=quantised"),
        ("method=scaffold", "codec=topk"),
        ("method=fedadam",),
        ("method=fedbuff",),
        ("method=fed3r", "policy=drop", "max_staleness=0"),
        ("method=fedncm",),
        ("method=sefl_adaptive", *BUDGETED),
        ("method=central", *BUDGETED),
    ],
    ids=lambda method: method[0],
)
def test_every_method_resumes_to_the_same_files(train, sefl_train, break_off, method):
    unbroken, folder = train(*method, *HARD), break_off(*method, *HARD)
    assert not (folder / "result.json").exists()
    sefl_train(f"resume={folder}")
    assert type(unbroken)(folder).contents() == unbroken.contents()


def test_a_kill_while_a_checkpoint_is_written(train, sefl_train, tmp_path):
    command = [
        sys.executable,
        "-c",
        KILLED_WHILE_SAVING,
        *COMMAND,
        *HARD,
        "local_epochs=1",
        "hydra.run.dir=broken",
    ]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == -signal.SIGKILL
    sefl_train("resume=broken")
    unbroken = train(*HARD)
    assert type(unbroken)(tmp_path / "broken").contents() == unbroken.contents()
    assert not list(tmp_path.glob("broken/*.partial"))


@pytest.mark.parametrize("interrupt", [signal.SIGTERM, signal.SIGINT])
def test_an_interrupted_run_exits_non_zero_and_says_how_to_go_on(tmp_path, interrupt):
    script = Path(__file__).parents[2] / "train.py"
    command = [
        sys.executable,
        script,
        *COMMAND,
        "method=fedavg",
        "rounds=5000",
        "hydra.run.dir=run",
    ]
    # A shell that starts the tests in the background has them ignore SIGINT.
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        while run.poll() is None and not (tmp_path / "run" / "checkpoint.ckpt").exists():
            time.sleep(0.05)
        run.send_signal(interrupt)
        errors = run.communicate()[1]
    assert run.returncode == 1 and "To go on: resume=" in errors and "Traceback" not in errors


def test_added_rounds_give_what_a_longer_run_gives(train, sefl_train):
    short, long = (
        train("method=hierfavg", *MOVING, *HARD, "rounds=4"),
        train("method=hierfavg", *MOVING, *HARD),
    )
    sefl_train(f"resume={short.folder}", "rounds=6")
    assert short.contents() == long.contents()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("channel.threshold=0.5", "channel.threshold was 0.3, and is now 0.5"),
        ("seed=3", "seed was 0, and is now 3"),
        ("method=ftfl", "method.name was sefl, and is now ftfl"),
        ("rounds=9", "cannot take more rounds"),
        ("rounds=2", "rounds was 6, and is now 2"),
    ],
)
def test_a_changed_config_is_refused_by_name(sefl_train, break_off, change, cause):
    folder = break_off(*HARD)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(SystemExit, match=cause):
        sefl_train(f"resume={folder}", change)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_checkpoint_that_is_corrupt_or_would_run_code_is_refused(sefl_train, break_off, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    checkpoint = break_off(*HARD) / "checkpoint.ckpt"
    content = bytearray(checkpoint.read_bytes())
    content[200] ^= 1
    for spoil in (
        lambda: checkpoint.write_bytes(content),
        lambda: torch.save({"callbacks": Trap()}, checkpoint),
    ):
        spoil()
        with pytest.raises(SystemExit, match="is corrupt"):
            sefl_train(f"resume={checkpoint.parent}")
    assert not (tmp_path / "ran").exists()


def test_a_run_keeps_its_precision_on_another_machine(train, sefl_train, break_off, monkeypatch):
    monkeypatch.setattr(devices, "has_fast_bf16", lambda _: False)
    unbroken, folder = train(*HARD), break_off(*HARD)
    monkeypatch.setattr(devices, "has_fast_bf16", lambda _: True)
    sefl_train(f"resume={folder}")
    assert type(unbroken)(folder).contents() == unbroken.contents()
