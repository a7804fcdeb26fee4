"""The operator's web dashboard: its pages, and the data that they show."""

from pathlib import Path

ASSETS = Path(__file__).with_name("assets")
