"""A user's data sets, networks and objectives."""

import lightning
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import MeanAbsoluteError

from sefl_lightning.objectives.objective import Objective


def draws(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def points(classes=False):
    inputs = draws(0, 120, 6)
    return TensorDataset(inputs, inputs[:, :3].argmax(1) if classes else 5 * inputs[:, :2] + 20)


def sensors():
    return [
        ({"speed": draws(row, 4), "gear": torch.tensor(row % 3)}, row % 3) for row in range(120)
    ]


def padded(samples):
    trips, targets = zip(*samples, strict=True)
    lengths = torch.tensor([len(trip) for trip in trips])
    return (pad_sequence(trips, batch_first=True), lengths), torch.stack(targets)


class Trips(lightning.LightningDataModule):
    def __init__(self):
        super().__init__()
        trips = [draws(row, 3 + row % 7, 2) for row in range(220)]
        self.samples = [(trip, trip[:, 0].mean()) for trip in trips]

    def train_dataloader(self):
        return DataLoader(self.samples[:80], collate_fn=padded)

    def test_dataloader(self):
        return DataLoader(self.samples[80:], collate_fn=padded)


class Unlabelled(lightning.LightningDataModule):
    def __init__(self, width=6):
        super().__init__()
        self.width = width

    def train_dataloader(self):
        return DataLoader(points())

    def predict_dataloader(self):
        print("This line is no part of the table.")
        return DataLoader(draws(1, 7, self.width), batch_size=3)


class Odd(nn.Module):
    """With a lazy layer, tied weights, and a random tensor that is not in its state_dict."""

    def __init__(self, outputs):
        super().__init__()
        self.first, self.last = nn.LazyLinear(8), nn.Linear(8, outputs)
        self.left, self.right = nn.Linear(8, 8), nn.Linear(8, 8)
        self.right.weight, self.mixing = self.left.weight, torch.randn(8, 8)

    def forward(self, inputs):
        hidden = self.first(inputs.flatten(1)).tanh() @ self.mixing
        return self.last(self.right(self.left(hidden).tanh()))


class Fusion(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.gears, self.speeds = nn.Embedding(3, outputs), nn.Linear(4, outputs)

    def forward(self, speed, gear):
        return self.gears(gear) + self.speeds(speed)


class Pooled(nn.Module):
    """Padding changes its output."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(2, 1)

    def forward(self, trips, lengths):
        return self.layer(trips).tanh().sum(1) / lengths[:, None]


class Branching(nn.Linear):
    def forward(self, inputs):
        return torch.stack([nn.Linear.forward(self, own * own.sum().item()) for own in inputs])


class Scaled(Objective):
    """It learns the targets' scale from the data."""

    def setup(self, targets, classes):
        super().setup(targets, classes)
        self.mean, self.scale = targets.mean(0), float(targets.std())

    def loss(self, outputs, targets):
        return (outputs - (targets - self.mean) / self.scale).square().mean(1)

    def predict(self, outputs):
        return outputs * self.scale + self.mean

    def metrics(self):
        return {"mae": MeanAbsoluteError()}
