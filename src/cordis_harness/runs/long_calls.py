"""A call that begins in memory, and is stored as a run only if it turns out to be long."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec

from cordis_harness.core.call import Call
from cordis_harness.core.failure import Failure
from cordis_harness.core.room import take_room
from cordis_harness.core.target import Adapt, Outcome, Target
from cordis_harness.runs.executor import Execution, stopped
from cordis_harness.runs.journal import UNREADABLE, Journal
from cordis_harness.runs.record import Run
from cordis_harness.runs.runs import Runs
from cordis_harness.runs.starter import is_waiting
from cordis_harness.runs.storage import Checkpoints
from cordis_harness.runs.transitions import with_doubt
from cordis_runtime import memory, tasks
from cordis_runtime.deferred import DELAY_S, Deferred

T = TypeVar("T")


class LongCalls:
    """What they share. Most end quickly, and then cost no timer of their own."""

    def __init__(self, runs: Runs) -> None:
        self.runs, self.loop = runs, asyncio.get_running_loop()
        self.unarmed: Deferred[LongCall, float] = Deferred(LongCall.arm)


class LongCall:
    """Storing it does not touch the calls in flight. If it cannot be stored, it stays in memory."""

    _draft: Callable[[], Run] | None = None
    _timer: asyncio.TimerHandle | None = None
    _storing: asyncio.Task[None] | None = None
    _execution: Execution | None = None  # from when it is to be stored
    _task: asyncio.Task[None]

    def __init__(self, shared: LongCalls, call: Call, adapt: Adapt) -> None:
        self._shared, self._runs, self._call, self._adapt = shared, shared.runs, call, adapt
        self._journal = Journal(None, shared.runs.parts.events)
        self._journal.accept = self._start_timer  # so bad input is never stored
        self._answered: asyncio.Future[None] = shared.loop.create_future()
        self.join(call)

    @property
    def run_id(self) -> str:
        return self._journal.run_id

    def join(self, call: Call) -> None:
        """Makes `call` the run's own, as for a further round of elicitation."""
        call.step, self._journal.started = self._journal.root, call.started

    def adapt(self, target: Target, params: dict[str, Any]) -> dict[str, Any]:
        """For the dispatcher."""
        params = self._adapt(target, params)
        self._draft = self._draft or self._runs.starter.drafter(
            self._journal, self._call, target, params
        )
        return params

    async def is_stored(self) -> bool:
        """Settles the matter: one that is not stored by now never will be."""
        self._stop_timer()
        if self._storing:
            await asyncio.wait([self._storing])
        return self._run is not None

    async def make(self, work: Callable[[], Awaitable[Outcome | T]]) -> Run | Outcome | T:
        """The run once it is stored, or else what `work` gives: an Outcome, if `is_stored`."""
        given: list[Outcome | Failure | T] = []
        self._task = tasks.spawn(self._execute(work, given), loop=self._shared.loop)
        try:
            await self._answered
        except asyncio.CancelledError:  # its caller has left, or the gateway has stopped waiting
            if not (self._run or (self._storing and not self._storing.done())):
                await tasks.cancel([self._task])
            if not given:
                raise
        if self._execution and self._execution.run:
            return self._execution.run
        ended = given.pop() if given else Outcome(self._doubted(stopped()), None)
        if isinstance(ended, Failure):
            raise ended
        return ended

    def arm(self, when: float) -> None:
        self._timer = self._shared.loop.call_later(when - time.monotonic(), self._start_storing)

    @property
    def _run(self) -> Run | None:
        return self._execution.run if self._execution else None

    async def _execute(
        self, work: Callable[[], Awaitable[Outcome | T]], given: list[Outcome | Failure | T]
    ) -> None:
        """In a task and with memory of its own, as it may outlive its request."""
        request_hold, hold = memory.current().root, memory.Hold(self._runs.parts.budget)
        memory.work_for(hold)
        ended: Outcome | Failure | T | None = None
        try:
            try:
                hold.caller, size = self._call.caller.name, request_hold.size
                request_hold.add(-size)
                take_room(size)
                ended = await work()
                result = ended.result if isinstance(ended, Outcome) else None
            except Failure as failure:
                ended = result = failure.detached()
            except asyncio.CancelledError:
                result = stopped()
            if self._storing and await self.is_stored():
                assert self._execution and result
                await self._runs.executor.conclude(self._execution, self._call, result)
            elif isinstance(ended, Outcome) and is_waiting(ended.result):
                given.append(await self._put_aside(ended))
            elif ended is not None:
                given.append(ended)
        finally:
            self._stop_timer()
            hold.close()
            self._answer()

    def _answer(self) -> None:
        if not self._answered.done():
            self._answered.set_result(None)

    async def _start_timer(self) -> None:
        after_s = self._runs.parts.settings.task_after_ms / 1000
        if after_s > DELAY_S:
            self._shared.unarmed.add(self, time.monotonic() + after_s)
        else:
            self.arm(time.monotonic() + after_s)

    def _stop_timer(self) -> None:
        self._journal.accept = None  # a cycle
        self._shared.unarmed.pending.pop(self, None)
        if self._timer:
            self._timer.cancel()

    def _enlist(self) -> Execution:
        if not self._execution:
            self._execution = Execution(self._journal, is_attended=True)
            self._runs.executor.adopt(self._execution, self._task)
        return self._execution

    def _start_storing(self) -> None:
        self._storing = tasks.spawn(self._store(self._enlist()))

    async def _store(self, execution: Execution) -> None:
        """Calls go on while the row is written, so it cannot tell of them; a checkpoint does."""
        assert self._draft
        storage, draft = self._runs.parts.storage, self._draft()
        assert draft.payload
        payload = msgspec.structs.replace(draft.payload, journal=[UNREADABLE])
        with contextlib.suppress(Failure):
            run = execution.run = await self._runs.starter.add(
                draft.replace(payload=payload, gateway=storage.gateway, has_checkpoints=True)
            )
            execution.is_attended = False
            await self._journal.begin_storing(Checkpoints(storage, run))
            self._answer()

    async def _put_aside(self, outcome: Outcome) -> Outcome:
        assert self._draft
        self._stop_timer()
        execution = self._enlist()
        try:
            execution.run = await self._runs.starter.add_waiting(
                self._draft(), self._journal, outcome
            )
        except Failure as failure:
            return Outcome(self._doubted(failure.detached()), outcome.target)
        return outcome

    def _doubted(self, failure: Failure) -> Failure:
        return with_doubt(failure, self._journal)
