"""Layers of many copies on one core, for sizes at which PyTorch spends its time on overhead."""
