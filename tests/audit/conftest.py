import time
from datetime import timedelta

import pytest

from cordis_harness.audit import clock as clock_module


class Clock:
    """Stands in for the `time` module that the audit log's clock reads."""

    elapsed_s = error_s = 0

    def time(self):
        return time.time() + self.elapsed_s + self.error_s

    def monotonic(self):
        return time.monotonic() + self.elapsed_s

    def passes(self, **span):
        self.elapsed_s += timedelta(**span).total_seconds()

    def is_off_by(self, **span):
        self.error_s = timedelta(**span).total_seconds()


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(clock_module, "time", fake := Clock())
    return fake
