"""Safe retries, within a budget that keeps an outage from multiplying the load."""

import asyncio
from collections import deque
from collections.abc import Callable

from cordis_harness.core.call import Call, Clock, Reply, Service
from cordis_harness.core.failure import Failure

SHARE_OF_CALLS = 0.2
FREE_PER_SECOND = 10
WINDOW_S = 10
_FIRST_WAIT_S = 0.025
_MAX_WAIT_S = 1.0


class RetryBudget:
    """Over any window: a share of the calls, plus a few retries a second."""

    def __init__(self) -> None:
        self._seconds: deque[list[float]] = deque([[0, 0, 0]])  # end, calls, retries

    def earn(self, now: float) -> None:
        second = self._seconds[-1]
        if now >= second[0]:
            second = self._advance(now)
        second[1] += 1

    def try_spend(self, now: float) -> bool:
        second = self._advance(now)
        calls = sum(s[1] for s in self._seconds)
        spent = sum(s[2] for s in self._seconds)
        if spent + 1 > calls * SHARE_OF_CALLS + FREE_PER_SECOND * WINDOW_S:
            return False
        second[2] += 1
        return True

    def _advance(self, now: float) -> list[float]:
        if now >= self._seconds[-1][0]:
            self._seconds.append([now + 1, 0, 0])
        while self._seconds[0][0] <= now - WINDOW_S:
            self._seconds.popleft()
        return self._seconds[-1]


def with_retries(
    inner: Service,
    *,
    idempotent: bool,
    budget: RetryBudget,
    has_untried_replica: Callable[[Call], bool],
    clock: Clock,
    random: Callable[[], float],
) -> Service:
    """Makes up to `call.retry_count` more attempts."""

    def wait_before_retry(call: Call, failure: Failure) -> float | None:
        """None if there is to be no retry."""
        if call.attempts > call.retry_count or not failure.may_repeat(idempotent):
            return None
        wait = 0.0
        if not has_untried_replica(call):
            ceiling = min(_MAX_WAIT_S, _FIRST_WAIT_S * 2 ** min(call.attempts - 1, 16))
            wait = max(ceiling * (0.5 + random() / 2), failure.retry_after_s or 0)
        now = clock()
        in_time = now + wait + 0.002 < call.deadline and wait <= _MAX_WAIT_S
        return wait if in_time and budget.try_spend(now) else None

    async def retrying(call: Call) -> Reply:
        budget.earn(call.started)
        worst: Failure | None = None
        try:
            while True:
                attempts = call.attempts
                try:
                    return await inner(call)
                except Failure as failure:
                    made_an_attempt = call.attempts > attempts
                    # A later "did not run" must not hide an attempt that failed or may have run.
                    hides = worst and not failure.sent and (worst.sent or not made_an_attempt)
                    worst = worst if worst and hides else failure.detached()
                    wait = wait_before_retry(call, failure) if made_an_attempt else None
                    if wait is None:
                        raise worst from None
                await asyncio.sleep(wait)
        finally:
            worst = None  # through its traceback, it would keep the call's data alive

    return retrying
