"""Federated learning among vehicles, on Lightning and Hydra."""
