"""Errors, keyed randomness, state and limits, which every other layer uses."""
