"""Lightning callbacks that score, record and save a run."""
