"""Channels give rate, delay and loss, and nothing else."""
