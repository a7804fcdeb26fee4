"""One circuit breaker: a state machine that is given the time."""

import enum
from collections import deque
from dataclasses import dataclass

from cordis_protocol.contract import BreakerSettings

MIN_CALLS_FOR_RATIO = 20
_BUCKETS = 10


class State(enum.StrEnum):
    CLOSED = "closed"
    OPEN = "open"
    HALF_OPEN = "half_open"


@dataclass(frozen=True)
class BreakerRule:
    threshold: float = 5  # 1 or more: failures in a row. Below 1: their share of the window.
    cooldown_s: float = 10
    window_s: float = 60

    @classmethod
    def of(cls, settings: BreakerSettings | None) -> "BreakerRule":
        given, usual = settings or BreakerSettings(), cls()
        return cls(
            given.failure_threshold or usual.threshold,
            given.timeout_ms / 1000 if given.timeout_ms else usual.cooldown_s,
            given.window_size_seconds or usual.window_s,
        )


class Breaker:
    """The rule is passed to each step, so a changed policy applies at once and state is kept."""

    __slots__ = ("_buckets", "opened_at", "probing", "streak")

    def __init__(self) -> None:
        self.opened_at: float | None = None
        self.probing = False
        self.streak = 0
        self._buckets: deque[list[float]] | None = None  # start, calls, failures

    def state(self, rule: BreakerRule, now: float) -> State:
        if self.opened_at is None:
            return State.CLOSED
        return State.HALF_OPEN if now - self.opened_at >= rule.cooldown_s else State.OPEN

    def refuses(self, rule: BreakerRule, now: float) -> bool:
        return self.probing or self.state(rule, now) is State.OPEN

    def wait_s(self, rule: BreakerRule, now: float) -> float:
        return 0 if self.opened_at is None else max(0, self.opened_at + rule.cooldown_s - now)

    def admit(self) -> bool:
        """Call only if it does not refuse. True: this call is the probe, and must be recorded."""
        if self.opened_at is None:
            return False
        self.probing = True
        return True

    def record(self, rule: BreakerRule, now: float, failed: bool | None, is_probe: bool) -> None:
        """`failed` is None for a call that says nothing about the plugin's health."""
        if is_probe:
            self.probing = False
            if failed is not None:
                self.open(now) if failed else self.close()
        # A call from before the breaker opened neither closes it nor prolongs it.
        elif failed is not None and self.opened_at is None:
            self.streak = self.streak + 1 if failed else 0
            if rule.threshold < 1:
                self._count(rule, now, failed)
            elif self.streak >= rule.threshold:
                self.open(now)

    def open(self, now: float) -> None:
        self.opened_at = now

    def close(self) -> None:
        self.opened_at, self.streak, self._buckets = None, 0, None

    def _count(self, rule: BreakerRule, now: float, failed: bool) -> None:
        buckets = self._buckets = self._buckets or deque()
        if not buckets or now - buckets[-1][0] >= rule.window_s / _BUCKETS:
            buckets.append([now, 0, 0])
        while now - buckets[0][0] > rule.window_s:
            buckets.popleft()
        buckets[-1][1] += 1
        if failed:
            buckets[-1][2] += 1
            calls = sum(bucket[1] for bucket in buckets)
            failures = sum(bucket[2] for bucket in buckets)
            if calls >= MIN_CALLS_FOR_RATIO and failures / calls >= rule.threshold:
                self.open(now)
