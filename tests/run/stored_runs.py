"""Makes a release's stored runs, with that release on PYTHONPATH: python stored_runs.py OUT.zip

Each setting is run twice, once to its end and once broken off after round 3.
"""

import contextlib
import os
import sys
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import torch
import torchvision
from safetensors.torch import save_file

TINY = (
    *("data=drawn", "encoder=cnn", "encoder.image_size=16", "rounds=6", "local_epochs=1"),
    *("logger=csv", "checkpoint_seconds=0", "inference_precision=fp32"),
    *("trainer.precision=32-true", "channel=vehicular", "channel.threshold=0.3"),
)
BUDGETED = ("budget_mib=0.1", "method.server_epochs=2", "method.scout_width=4", "method.width=8")
UNITS = ("method.sync_every=2", "vehicles=10")
SETTINGS = {
    **dict.fromkeys(("sefl", "ftfl", "tfl", "fedavg", "fedprox", "scaffold", "fedadam"), ()),
    **dict.fromkeys(("fedbuff", "fed3r", "fedncm"), ()),
    "fedavg-coded": ("codec=quantised", "optimizer=adamw"),
    "hfl": ("encoder=resnet18", "encoder.weights=sparse.safetensors", "data.val_fraction=0.9"),
    "hierfavg": (*UNITS, "mobility=static", "topology.range=500"),
    "flexible": (*UNITS, "channel=wave", "mobility.side=1000"),
    "sefl_adaptive": BUDGETED,
    "sefl_adaptive-private": (*BUDGETED, "method.epsilon=64"),
    "central": BUDGETED,
}


def write_sparse_resnet(path):
    """Only eight channels are alive, so that a run's files shrink to almost nothing in a zip."""
    state = torchvision.models.resnet18().state_dict()
    for name, tensor in state.items():
        if tensor.dim() > 1:
            alive = tensor.zero_()[:8, :8]
            alive.copy_((torch.arange(alive.numel()) * 7 % 19 - 9).view(alive.shape) / 32)
        elif name.endswith(".weight"):
            tensor[8:] = 0
    save_file({name: own for name, own in state.items() if not name.startswith("fc.")}, path)


def make(out):
    from sefl_lightning import api
    from sefl_lightning.federation.orchestrator import Orchestrator

    start = Orchestrator.on_train_batch_start
    write_sparse_resnet("sparse.safetensors")
    for name, own in SETTINGS.items():
        words = (*TINY, f"method={name.partition('-')[0]}", *own, "cache_dir=cache")
        overrides = {word.partition("=")[0]: word for word in words}.values()
        api.train(*overrides, folder=f"runs/{name}/finished")
        with (
            contextlib.suppress(SystemExit),
            mock.patch.object(
                Orchestrator,
                "on_train_batch_start",
                lambda self, *_: sys.exit() if self.round == 3 else start(self),
            ),
        ):
            api.train(*overrides, folder=f"runs/{name}/broken")
        if name not in ("sefl", "fedavg"):  # Only inversion and added rounds read it.
            Path(f"runs/{name}/finished/checkpoint.ckpt").unlink()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_LZMA) as archive:
        for path in sorted(Path("runs").glob("*/*/[!.]*")):
            archive.write(path, path.relative_to("runs"))


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        make(target)
