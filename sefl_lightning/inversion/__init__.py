"""sefl-invert: what a server could rebuild from the samples that it was sent."""
