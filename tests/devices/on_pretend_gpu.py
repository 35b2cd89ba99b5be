"""python on_pretend_gpu.py RUNS.json: makes each run in a folder of its name."""

import json
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pretend_gpu
from lightning.pytorch import Trainer
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy

from sefl_lightning import api
from sefl_lightning.core import global_randomness
from sefl_lightning.federation.orchestrator import Orchestrator
from sefl_lightning.run import assembly, lightning_setup


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


class BrokenOff(Exception):
    pass


def trainer(**options):
    strategy = SingleDeviceStrategy(pretend_gpu.DEVICE)
    return Trainer(**options | {"accelerator": Accelerator(), "strategy": strategy})


def break_off(orchestrator, *_, start=Orchestrator.on_train_batch_start):
    if orchestrator.round:
        raise BrokenOff
    start(orchestrator)


def run(name, settings, config_dir=None, resumed=False):
    options = {"folder": name, "config_dir": config_dir}
    if resumed:
        with (
            mock.patch.object(Orchestrator, "on_train_batch_start", break_off),
            suppress(BrokenOff),
        ):
            api.train(*settings, "checkpoint_seconds=0", **options)
    pretend_gpu.waits.clear()
    api.train(*settings, **options)
    Path(name, "waits.json").write_text(json.dumps(pretend_gpu.waits))


assembly.choose_device = lambda *_: pretend_gpu.DEVICE
lightning_setup.Trainer = trainer
global_randomness.cuda = pretend_gpu.backend
failed = []
for name, how in json.loads(Path(sys.argv[1]).read_text()).items():
    try:
        run(name, **how)
    except Exception:
        traceback.print_exc()
        failed.append(name)
sys.exit(f"These failed: {failed}" if failed else 0)
