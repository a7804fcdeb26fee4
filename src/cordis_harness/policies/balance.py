"""Two random choices, on latency and load."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

_DECAY_S = 10
_FAILURE_COSTS_S = 1.0  # or a replica that fails at once would look like the fastest


class PeakEwma:
    """A latency estimate that jumps to a peak and then decays, so idle replicas are tried again."""

    __slots__ = ("_estimate", "_updated", "in_flight")

    def __init__(self) -> None:
        self.in_flight = 0
        self._estimate = 0.0
        self._updated = 0.0

    def record(self, seconds: float, now: float) -> None:
        if seconds < self._estimate:
            kept = math.exp((self._updated - now) / _DECAY_S)
            seconds += (self._estimate - seconds) * kept
        self._estimate, self._updated = seconds, now

    def record_failure(self, now: float) -> None:
        self.record(_FAILURE_COSTS_S, now)

    def cost(self, now: float) -> float:
        latency = self._estimate * math.exp((self._updated - now) / _DECAY_S)
        # The floor lets load decide among replicas that are new, or all about as quick.
        return max(latency, 0.01) * (self.in_flight + 1)


class Loaded(Protocol):
    load: PeakEwma


R = TypeVar("R", bound=Loaded)


def pick(replicas: Sequence[R], now: float, random: Callable[[], float]) -> R:
    count = len(replicas)
    if count == 1:
        return replicas[0]
    first = int(random() * count)
    one, other = replicas[first], replicas[(first + 1 + int(random() * (count - 1))) % count]
    return one if one.load.cost(now) <= other.load.cost(now) else other
