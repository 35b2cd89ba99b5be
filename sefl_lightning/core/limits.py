"""The largest sizes that a run accepts."""

MAX_VEHICLES, MAX_ROUNDS, MAX_IMAGE_SIZE, MAX_UNITS = 100_000, 1_000_000, 1024, 5000
