"""How many replicas a plugin should have. It does no I/O, and is told the time."""

import math
from collections import deque

from cordis_harness.config.fleet import Scaling
from cordis_harness.policies.latency import p95_of

WINDOW_S = 2
DEFAULT_IN_FLIGHT = 4
_MAX_SAMPLES = 2048
_HEADROOM = 0.8  # a replica goes only if the others would stay this far below the target


class Scaler:
    """Takes the duration of each call, and several looks at the load in each window."""

    def __init__(self) -> None:
        self.durations: deque[float] = deque(maxlen=_MAX_SAMPLES)
        self._loads: list[int] = []
        self._window_ends = math.inf
        self._settling = False
        self._spare_since: float | None = None
        self._needed_since_then = 0

    def wanted(self, rule: Scaling, count: int, ready: int, in_flight: int, now: float) -> int:
        """`count` replicas have been asked for, and `ready` of them take calls."""
        if not self._loads:
            self._window_ends = now + WINDOW_S
        self._loads.append(in_flight)
        wanted = count
        # Starting replicas, and the backlog from before they came, say nothing of the need.
        self._settling |= ready < count
        if now >= self._window_ends:
            needed = self._needed(rule, max(ready, 1))
            if needed > ready:
                needed = max(needed, count)
            wanted = self._after_cooldown(rule, count, needed, now)
            if self._settling:
                wanted = min(wanted, count)
            self._settling = wanted > count
            self._loads.clear()
            self.durations.clear()
        return min(max(wanted, rule.min), rule.max)

    def _needed(self, rule: Scaling, ready: int) -> int:
        """Supposes that latency and load fall in step with the number of replicas."""
        peak = max(self._loads)
        strains = []  # 1 is exactly on target
        if rule.target_p95_ms and self.durations:
            strains.append(p95_of(sorted(self.durations)) * 1000 / rule.target_p95_ms)
        elif rule.target_p95_ms:  # calls too long to end in one window
            strains.append(1 if peak else 0)
        if rule.target_in_flight or not rule.target_p95_ms:
            mean = sum(self._loads) / len(self._loads)
            strains.append(mean / ready / (rule.target_in_flight or DEFAULT_IN_FLIGHT))
        strain = max(strains)
        if strain > 1:
            needed = min(math.ceil(ready * strain), 2 * ready)
        else:
            needed = min(math.ceil(ready * strain / _HEADROOM), ready)
        return min(needed, peak)  # a call that has a replica to itself is slow for other reasons

    def _after_cooldown(self, rule: Scaling, count: int, needed: int, now: float) -> int:
        if needed >= count:
            self._spare_since = None
            return needed
        if self._spare_since is None:
            self._spare_since, self._needed_since_then = now - WINDOW_S, needed
        self._needed_since_then = max(self._needed_since_then, needed)
        if now - self._spare_since < rule.cooldown_s:
            return count
        self._spare_since = None
        return min(self._needed_since_then, count)
