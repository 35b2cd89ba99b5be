"""Mobility gives position and speed, and nothing else."""
