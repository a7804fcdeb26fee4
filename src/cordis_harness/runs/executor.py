"""Executes runs on this gateway: starts and resumes them, and stores how each execution ends."""

import asyncio
import contextlib
import copy
import time
from collections import Counter
from collections.abc import Coroutine, Iterator
from dataclasses import dataclass, field
from typing import Any

from cordis_harness.auth.callers import KnownCaller
from cordis_harness.core.call import Call, CallRequest, Reply
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import GATEWAY
from cordis_harness.core.room import wait_for_room
from cordis_harness.database.errors import DatabaseError
from cordis_harness.runs import transitions
from cordis_harness.runs.callers_token import exchange_ahead
from cordis_harness.runs.journal import UNREADABLE, Journal
from cordis_harness.runs.pace import Pace, usage_now
from cordis_harness.runs.parts import Parts
from cordis_harness.runs.reach import reach_of
from cordis_harness.runs.record import Payload, Run, Status
from cordis_harness.runs.storage import Checkpoints
from cordis_runtime import memory, tasks

_MAX_INTERRUPTIONS = 100  # in a row: the run itself may be what ends its gateways
_PLUGINS_START_S = 30
_RETRY_S = 0.5
_WEIGHT = 4  # of a payload in memory, against its stored size


@dataclass
class Execution:
    """A run from when a gateway takes it up until it ends, waits or is paused."""

    journal: Journal
    run: Run | None = None  # as last stored
    task: asyncio.Task[None] | None = None
    has_answer: asyncio.Event = field(default_factory=asyncio.Event)  # or none will come
    is_attended: bool = False  # its caller waits for the answer
    is_stopped: bool = False
    is_concluding: bool = False  # its calls have ended


class Executor:
    def __init__(self, parts: Parts) -> None:
        self.executions: dict[str, Execution] = {}
        self.has_work = asyncio.Event()  # for upkeep
        self._parts, self._storage = parts, parts.storage
        self.ended = dict.fromkeys(("succeeded", "failed", "cancelled", "rejected", "expired"), 0)
        self.pace = Pace(lambda: usage_now(parts.dispatch.calls, parts.storage.checkpoints_s))
        self._started = time.monotonic()
        self._ending: Counter[str] = Counter()
        self._watchers: dict[str, set[asyncio.Event]] = {}

    def holds(self, run_id: str) -> bool:
        return run_id in self.executions or run_id in self._ending

    @contextlib.contextmanager
    def watching(self, run_id: str) -> Iterator[asyncio.Event]:
        """The event is set when this gateway changes the run's status."""
        event, watchers = asyncio.Event(), self._watchers.setdefault(run_id, set())
        watchers.add(event)
        try:
            yield event
        finally:
            watchers.remove(event)
            if not watchers:
                del self._watchers[run_id]

    def announce(self, run_id: str) -> None:
        for event in self._watchers.get(run_id, ()):
            event.set()

    def spawn(self, execution: Execution, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """The work has memory of its own, as it outlives any request."""
        hold = memory.Hold(self._parts.budget)

        async def held() -> None:
            memory.work_for(hold)
            await work

        def close(_: object) -> None:
            work.close()  # if it was cancelled before it began
            hold.close()

        task = tasks.spawn(held())
        task.add_done_callback(close)
        self.adopt(execution, task)
        return task

    def adopt(self, execution: Execution, task: asyncio.Task[None]) -> None:
        """Holds the run until the task has ended."""
        run_id = execution.journal.run_id

        async def turn() -> None:
            if execution.is_attended:
                self.pace.pass_by()
            else:
                await self.pace.turn(run_id)

        def release(_: object) -> None:
            if execution.journal.checkpoints:
                execution.journal.checkpoints.close()
            execution.journal.turn = None  # a cycle, which would keep its results
            del self.executions[run_id]
            execution.has_answer.set()
            self.announce(run_id)

        self.executions[run_id], execution.journal.turn = execution, turn
        execution.task = task
        task.add_done_callback(release)

    def stop(self, execution: Execution) -> None:
        """Cancels its calls, once."""
        if execution.task and not execution.is_stopped:
            execution.is_stopped = execution.journal.is_pausing = True
            execution.task.cancel()

    def resume(self, run_id: str, execution_number: int) -> None:
        """Takes the run up, unless another gateway has done so since that execution."""
        if not self.holds(run_id):
            execution = Execution(Journal(run_id, self._parts.events))
            self.spawn(execution, self._resume(execution, execution_number))

    async def conclude(self, execution: Execution, call: Call, result: Reply | Failure) -> None:
        """Stores how the execution ended, for as long as that takes."""
        run, journal = execution.run, execution.journal
        assert run
        execution.is_concluding = True
        is_unfinished = isinstance(result, Failure) and result.kind == "waiting"
        if is_unfinished or (execution.is_stopped and isinstance(result, Failure)):
            changes = transitions.suspension(self._parts, run, journal, result)
        else:
            changes = transitions.ending(self._parts, run, journal, result, call.attempts)
        while True:
            try:
                changed = await self._storage.change(run, **changes)
                break
            except DatabaseError:
                if execution.is_stopped:
                    return
                if "ended_at" in changes:
                    execution.run = transitions.with_unstored_end(
                        self._parts, run, journal, result, call.attempts
                    )
                execution.has_answer.set()  # its caller need not wait for the database
                await asyncio.sleep(_RETRY_S)
        # Whoever waits gets the answer, even if a contract has come that has it erased by now.
        execution.run = changed.replace(summary=run.summary) if changed else run
        if execution.run.has_ended:
            self.ended[execution.run.status] += 1
        elif execution.run.status == "waiting":
            self.has_work.set()

    async def end(self, run: Run, failure: Failure, status: Status = "failed") -> Run | None:
        """Ends an unfinished run, wherever it executes. None if it is no longer as it was read."""
        with self._holding(run.id):
            claimed = await self._claim(run) if run.status == "running" else run
            if claimed is None:
                return None
            execution = self.executions.get(run.id)
            if execution and execution.task is not asyncio.current_task():
                self.stop(execution)
            journal = await self._journal_of(claimed)
            failure = failure.replace(nodes=run.payload and run.payload.nodes)
            changes = transitions.ending(self._parts, claimed, journal, failure, 0)
            changes |= {"key": run.key, "status": status}
            if ended := await self._storage.change(claimed, **changes):
                self.ended[_outcome_of(failure, status)] += 1
            return ended

    @contextlib.contextmanager
    def _holding(self, run_id: str) -> Iterator[None]:
        """Keeps this gateway from resuming a run that it is ending."""
        self._ending[run_id] += 1
        try:
            yield
        finally:
            self._ending -= Counter([run_id])
            self.announce(run_id)

    async def _claim(self, run: Run) -> Run | None:
        return await self._storage.change(
            run, execution=run.execution + 1, gateway=self._storage.gateway, has_checkpoints=True
        )

    async def _journal_of(self, run: Run) -> Journal:
        earlier = run.payload.journal if run.payload else []
        if (later := await self._storage.take_checkpoints(run)) is None:
            later = [UNREADABLE]
        journal = Journal(run.id, self._parts.events, [*earlier, *later])
        journal.started -= journal.used_s
        return journal

    async def _resume(self, execution: Execution, execution_number: int) -> None:
        await self._parts.catalog.settled(_PLUGINS_START_S)
        run = None
        try:
            run = await self._storage.get(execution.journal.run_id)
            if not run or (run.status, run.execution) != ("running", execution_number):
                return
            call = await self._call_of(run)
            if not (run := await self._claim(run)):
                return
            journal = await self._journal_of(run)
        except Failure as failure:
            if run and failure.kind not in ("unavailable", "overloaded"):  # else upkeep tries again
                with contextlib.suppress(DatabaseError):
                    await self.end(run, failure)
            return
        assert run.payload
        journal.is_pausing, journal.turn = execution.journal.is_pausing, execution.journal.turn
        execution.run, execution.journal = run, journal
        journal.checkpoints = Checkpoints(self._storage, run)
        call.step, call.started = journal.root, journal.started
        if call.request.timeout_ms:
            call.deadline = call.started + call.request.timeout_ms / 1000
        await self.conclude(execution, call, await self._replay(call, run.payload))

    async def _call_of(self, run: Run) -> Call:
        """With its principal's present rights. Raises Failure."""
        payload = run.payload
        if not (payload and payload.request):
            raise Failure("internal_error", "The stored run is damaged")
        if run.execution - payload.first_execution >= _MAX_INTERRUPTIONS:
            raise Failure("internal_error", "The run was interrupted too often")
        request: CallRequest = payload.request
        if time.monotonic() < self._started + _PLUGINS_START_S and not self._can_serve(request):
            raise Failure("unavailable", "Its plugins may still be starting")
        caller = self._parts.caller_of(request.principal)
        if isinstance(caller, KnownCaller) and caller.bucket:  # the call has been counted
            caller = copy.copy(caller)
            caller.bucket = None
        if payload.access_token:  # such a caller is made anew for each run
            caller.access_token = payload.access_token
        memory.current().caller = caller.name
        await make_room_for(run)
        return Call(request, caller, time.monotonic())

    def _can_serve(self, request: CallRequest) -> bool:
        index = self._parts.catalog.index
        try:
            return reach_of(index.lookup(request.name, GATEWAY), index).is_whole
        except Failure:
            return request.name.form == "pipeline"  # a run has its own copy

    async def _replay(self, call: Call, payload: Payload) -> Reply | Failure:
        try:
            with self._parts.pipelines.as_they_were(payload.pipelines, call):
                await exchange_ahead(call, self._parts.dispatch, self._parts.catalog)
                return (await self._parts.dispatch.call(call)).result
        except Failure as failure:
            return failure.detached().replace(nodes=payload.nodes)
        except asyncio.CancelledError:
            return stopped()


async def make_room_for(run: Run) -> None:
    """For its payload. Raises Failure."""
    await wait_for_room(run.size * _WEIGHT)


def stopped() -> Failure:
    """What stands for the result of calls that `Executor.stop` has cancelled."""
    if task := asyncio.current_task():
        task.uncancel()
    return Failure("unavailable", "The gateway has stopped")


def _outcome_of(failure: Failure, status: Status) -> str:
    """For a run that has been ended from outside."""
    if failure.data.get("rejected"):
        return "rejected"
    return "expired" if failure.kind == "timeout" else status
