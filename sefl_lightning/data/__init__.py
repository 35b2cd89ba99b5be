"""Data sets, their splits, and how vehicles share them."""
