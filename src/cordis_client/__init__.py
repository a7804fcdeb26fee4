"""A small typed client of a Cordis gateway."""
