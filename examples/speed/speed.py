"""Predicts a car's next speed from its last few. Plain PyTorch, with nothing imported from us."""

import torch
from torch import nn
from torch.utils.data import Dataset


class Drives(Dataset):
    """Windows of made-up drives. A sample is (input, target, who drove it and when)."""

    def __init__(self, vehicles=4, drives=5, seconds=60, window=12):
        draws = torch.rand(2, vehicles * drives, 1, generator=torch.Generator().manual_seed(0))
        speeds = torch.sin(torch.arange(seconds) * (0.2 + 0.3 * draws[0]) + 6 * draws[1])
        self.windows, self.drives = speeds.unfold(1, window + 1, 1), drives

    def __len__(self):
        return self.windows.shape[:2].numel()

    def __getitem__(self, index):
        drive, start = divmod(index, self.windows.shape[1])
        window = self.windows[drive, start]
        return window[:-1, None], window[-1], {"vehicle": drive // self.drives, "drive": drive}


class Forecaster(nn.Module):
    def __init__(self, hidden=16):
        super().__init__()
        self.lstm, self.head = nn.LSTM(1, hidden, batch_first=True), nn.Linear(hidden, 1)

    def forward(self, speeds):
        return self.head(self.lstm(speeds)[0][:, -1])
