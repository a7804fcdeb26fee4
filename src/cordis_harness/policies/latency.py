"""The adaptive breaker: notices when a replica's P95 leaves its own baseline."""

import bisect
import math
import statistics
from array import array
from collections import deque
from collections.abc import Sequence

WINDOW_S = 2
MIN_SAMPLES = 20
SENSITIVITY = 0.2
BASELINE_S = 300
MAX_HOLD_S = 600  # after this, the slower pace is the new normal
_MIN_BASELINE_WINDOWS = 3
_MAX_SAMPLES = 512
_MIN_BASELINE_S = 0.05
_DEGRADE_AT, _RECOVER_BELOW, _MAX_DIVERTED = 0.5, 0.25, 0.95
_SIGMAS_OF_EVIDENCE = 5

Window = tuple[float, Sequence[float]]  # its end, and its sorted samples


def break_probability(p95: float, baseline: float, sensitivity: float = SENSITIVITY) -> float:
    rise = (p95 - baseline) / max(baseline, _MIN_BASELINE_S)
    return 1 / (1 + math.exp(-5 * sensitivity * (rise - 3)))


def p95_of(ordered: Sequence[float]) -> float:
    return ordered[math.ceil(0.95 * len(ordered)) - 1]


class LatencyWatch:
    def __init__(self) -> None:
        self.p95: float | None = None  # of the last window, in seconds
        self._diverted_share = 0.0
        self._samples: deque[float] = deque(maxlen=_MAX_SAMPLES)
        self._window_ends = 0.0
        self._history: deque[Window] = deque()
        self._suspects: list[Window] = []  # slow windows, kept out of history

    def diverted_share(self, now: float) -> float:
        """Above zero exactly while degraded."""
        if self._diverted_share and now - self._suspects[0][0] > MAX_HOLD_S:
            self._accept_new_normal()
        return self._diverted_share

    def record(self, seconds: float, now: float, sensitivity: float = SENSITIVITY) -> None:
        if not self._samples:
            self._window_ends = now + WINDOW_S
        self._samples.append(seconds)
        if now >= self._window_ends and len(self._samples) >= MIN_SAMPLES:
            window = array("f", sorted(self._samples))  # an eighth of a list's memory
            self._samples.clear()
            self._judge(window, now, sensitivity)

    def _judge(self, window: Sequence[float], now: float, sensitivity: float) -> None:
        self.p95 = p95_of(window)
        if self._suspects and now - self._suspects[0][0] > MAX_HOLD_S:
            self._accept_new_normal()
        if len(self._history) < _MIN_BASELINE_WINDOWS:
            self._history.append((now, window))
            return
        baseline = statistics.median(p95_of(past) for _, past in self._history)
        probability = break_probability(self.p95, baseline, sensitivity)
        if probability >= (_RECOVER_BELOW if self._diverted_share else _DEGRADE_AT):
            self._suspects.append((now, window))
            if self._diverted_share or self._is_no_accident(baseline):
                self._diverted_share = min(probability, _MAX_DIVERTED)
            return
        # Slow windows that proved nothing were part of the usual tail.
        self._history.extend([] if self._diverted_share else self._suspects)
        self._history.append((now, window))
        self._suspects, self._diverted_share = [], 0.0
        while len(self._history) > _MIN_BASELINE_WINDOWS and now - self._history[0][0] > BASELINE_S:
            self._history.popleft()

    def _is_no_accident(self, baseline: float) -> bool:
        """A short window's P95 is noisy under a heavy tail, so the slow calls must also be far
        more common than this replica's history explains."""
        line = baseline + 3 * max(baseline, _MIN_BASELINE_S)  # where the probability is 0.5

        def slow_share(windows: list[Window]) -> tuple[float, int]:
            calls = sum(len(w) for _, w in windows)
            return 1 - sum(bisect.bisect_left(w, line) for _, w in windows) / calls, calls

        usual, past_calls = slow_share(list(self._history))
        seen, calls = slow_share(self._suspects)
        usual = max(usual, 0.05)
        spread = math.sqrt(usual * (1 - usual) * (1 / calls + 1 / past_calls))
        return len(self._suspects) >= 2 and seen - usual > _SIGMAS_OF_EVIDENCE * spread

    def _accept_new_normal(self) -> None:
        self._history = deque(self._suspects[-_MIN_BASELINE_WINDOWS:])
        self._suspects, self._diverted_share = [], 0.0
