"""The configuration files, as typed and frozen values."""
