"""Encoders, heads, fast inference and the feature cache."""
