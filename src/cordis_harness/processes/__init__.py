"""Child processes: their environment, their output and their supervision."""
