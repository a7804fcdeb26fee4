"""The work that no request asks for: heartbeats, takeover, notices, expiry and retention."""

import asyncio
import contextlib
import itertools
import logging
import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from cordis_harness.config.runs import NotifySettings
from cordis_harness.core.call import Call, CallRequest, Name
from cordis_harness.core.events import RunAction
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import GATEWAY
from cordis_harness.database.errors import DatabaseError
from cordis_harness.runs.executor import Executor
from cordis_harness.runs.parts import Parts
from cordis_harness.runs.record import Run, timestamp
from cordis_runtime import tasks

log = logging.getLogger("cordis.runs")

_TICK_S = 1
_DEAD_AFTER_S = 10
_BLIND_AFTER_S = 5
_MAX_RESUMED = 250  # in one tick, so that plugins do not get a dead gateway's calls all at once
_MAX_DUE = 200
_NOTIFY_AGAIN_S = 30
_LAST_WRITES_S = 3
_SCRUB_EVERY_S = 5


@contextlib.asynccontextmanager
async def running(
    parts: Parts, executor: Executor, stopping: asyncio.Event, grace_s: Callable[[], float]
) -> AsyncIterator[None]:
    """Once the gateway is stopping, calls in flight have `grace_s()`, and their runs pause."""
    takeover = Takeover(parts, executor)
    give_up = math.inf

    def pause() -> None:
        nonlocal give_up
        give_up, takeover.is_closed = min(give_up, time.monotonic() + grace_s()), True
        executor.pace.is_off = True
        for execution in executor.executions.values():
            execution.journal.is_pausing |= not execution.is_attended

    async def pause_when_stopping() -> None:
        await stopping.wait()
        pause()

    async with tasks.supervising(takeover.run, Upkeep(parts, executor).run, pause_when_stopping):
        try:
            yield
        finally:
            pause()
            await _drain(executor, give_up - time.monotonic())
            for execution in list(executor.executions.values()):
                executor.stop(execution)
            await _drain(executor, _LAST_WRITES_S)
            await takeover.leave()


async def _drain(executor: Executor, timeout_s: float) -> None:
    if left := [e.task for e in executor.executions.values() if e.task]:
        await asyncio.wait(left, timeout=max(timeout_s, 0))


class Takeover:
    """A gateway is dead once its heartbeat stands still. No two machines' clocks are compared."""

    def __init__(self, parts: Parts, executor: Executor) -> None:
        self.is_closed = False
        self._storage, self._executor = parts.storage, executor
        self._beats = itertools.count()
        self._is_beating = False
        self._dead: set[str] = set()
        self._looked_at: float | None = None
        self._since: dict[tuple[Any, ...], float] = {}

    async def run(self) -> None:
        while True:
            if self._storage.database.may_have_data and not self._is_idle():
                with contextlib.suppress(DatabaseError):  # it has been logged
                    await self._beat()
                    await self._look()
            await asyncio.sleep(_TICK_S)

    async def leave(self) -> None:
        """Removes its heartbeat, if it has handed all its runs on."""
        with contextlib.suppress(DatabaseError, TimeoutError):
            await asyncio.wait_for(self._beat(), _TICK_S)

    def _is_idle(self) -> bool:
        has_runs = self._executor.executions or self._since or self._dead or self._is_beating
        return not has_runs and self._storage.database.is_unchanged(self._looked_at or -math.inf)

    async def _beat(self) -> None:
        beat = next(self._beats) if self._executor.executions else None
        if beat is not None or self._is_beating:
            await self._storage.write(lambda store, db: store.beat(db, self._storage.gateway, beat))
            self._is_beating = beat is not None

    async def _look(self) -> None:
        executor, own = self._executor, self._storage.gateway
        stored = [(e, e.run) for e in executor.executions.values() if e.run]
        rows = await self._storage.read(lambda store, db: store.running(db))
        ours = {row.id for row in rows if row.gateway == own}
        for execution, run in stored:
            if run.id not in ours and not execution.is_concluding:
                executor.stop(execution)  # it was cancelled or taken over elsewhere
        orphans = [row for row in self._unserved(rows) if not executor.holds(row.id)]
        for row in () if self.is_closed else orphans[:_MAX_RESUMED]:
            executor.resume(row.id, row.execution)
        for gone in self._dead - {row.gateway for row in rows}:
            await self._forget(gone)
        self._dead = {row.gateway for row in orphans} - {own, None}

    def _unserved(self, rows: Sequence[Any]) -> list[Any]:
        now, since = time.monotonic(), self._since
        # SQLite serves one gateway, so at the start any other is this one's predecessor.
        is_heir = self._looked_at is None and not self._storage.database.is_shared
        if self._looked_at and now - self._looked_at > _BLIND_AFTER_S:
            # The others may have been cut off from the database as well.
            since = {seen: at for seen, at in since.items() if self._looked_at - at > _DEAD_AFTER_S}
        self._looked_at, self._since = now, {}
        unserved = []
        for row in rows:
            beat = row.id, row.execution, row.gateway, row.beat
            at = since.get(beat, now - 2 * _DEAD_AFTER_S if is_heir else now)
            self._since[beat] = at
            if row.gateway in (None, self._storage.gateway) or now - at > _DEAD_AFTER_S:
                unserved.append(row)
        return unserved

    async def _forget(self, gateway: str) -> None:
        await self._storage.write(lambda store, db: store.beat(db, gateway, None))


class Upkeep:
    """Any gateway does what is due for any run."""

    def __init__(self, parts: Parts, executor: Executor) -> None:
        self._parts, self._storage, self._executor = parts, parts.storage, executor
        self._has_erased = True  # a crash may have come first
        self._scrubbed_at = self._looked_at = self._next_due = -math.inf

    async def run(self) -> None:
        has_work = self._executor.has_work
        while True:
            has_work.clear()
            if self._storage.database.may_have_data:
                with contextlib.suppress(DatabaseError):  # it has been logged
                    await self._do_what_is_due()
                    await self._scrub()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(has_work.wait(), _TICK_S)

    async def _do_what_is_due(self) -> None:
        if time.time() < self._next_due and self._storage.database.is_unchanged(self._looked_at):
            return
        began = time.monotonic()
        due, self._next_due = await self._storage.read(
            lambda store, db: (store.due(db, _MAX_DUE), store.next_due(db))
        )
        self._looked_at = began
        for run in due:
            if run.status == "waiting" and time.time() < run.expires_at:
                await self._notify_soon(run)
            elif not run.has_ended:
                await self._expire(run)
        if ended := [run for run in due if run.has_ended]:
            await self._storage.delete_checkpoints(run for run in ended if run.has_checkpoints)
            self._has_erased |= await self._storage.write(lambda store, db: store.retire(db, ended))
        if len(due) == _MAX_DUE:
            self._executor.has_work.set()

    async def _scrub(self) -> None:
        if self._has_erased and time.monotonic() > self._scrubbed_at + _SCRUB_EVERY_S:
            self._scrubbed_at = time.monotonic()
            self._has_erased = not await self._storage.database.scrub()

    async def _expire(self, due: Run) -> None:
        run = await self._storage.get(due.id)
        if not run or (run.status, run.execution) != (due.status, due.execution):
            return
        message = "No one approved the call in time"
        if run.status == "running":
            message = "The run has outlasted the `data_retention_policy` of what it calls"
        if await self._executor.end(run, Failure("timeout", message)):
            summary = run.summary
            action = RunAction("expire", run.id, GATEWAY.name, summary.trace_id, summary.target)
            self._parts.events.emit(action)

    async def _notify_soon(self, run: Run) -> None:
        """The notice stays due, a little later, until it has been delivered."""
        notify = self._parts.settings.notify
        again_at = min(time.time() + _NOTIFY_AGAIN_S, run.expires_at) if notify else run.expires_at
        if (
            await self._storage.write(lambda store, db: store.postpone(db, run, again_at))
            and notify
        ):
            tasks.spawn(self._notify(run.replace(due_at=again_at), notify))

    async def _notify(self, run: Run, notify: NotifySettings) -> None:
        params = {
            "run_id": run.id,
            "approval_id": run.approval_id,
            "target": run.summary.target,
            "caller": run.summary.caller,
            "expires_at": timestamp(run.expires_at),
        }
        name, now = Name("method", notify.plugin, notify.method), time.monotonic()
        request = CallRequest(name, params, GATEWAY.principal({}), intent_trace=("runs",))
        call = Call(request, GATEWAY, now, now + _NOTIFY_AGAIN_S)
        reply = (await self._parts.dispatch.call(call)).result
        if isinstance(reply, Failure):
            log.warning("no one could be told of a waiting run: %s", reply)
        elif not reply.fallback or reply.fallback["strategy"] == "plugin":
            with contextlib.suppress(DatabaseError):
                await self._storage.write(lambda store, db: store.postpone(db, run, run.expires_at))
