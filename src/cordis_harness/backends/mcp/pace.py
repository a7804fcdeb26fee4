"""How often a remote server is asked the same question."""

import random
import time

from cordis_harness.core.call import Clock

_UNPACED_REPEATS = 3  # enough for a replica to confirm a change of status
_GROWTH = 1.5
_MAX_FACTOR = 30


class Pace:
    """Backoff with jitter: the longer an answer stays the same, the longer it is taken to hold."""

    def __init__(self, interval_s: float, clock: Clock = time.monotonic) -> None:
        self._interval_s, self._clock = interval_s, clock
        self._answer: object = None
        self._repeats = 0
        self._wait_s = 0.0
        self._due_at = 0.0

    @property
    def is_due(self) -> bool:
        return self._clock() >= self._due_at

    def record(self, answer: object, holds_s: float = 0) -> None:
        """`holds_s` is how long the server itself says that its answer is good."""
        self._repeats = self._repeats + 1 if answer == self._answer else 0
        self._answer = answer
        if self._repeats < _UNPACED_REPEATS:
            self._wait_s = 0
        else:
            longer = max(self._wait_s, self._interval_s) * _GROWTH
            self._wait_s = min(longer, self._interval_s * _MAX_FACTOR)
        self._due_at = self._clock() + max(holds_s, self._wait_s * random.uniform(0.8, 1.2))

    def hasten(self) -> None:
        """For a sign that the answer has changed."""
        self._due_at = 0.0
