"""Limits on how many calls run at once and how fast they may come."""

import asyncio
import math
from collections import OrderedDict

from cordis_harness.config.policy import Policy, RateLimit
from cordis_harness.core.call import Call, Clock, Reply, Service
from cordis_harness.core.failure import Failure


class TokenBucket:
    def __init__(self, limit: float | RateLimit) -> None:
        self.limit = limit
        given = limit if isinstance(limit, RateLimit) else RateLimit(per_second=limit)
        self._rate = given.per_second
        self._burst = given.burst or math.ceil(given.per_second)
        self._tokens = float(self._burst)
        self._filled_at = -math.inf

    def take(self, now: float) -> None:
        """Raises `rate_limited` when the bucket is empty."""
        self._tokens = min(self._burst, self._tokens + (now - self._filled_at) * self._rate)
        self._filled_at = now
        if self._tokens < 1:
            message = f"The limit of {self._rate:g} calls a second is reached"
            raise Failure("rate_limited", message, retry_after_s=(1 - self._tokens) / self._rate)
        self._tokens -= 1


class Limiter:
    """Outlives reloads, so a changed limit counts the calls that are already running.

    Callers take turns in the queue, and when it is full the one with most of it gives way.
    """

    def __init__(self) -> None:
        self.running = self.queued = 0
        self.max_running: float = math.inf
        self._max_queued = 0
        self._lines: dict[str, OrderedDict[asyncio.Future[bool], None]] = {}  # by caller
        self._bucket: TokenBucket | None = None

    def configure(self, policy: Policy) -> None:
        self.max_running = policy.max_concurrency or math.inf
        self._max_queued = policy.max_queue or 0
        if policy.rate_limit != (self._bucket and self._bucket.limit):
            self._bucket = TokenBucket(policy.rate_limit) if policy.rate_limit else None
        self._admit_queued()

    def wrap(self, inner: Service, clock: Clock) -> Service:
        async def limited(call: Call) -> Reply:
            if self._bucket:
                self._bucket.take(clock())
            if self.running < self.max_running:
                self.running += 1
            else:
                await self._wait_for_turn(call, clock)
            try:
                return await inner(call)
            finally:
                self.running -= 1
                if self.queued:
                    self._admit_queued()

        return limited

    async def _wait_for_turn(self, call: Call, clock: Clock) -> None:
        caller = call.caller.name
        if self.queued >= self._max_queued and not self._make_way_for(caller):
            raise _queue_is_full()
        turn: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._lines.setdefault(caller, OrderedDict())[turn] = None
        self.queued += 1
        queued_at = clock()
        try:
            async with asyncio.timeout(call.deadline - queued_at):
                if not await turn:
                    raise _queue_is_full()
        except (TimeoutError, asyncio.CancelledError) as error:
            if turn.cancelled():
                self._leave(caller, turn)
            elif turn.result():  # its turn came in the same instant: pass that on
                self.running -= 1
                self._admit_queued()
            if isinstance(error, TimeoutError):
                raise Failure("timeout", "The deadline passed in the plugin's queue") from None
            raise
        # A plugin that is left less than half its time is not to blame for running out.
        if clock() - queued_at > call.deadline - clock():
            call.shortened = True

    def _admit_queued(self) -> None:
        while self.queued and self.running < self.max_running:
            caller = next(iter(self._lines))
            line = self._lines[caller] = self._lines.pop(caller)  # it goes to the back
            self._leave(caller, turn := next(iter(line)))
            if not turn.cancelled():
                self.running += 1
                turn.set_result(True)

    def _make_way_for(self, caller: str) -> bool:
        longest = max(self._lines, key=lambda name: len(self._lines[name]), default=caller)
        if len(self._lines.get(longest, ())) <= len(self._lines.get(caller, ())) + 1:
            return False
        self._leave(longest, turn := next(reversed(self._lines[longest])))
        if not turn.cancelled():
            turn.set_result(False)
        return True

    def _leave(self, caller: str, turn: asyncio.Future[bool]) -> None:
        if (line := self._lines.get(caller)) and turn in line:
            del line[turn]
            self.queued -= 1
            if not line:
                del self._lines[caller]


def _queue_is_full() -> Failure:
    return Failure("overloaded", "The plugin is busy and its queue is full", retry_after_s=1)
