"""One running copy of a plugin, and the health checks that keep its contract and status current."""

import asyncio
import contextlib
import enum
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

from cordis_harness.backends.base import Backend
from cordis_harness.config.plugin import HealthCheck
from cordis_harness.core.failure import Blame, Failure
from cordis_harness.policies.balance import PeakEwma
from cordis_harness.policies.breaker import Breaker, BreakerRule
from cordis_harness.policies.latency import LatencyWatch
from cordis_harness.processes.hangs import Silence
from cordis_protocol.contract import Contract, Method, Resources
from cordis_protocol.findings import ConfigError
from cordis_protocol.token import Signer
from cordis_runtime import tasks
from cordis_runtime.cluster.access import address_of

log = logging.getLogger("cordis.catalog")

# A passed health check closes it too, so this only has to cover the time between checks.
TRANSPORT_RULE = BreakerRule(threshold=5, cooldown_s=5)
_DESCRIBE_EVERY_CHECKS = 5
_DESCRIBE_TIMEOUT_S = 30
_QUICK_CHECK_S = 0.2  # between checks that would confirm a change, and after a lost call
_MAX_RECHECK_S = 1.0  # while down


class Status(enum.StrEnum):
    READY = "READY"
    DEGRADED = "DEGRADED"
    UNHEALTHY = "UNHEALTHY"
    REJECTED = "REJECTED"


class Replica:
    """`admit` raises ConfigError to reject a contract, or gives the instance to use."""

    def __init__(
        self,
        url: str,
        backend: Backend,
        checks: HealthCheck,
        admit: Callable[[Contract], Awaitable[Contract]],
        on_change: Callable[["Replica"], None],
    ) -> None:
        self.url = url  # may hold a secret: show `address`
        self.address = address_of(url) or backend.address
        self.backend = backend
        self.pid: int | None = None  # if the gateway runs it
        self.signer: Signer | None = None  # if it knows only keys that may since have been rotated
        self.contract: Contract | None = None
        self.status = Status.UNHEALTHY
        self.reason: str | None = "not checked yet"
        self.metrics: dict[str, Any] = {}
        self.checked_at: float | None = None  # wall clock
        self.served_at = 0.0  # on the clock: its last result
        self.answered_at = 0.0  # and its last answer of any kind
        self.only_slow = False  # it is out, but only because its checks time out
        self.on_hung: Callable[[], None] = lambda: None  # for whoever can replace it
        self.busy_until = 0.0  # the latest deadline of the calls sent since it was last idle
        self.load = PeakEwma()
        self.breaker = Breaker()  # counts transport failures only
        self.latency: defaultdict[str, LatencyWatch] = defaultdict(LatencyWatch)  # by method
        self._checks = checks
        self._admit = admit
        self._on_change = on_change
        self._streak = 0  # checks in a row that disagree with the status
        self._has_served = False
        self._silence: Silence | None = None  # its latest
        self._silent_after = 0.0  # the answer which that followed
        self._checks_until_describe = 0
        self._due = asyncio.Event()
        backend.on_stale = self.describe_soon
        self._watching = tasks.supervise(self._watch)

    def method(self, name: str) -> Method | None:
        return self.contract.served.get(name) if self.contract else None

    def record_success(self, method: str, started: float, now: float, sensitivity: float) -> None:
        self.answered_at = self.served_at = now
        self.load.record(now - started, now)
        self.latency[method].record(now - started, now, sensitivity)

    def record_failure(self, failure: Failure, started: float, now: float) -> None:
        if failure.kind == "timeout":
            self.load.record(now - started, now)
        elif failure.blame is not Blame.REQUEST:
            self.load.record_failure(now)
        if failure.kind == "timeout" or failure.blame is Blame.TRANSPORT:
            self.check_soon()
        else:
            self.answered_at = now

    def is_stuck(self, others: list["Replica"], since: float, now: float) -> bool:
        """Whether it has gone silent, while another serves calls or at least holds none up."""
        holds_several = self.load.in_flight > 2
        return self.answered_at <= (since + now) / 2 and any(
            other.served_at > since or (holds_several and not other.load.in_flight)
            for other in others
        )

    def is_degraded(self, now: float) -> bool:
        if self.backend.has_user_processes:
            return False
        return any(watch.diverted_share(now) for watch in self.latency.values())

    def has_room(self, needs: Resources) -> bool:
        for name, needed in (("cpu_free_cores", needs.cpu_cores), ("mem_free_mb", needs.mem_mb)):
            free = self.metrics.get(name)
            if needed and isinstance(free, int | float) and free < needed:
                return False
        return True

    def check_soon(self) -> None:
        self._due.set()

    def describe_soon(self) -> None:
        self._checks_until_describe = 0
        self._due.set()

    async def close(self) -> None:
        await tasks.cancel([self._watching])
        await self.backend.close()

    async def _watch(self) -> None:
        interval = self._checks.interval_ms / 1000
        recheck = 0.01
        while True:
            self._due.clear()
            await self._check()
            if self._streak:
                wait = min(interval, _QUICK_CHECK_S)
            elif self.status is Status.UNHEALTHY:
                wait = recheck = min(recheck * 1.3, interval, _MAX_RECHECK_S)
            else:
                wait, recheck = interval, _QUICK_CHECK_S
            await asyncio.sleep(min(wait, 0.05))  # however many calls ask for a check
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait - 0.05):
                    await self._due.wait()

    async def _check(self) -> None:
        before = (self.status, self.reason, self.contract)
        timed_out = False
        was_idle, busy_until = not self.load.in_flight, self.busy_until
        problem: str | None
        try:
            if self._checks_until_describe <= 0 or self.status is not Status.READY:
                self._checks_until_describe = _DESCRIBE_EVERY_CHECKS
                patience = self._checks.timeout_ms / 1000
                async with asyncio.timeout(
                    patience if self._has_served else max(patience, _DESCRIBE_TIMEOUT_S)
                ):
                    described = await self.backend.describe()
                self.contract = await self._admit(described)
            self._checks_until_describe -= 1
            async with asyncio.timeout(self._checks.timeout_ms / 1000):
                health = await self.backend.health()
            problem, self.metrics = health.problem, health.metrics
        except ConfigError as error:
            self.status, self.reason, self.contract = Status.REJECTED, str(error), None
        except Failure as failure:
            if failure.kind != "overloaded" or self.status is not Status.READY:  # our own lack
                self._update_status(self.backend.credentials.redactor.message(failure.message))
        except TimeoutError:
            timed_out = True
            self._update_status("The plugin does not answer in time")
        except Exception:
            log.exception("a health check failed unexpectedly")
            self._update_status("The plugin could not be checked; see the gateway's log")
        else:
            self.answered_at = time.monotonic()
            if was_idle and self.busy_until == busy_until:
                self.busy_until = 0.0
            self._update_status(problem)
        self.only_slow = timed_out and self._has_served and self.status is Status.UNHEALTHY
        self.checked_at = time.time()
        if before != (self.status, self.reason, self.contract):
            self._on_change(self)
        if timed_out and self._has_served:
            self._note_silence()

    def _note_silence(self) -> None:
        if self._silence is None or self._silent_after != self.answered_at:
            self._silence = Silence(self._checks, self.busy_until)
            self._silent_after = self.answered_at
        if self._silence.miss_check():
            self.on_hung()

    def _update_status(self, problem: str | None) -> None:
        """The status changes only after several checks in a row, so that it does not flap."""
        if problem:
            self._checks_until_describe = 0  # it may come back as another version
        else:
            self.breaker.close()
        was_ready = self.status is Status.READY
        self._streak = self._streak + 1 if was_ready == bool(problem) else 0
        needed = self._checks.unhealthy_after if was_ready else self._checks.healthy_after
        if not self._streak or self._streak >= needed or not self._has_served:
            self.status = Status.UNHEALTHY if problem else Status.READY
            self.reason, self._streak = problem, 0
            self._has_served = self._has_served or not problem
