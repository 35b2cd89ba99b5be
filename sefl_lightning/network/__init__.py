"""The simulated network, in NumPy alone."""
