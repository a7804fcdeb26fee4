"""A call that begins in memory, and is stored as a run only if it turns out to be long."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec

from cordis_harness.core.call import Call
from cordis_harness.core.failure import Failure
from cordis_harness.core.room import take_room
from cordis_harness.core.target import Adapt, Outcome, Target
from cordis_harness.runs.executor import Execution, stopped
from cordis_harness.runs.journal import UNREADABLE, Journal
from cordis_harness.runs.record import Run, new_id
from cordis_harness.runs.runs import Runs
from cordis_harness.runs.starter import is_waiting
from cordis_harness.runs.storage import Checkpoints
from cordis_harness.runs.transitions import with_doubt
from cordis_runtime import memory, tasks

T = TypeVar("T")


class LongCall:
    """Storing it does not touch the calls in flight. If it cannot be stored, it stays in memory."""

    def __init__(self, runs: Runs, call: Call, adapt: Adapt) -> None:
        self._runs, self._call, self._adapt = runs, call, adapt
        self._journal = Journal(new_id(), runs.parts.events)
        self._execution = Execution(self._journal, is_attended=True)
        self._draft: Callable[[], Run] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._storing: asyncio.Task[None] | None = None
        self._journal.accept = self._start_timer  # so bad input is never stored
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
        if self._timer:
            self._timer.cancel()
        if self._storing:
            await asyncio.wait([self._storing])
        return self._execution.run is not None

    async def make(self, work: Callable[[], Awaitable[Outcome | T]]) -> Run | Outcome | T:
        """The run once it is stored, or else what `work` gives: an Outcome, if `is_stored`."""
        execution, executor = self._execution, self._runs.executor
        request_hold, given = memory.current().root, list[Outcome | T]()
        refusals: list[Failure] = []

        async def execute() -> None:
            try:
                memory.current().caller, size = self._call.caller.name, request_hold.size
                request_hold.add(-size)
                take_room(size)
                ended = await work()
            except Failure as failure:
                if not await self.is_stored():
                    refusals.append(failure)
                    return
                ended = Outcome(failure.detached(), None)
            except asyncio.CancelledError:
                ended = Outcome(stopped(), None)
                if not await self.is_stored():
                    return
            if await self.is_stored():
                assert isinstance(ended, Outcome)
                await executor.conclude(execution, self._call, ended.result)
            elif isinstance(ended, Outcome) and is_waiting(ended.result):
                given.append(await self._put_aside(ended))
            else:
                given.append(ended)
                execution.has_answer.set()  # a turn of the loop before the task's end would

        task = executor.spawn(execution, execute())
        try:
            await execution.has_answer.wait()
        except asyncio.CancelledError:  # its caller has left, or the gateway has stopped waiting
            if not (execution.run or (self._storing and not self._storing.done())):
                await tasks.cancel([task])
            if not given:
                raise
        if refusals:
            raise refusals.pop()
        return execution.run or (given.pop() if given else Outcome(self._doubted(stopped()), None))

    async def _start_timer(self) -> None:
        after_s = self._runs.parts.settings.task_after_ms / 1000
        self._timer = asyncio.get_running_loop().call_later(after_s, self._start_storing)

    def _start_storing(self) -> None:
        self._storing = tasks.spawn(self._store())

    async def _store(self) -> None:
        """Calls go on while the row is written, so it cannot tell of them; a checkpoint does."""
        assert self._draft
        storage, draft = self._runs.parts.storage, self._draft()
        assert draft.payload
        payload = msgspec.structs.replace(draft.payload, journal=[UNREADABLE])
        with contextlib.suppress(Failure):
            run = self._execution.run = await self._runs.starter.add(
                draft.replace(payload=payload, gateway=storage.gateway, has_checkpoints=True)
            )
            self._execution.is_attended = False
            await self._journal.begin_storing(Checkpoints(storage, run))
            self._execution.has_answer.set()

    async def _put_aside(self, outcome: Outcome) -> Outcome:
        assert self._draft
        try:
            self._execution.run = await self._runs.starter.add_waiting(
                self._draft(), self._journal, outcome
            )
        except Failure as failure:
            return Outcome(self._doubted(failure.detached()), outcome.target)
        return outcome

    def _doubted(self, failure: Failure) -> Failure:
        return with_doubt(failure, self._journal)
