"""Tests a plugin against its contract."""
