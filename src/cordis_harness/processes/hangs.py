"""Tells a process that is hung from one that is only busy."""

import time

from cordis_harness.config.plugin import HealthCheck

_HUNG_AFTER = 3  # times the unanswered checks that take a replica out


class Silence:
    """A stretch of time in which a process answers nothing. Its owner drops it at any answer.

    Only a call from before it began can excuse it. Later ones just queue up behind that.
    """

    def __init__(self, checks: HealthCheck, excused_until: float) -> None:
        self.excused_until = excused_until
        self._checks_left = _HUNG_AFTER * checks.unhealthy_after

    def miss_check(self) -> bool:
        """Whether it is now hung. Time alone would not do: the gateway may have been paused."""
        self._checks_left -= 1
        return self._checks_left <= 0 and time.monotonic() > self.excused_until
