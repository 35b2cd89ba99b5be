"""A small convolution, a 2 × 2 max-pool and a ReLU as one CPU operation, a sample at a time."""
