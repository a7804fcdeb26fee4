"""The time, for decisions that a wrong wall clock must not sway."""

import time
from datetime import UTC, datetime

CONFIRM_S = 3600  # a jump that lasts this long is believed
_RESTART_S = 300  # and so is this much downtime, at once
_DRIFT_S = 1


class SteadyClock:
    """The wall clock beside a second one, which follows its jumps only once they have lasted.

    The true time is taken to lie between the two.
    """

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()
        self._jump: tuple[float, float] | None = None  # the wall clock's new offset, and since when

    def resume(self, last_believed: float) -> None:
        """Goes on from an earlier process. A long downtime looks just like a jump."""
        if abs(time.time() - last_believed) > _RESTART_S:
            self._offset = last_believed - time.monotonic()

    def believed(self) -> float:
        now = time.monotonic()
        offset = time.time() - now
        if abs(offset - self._offset) <= _DRIFT_S:
            self._jump = None
            return now + offset
        if self._jump is None or abs(offset - self._jump[0]) > _DRIFT_S:
            self._jump = offset, now
        elif now - self._jump[1] >= CONFIRM_S:
            self._offset = offset
        return now + self._offset

    def earliest(self) -> datetime:
        return datetime.fromtimestamp(min(time.time(), self.believed()), UTC)

    def latest(self) -> datetime:
        return datetime.fromtimestamp(max(time.time(), self.believed()), UTC)
