"""Counts of calls: since the start for Prometheus, and over recent time for the dashboard."""

import itertools
import math
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec

STATUSES = ("success", "fallback", "error", "cancelled")
# The upper bounds of the metrics' buckets, in seconds.
BOUNDS = (
    0.0005, 0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.05, 0.075,
    0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 5.0, 7.5,
    10.0, 15.0, 20.0, 30.0, 60.0, 120.0, 300.0,
)  # fmt: skip
# The dashboard compares P95s with each other, so it splits each of those buckets further.
_PARTS = 8
_FINE_BOUNDS = tuple(
    high * (low / high) ** (part / _PARTS)
    for low, high in itertools.pairwise((BOUNDS[0] / 2, *BOUNDS))
    for part in reversed(range(_PARTS))
)
_MAX_DIFFERENCES = 5
COLUMNS = 30
FINE_STEP_S = 10
COARSE_STEP_S = 120

Trouble = tuple[str, str]  # the status, and the kind of error


class Slot(msgspec.Struct, gc=False):
    """The calls that ended in one stretch of time."""

    start: float = 0
    buckets: dict[int, int] = {}  # by index into _FINE_BOUNDS
    slowest_s: float = 0
    troubles: dict[Trouble, int] | None = None

    @classmethod
    def sum(cls, slots: Iterable["Slot"]) -> "Slot":
        total = cls()
        for slot in slots:
            total.absorb(slot)
        return total

    @property
    def calls(self) -> int:
        return sum(self.buckets.values())

    def count(self, status: str) -> int:
        return sum(n for trouble, n in (self.troubles or {}).items() if trouble[0] == status)

    def note(self, trouble: Trouble, times: int = 1) -> None:
        troubles = self.troubles = self.troubles or {}
        troubles[trouble] = troubles.get(trouble, 0) + times

    def absorb(self, other: "Slot") -> None:
        for bucket, calls in other.buckets.items():
            self.buckets[bucket] = self.buckets.get(bucket, 0) + calls
        for trouble, times in (other.troubles or {}).items():
            self.note(trouble, times)
        self.slowest_s = max(self.slowest_s, other.slowest_s)

    def quantile_s(self, share: float) -> float | None:
        """Interpolated as Prometheus does, but never above the slowest call."""
        rank = share * self.calls
        for bucket, calls in sorted(self.buckets.items()):
            if rank <= calls:
                low = _FINE_BOUNDS[bucket - 1] if bucket else 0
                high = min((self.slowest_s, *_FINE_BOUNDS[bucket : bucket + 1]))
                return low + (high - low) * rank / calls
            rank -= calls
        return None


class Timeline:
    """The last five minutes finely, and the last hour coarsely. Idle time takes no room."""

    __slots__ = ("_coarse", "_fine", "_open", "open_until")

    def __init__(self) -> None:
        self._fine: deque[Slot] = deque(maxlen=COLUMNS)
        self._coarse: deque[Slot] = deque(maxlen=COLUMNS)  # lacks the open slot
        self._open = Slot()
        self.open_until = 0.0  # just after the last call

    def add(self, now: float, bucket: int, seconds: float, trouble: Trouble | None) -> None:
        if now >= self.open_until:
            self._open_slot(now)
        slot = self._open
        slot.buckets[bucket] = slot.buckets.get(bucket, 0) + 1
        if seconds > slot.slowest_s:
            slot.slowest_s = seconds
        if trouble:
            slot.note(trouble)

    def slots(self, step_s: int, since: float) -> list[Slot]:
        """Two of them may fall in the same step."""
        slots = self._fine if step_s == FINE_STEP_S else (*self._coarse, self._open)
        return [slot for slot in slots if slot.start >= since]

    def _open_slot(self, now: float) -> None:
        start = self._open.start - self._open.start % COARSE_STEP_S
        if not self._coarse or self._coarse[-1].start != start:
            self._coarse.append(Slot(start))
        self._coarse[-1].absorb(self._open)
        self._open = Slot(now - now % FINE_STEP_S)
        self._fine.append(self._open)
        self.open_until = self._open.start + FINE_STEP_S


class Difference(msgspec.Struct):
    """One way in which answers have differed from their schema, with its latest case."""

    reason: str
    count: int
    time: datetime
    trace_id: str


class Tally:
    """Of one method, pipeline or node. Plain numbers, as only the event loop writes them."""

    __slots__ = (
        "attempts", "buckets", "calls", "details", "differed_at", "differences", "seconds",
        "timeline",
    )  # fmt: skip

    def __init__(self) -> None:
        self.calls = dict.fromkeys(STATUSES, 0)
        self.buckets = [0] * (len(BOUNDS) + 1)
        self.seconds = 0.0
        self.attempts = 0
        self.details: Counter[tuple[str, ...]] = Counter()  # by metric, then its own labels
        self.timeline = Timeline()
        self.differences: dict[str, Difference] = {}  # by reason, the latest last
        self.differed_at = -math.inf

    def add(
        self,
        now: float,
        seconds: float,
        status: str,
        kind: str | None = None,
        also: Timeline | None = None,
    ) -> None:
        bucket = bisect_left(_FINE_BOUNDS, seconds)
        self.calls[status] += 1
        self.buckets[bucket // _PARTS] += 1
        self.seconds += seconds
        trouble = (status, kind) if kind else None
        self.timeline.add(now, bucket, seconds, trouble)
        if also:
            also.add(now, bucket, seconds, trouble)

    def note_violation(self, now: float, reason: str, trace_id: str) -> None:
        self.details["violations",] += 1
        self.differed_at = now
        earlier = self.differences.pop(reason, None)
        count = earlier.count + 1 if earlier else 1
        self.differences[reason] = Difference(reason, count, datetime.now(UTC), trace_id)
        if len(self.differences) > _MAX_DIFFERENCES:
            del self.differences[next(iter(self.differences))]
