"""Trains a torchvision detector, which computes its own losses, to find made-up squares."""

import lightning
import torch
from torch.utils.data import DataLoader
from torchmetrics.detection import MeanAveragePrecision

from sefl_lightning.objectives.objective import Objective


class Detection(Objective):
    def forward(self, model, images, targets):
        return model(images, targets)  # Losses in training, and boxes in scoring.

    def loss(self, outputs, targets):
        return sum(outputs.values()) if isinstance(outputs, dict) else None

    def metrics(self):
        return {"map": MeanAveragePrecision()}


def scene(seed):
    image = torch.rand(3, 64, 64, generator=torch.Generator().manual_seed(seed)) / 4
    corners = (image[0, 0, : 2 + 2 * (seed % 2)].view(-1, 2) * 160).long()  # One square, or two.
    for x, y in corners:
        image[:, y : y + 24, x : x + 24] = 1
    boxes = torch.cat([corners, corners + 24], dim=1).float()
    return image, {"boxes": boxes, "labels": torch.ones(len(boxes), dtype=torch.long)}


class Squares(lightning.LightningDataModule):
    def __init__(self, count):
        super().__init__()
        self.scenes = [scene(seed) for seed in range(count)]

    def train_dataloader(self):
        return DataLoader(self.scenes, collate_fn=lambda samples: tuple(zip(*samples, strict=True)))
