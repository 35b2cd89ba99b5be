"""The local training loop, and what makes it and frozen encoders fast."""
