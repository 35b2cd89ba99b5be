"""The work as the peers see it: plain PyTorch, with nothing of ours imported."""

import json
import time
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path

import networks
import numpy as np
import torch
from torch import Tensor, nn


class Work:
    """What compare.py left in a folder: the images, who holds them, and the first weights."""

    def __init__(self, folder: str, layout: str = "channels_last", precision: str = "fp32") -> None:
        self._bf16 = precision == "bf16"
        self.folder, self._layout = Path(folder), getattr(torch, layout)
        self.settings = json.loads((self.folder / "work.json").read_text())
        self.holdings = [np.array(rows, int) for rows in self.settings["holdings"]]
        self.round_ends: list[float] = []

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        inputs = np.load(self.folder / "inputs.npy", mmap_mode="r")
        return inputs, np.load(self.folder / "labels.npy")

    def samples(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        """Already resized and normalised, which spares the peers that work."""
        inputs, labels = (torch.from_numpy(array[rows]) for array in self._arrays)
        return inputs.movedim(3, 1).contiguous(memory_format=self._layout), labels

    def model(self) -> nn.Module:
        encoder, classes = self.settings["encoder"], self.settings["classes"]
        if network := self.settings["network"]:
            model: nn.Module = getattr(networks, network)()
        elif encoder == "cnn":
            model = nn.Sequential(
                *(nn.Conv2d(1, 10, 5), nn.MaxPool2d(2), nn.ReLU()),
                *(nn.Conv2d(10, 20, 5), nn.MaxPool2d(2), nn.ReLU()),
                *(nn.Flatten(), nn.Linear(320, 50), nn.ReLU(), nn.Linear(50, classes)),
            )
        elif encoder == "mlp":
            model = nn.Sequential(
                *(nn.Flatten(), nn.Linear(784, 200), nn.ReLU()),
                *(nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, classes)),
            )
        else:
            import torchvision

            model = torchvision.models.get_model(encoder, num_classes=classes)
        first = torch.load(self.folder / "weights.pt", weights_only=True)
        model.load_state_dict(dict(zip(model.state_dict(), first, strict=True)))
        return model.to(memory_format=self._layout)

    def optimizer(self, parameters: object, lr: float) -> torch.optim.SGD:
        return torch.optim.SGD(parameters, lr, momentum=self.settings["momentum"])

    def train(self, model: nn.Module, client: int) -> int:
        """One local epoch. Returns the client's sample count."""
        inputs, labels = self.samples(np.random.permutation(self.holdings[client]))
        optimizer, size = self.optimizer(model.parameters(), self.settings["lr"]), self.batch_size
        model.train()
        for batch, truth in zip(inputs.split(size), labels.split(size), strict=True):
            optimizer.zero_grad()
            with torch.autocast("cpu") if self._bf16 else nullcontext():
                loss = nn.functional.cross_entropy(model(batch), truth)
            loss.backward()
            optimizer.step()
        return len(labels)

    def end_round(self) -> None:
        self.round_ends.append(time.perf_counter())

    @torch.no_grad()
    def finish(self, model: nn.Module) -> None:
        inputs, labels = self.samples(np.array(self.settings["test"]))
        predicted = torch.cat([model.eval()(batch).argmax(dim=1) for batch in inputs.split(128)])
        accuracy = (predicted == labels).float().mean().item()
        outcome = {"round_ends": self.round_ends, "accuracy": accuracy}
        (self.folder / "outcome.json").write_text(json.dumps(outcome))

    @property
    def batch_size(self) -> int:
        return self.settings["batch_size"]
