"""What the gateway and its plugins agree on. Imports neither side."""

__version__ = "0.1.0"
