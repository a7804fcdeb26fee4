"""The Cordis gateway."""
