"""Pipelines: typed graphs of calls, checked before they run."""
