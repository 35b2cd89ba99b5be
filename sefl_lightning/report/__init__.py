"""Figures, tables and dashboards, made from result files alone."""
