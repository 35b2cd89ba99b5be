"""Writes our run's inputs, partition and first weights for the peers. compare.py calls it."""

import json
import sys
from pathlib import Path

import numpy as np
import torch

from sefl_lightning.run import assembly, launch


def export_work(overrides: list[str], folder: Path) -> None:
    config, _, _ = launch.compose(overrides, None)
    data = assembly.build_data(config)
    orchestrator = assembly.assemble(config, data).orchestrator
    method, rows = orchestrator.method, np.union1d(data.split.train, data.split.test)
    inputs = method.inputs(rows)
    np.save(folder / "inputs.npy", inputs.movedim(1, 3).contiguous().numpy())
    np.save(folder / "labels.npy", data.corpus.labels[rows])
    torch.save(list(method.model.state_dict().values()), folder / "weights.pt")
    settings = {
        "holdings": [np.searchsorted(rows, own).tolist() for own in orchestrator.holdings],
        "test": np.searchsorted(rows, data.split.test).tolist(),
        "encoder": config["encoder"]["name"],
        "network": config["model"]["_target_"].partition("networks.")[2],
        "classes": method.task.outputs,
        "batch_size": config["batch_size"],
        **{key: config["optimizer"][key] for key in ("lr", "momentum")},
    }
    (folder / "work.json").write_text(json.dumps(settings))


if __name__ == "__main__":
    export_work(sys.argv[2:], Path(sys.argv[1]))
