"""What the ways in ask of runs."""

import asyncio
import contextlib
import hmac
import math
import re
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, NamedTuple

import msgspec

from cordis_harness.core.call import Call, Name, Reply
from cordis_harness.core.events import CatalogChanged, RunAction
from cordis_harness.core.failure import Delivery, Failure
from cordis_harness.core.principal import GATEWAY, LOCAL, Caller
from cordis_harness.core.room import take_room
from cordis_harness.core.target import Adapt, Outcome, Target
from cordis_harness.runs.approval import APPROVED
from cordis_harness.runs.executor import (
    Execution,
    Executor,
    Parts,
    make_room_for,
    running_again,
    stopped,
    with_doubt,
)
from cordis_harness.runs.journal import Journal
from cordis_harness.runs.reach import Reach, reach_of
from cordis_harness.runs.record import NEVER, Payload, Run, Summary, new_id
from cordis_harness.runs.storage import Checkpoints
from cordis_harness.runs.upkeep import Takeover, Upkeep
from cordis_protocol import json_codec
from cordis_runtime import memory, tasks

RUN_ID = re.compile(r"[0-9a-f]{32}")
_FIRST_POLL_S, _MAX_POLL_S = 0.02, 0.5
_LAST_WRITES_S = 3


class Submitted(NamedTuple):
    run: Run
    is_repeat: bool = False  # an earlier request with the same key started it


class _KeyIsTaken(Failure):
    def __init__(self) -> None:
        super().__init__("idempotency_conflict", "Another request has just taken this key")


class Runs:
    """Methods that are given a `Caller` raise Failure, and `not_found` for a run it may not see.

    `hash_key` keeps principals and idempotency keys out of the database.
    """

    def __init__(self, parts: Parts, hash_key: bytes, stopping: asyncio.Event) -> None:
        self.parts = parts
        self._storage, self._hash_key, self._stopping = parts.storage, hash_key, stopping
        self.executor = Executor(parts)
        self._starting: dict[str, asyncio.Event] = {}  # by key
        self._reaches: dict[tuple[str, str], Reach] = {}
        parts.events.subscribe(CatalogChanged, self._follow_catalog)

    async def submit(
        self, call: Call, adapt: Adapt | None = None, *, key: str | None = None, detach: bool = True
    ) -> Submitted | Outcome:
        """Makes the call as a stored run, in place of `Dispatcher.call`.

        An Outcome is a refusal, for which nothing was stored. With `detach` this returns once the
        run is stored; without, once it has ended or waits. The run goes on if this is cancelled.
        """
        request = call.request
        hashed = key and self._hash(request.principal.identity, key)
        fingerprint = key and self._hash(request.name, request.params, request.context)
        try:
            while True:
                while hashed and (starting := self._starting.get(hashed)):
                    await starting.wait()
                if hashed and (first := await self._by_key(hashed)):
                    return await self._repeat(first, call, fingerprint, detach)
                if hashed not in self._starting:
                    started = await self._start(call, adapt, hashed, fingerprint, detach)
                    if not (isinstance(started, Outcome) and type(started.result) is _KeyIsTaken):
                        return started
                    call.request = request
        except Failure as failure:
            return self.parts.dispatch.refuse(call, failure.detached())

    async def get(self, caller: Caller, run_id: str, wait_s: float = 0) -> Run:
        """With its payload, unless it is running. `wait_s`: until it ends, or begins to wait."""
        run = await self._visible(caller, run_id)
        if wait_s and not run.has_ended:
            seen = run.status, run.execution
            run = await self._until(
                run, lambda r: r.status != "running" and (r.status, r.execution) != seen, wait_s
            )
        return run if run.status == "running" else await self._with_payload(run)

    async def list(
        self, caller: Caller, status: str | None = None, before: str | None = None, limit: int = 50
    ) -> list[Run]:
        """Newest first, and without payloads. `before` is a run's id."""
        if not self._storage.database.may_have_data:
            return []
        owner = None if sees_all(caller) else self._owner(caller)
        found: list[Run] = []
        while len(found) < limit:
            page = await self._storage.newest(owner, status, before, limit)
            found += [run for run in page if self._sees(caller, run)]
            if len(page) < limit:
                break
            before = page[-1].id
        return found[:limit]

    async def cancel(self, caller: Caller, run_id: str) -> Run:
        """One that has ended stays as it is."""
        while not (run := await self._with_payload(await self._visible(caller, run_id))).has_ended:
            if not (caller.admin or caller is LOCAL or run.owner == self._owner(caller)):
                raise Failure("forbidden", "Only its caller or an admin may cancel a run")
            failure = Failure("cancelled", "The run was cancelled")
            if ended := await _shielded(self.executor.end(run, failure, "cancelled")):
                self._audit("cancel", run, caller)
                return ended
        return run

    async def decide(
        self,
        caller: Caller,
        run_id: str,
        approves: bool,
        approval_id: str | None = None,
        reason: str | None = None,
    ) -> Run:
        """Approves or rejects all that the run waits for, if that is still `approval_id`."""
        run = await self._visible(caller, run_id)
        if not caller.approver:
            raise Failure("forbidden", "This needs an admin or approver key")
        user = caller.principal({}).user
        if run.owner == self._owner(caller) or (user and run.summary.user == self._hash(user)):
            raise Failure("forbidden", "No one may decide on their own call")
        run = await self._with_payload(run)
        if run.status != "waiting" or not run.payload or time.time() >= run.expires_at:
            raise _conflict("The run is not waiting for approval")
        if approval_id not in (None, run.approval_id):
            raise _conflict("The run now waits for other calls than those that were shown")
        if blockage := self.parts.audit_blockage():
            raise Failure("unavailable", blockage, retry_after_s=1)
        work = self._approve(run, caller) if approves else self._reject(run, caller, reason)
        if decided := await _shielded(work):
            return decided
        raise _conflict("Someone else has just decided on this run")

    def may_wait(self, call: Call, target: Target) -> bool:
        """For the dispatcher: whether an ordinary call could come to need approval."""
        if call.caller is GATEWAY or target.kind == "feature":
            return False
        reach = self.reach(target)
        return call.request.is_root and (reach.has_approval or not reach.is_whole)

    async def attend(self, call: Call, target: Target) -> Outcome:
        """For the dispatcher: makes such a call, which is stored only if it has to wait."""
        journal = Journal(new_id(), self.parts.events)
        draft = self.draft(journal, call, target, call.request.params)
        call.step, journal.started = journal.root, call.started
        outcome = await self.parts.dispatch.call(call)
        call.step = None
        if not is_waiting(outcome.result):
            return outcome
        try:
            return Outcome(waiting(await self.add_waiting(draft, journal, outcome)), target)
        except Failure as failure:
            return Outcome(with_doubt(failure.detached(), journal), target)

    @contextlib.asynccontextmanager
    async def running(self, grace_s: Callable[[], float]) -> AsyncIterator[None]:
        """Once the gateway is stopping, calls in flight have `grace_s()`, and their runs pause."""
        executor, takeover = self.executor, Takeover(self.parts, self.executor)
        give_up = math.inf

        def pause() -> None:
            nonlocal give_up
            give_up, takeover.is_closed = min(give_up, time.monotonic() + grace_s()), True
            for execution in executor.executions.values():
                execution.journal.is_pausing |= not execution.is_attended

        async def pause_when_stopping() -> None:
            await self._stopping.wait()
            pause()

        async with tasks.supervising(
            takeover.run, Upkeep(self.parts, executor).run, pause_when_stopping
        ):
            try:
                yield
            finally:
                pause()
                await self._drain(give_up - time.monotonic())
                for execution in list(executor.executions.values()):
                    executor.stop(execution)
                await self._drain(_LAST_WRITES_S)
                await takeover.leave()

    async def _drain(self, timeout_s: float) -> None:
        if left := [e.task for e in self.executor.executions.values() if e.task]:
            await asyncio.wait(left, timeout=max(timeout_s, 0))

    async def _start(
        self,
        call: Call,
        adapt: Adapt | None,
        key: str | None,
        fingerprint: str | None,
        detach: bool,
    ) -> Submitted | Outcome:
        execution = Execution(Journal(new_id(), self.parts.events), is_attended=not detach)
        journal, accepted = execution.journal, asyncio.Event()
        drafts: list[Run] = []
        refusals: list[Outcome] = []
        request_hold = memory.current().root
        size = request_hold.size

        def drafted(target: Target, params: dict[str, Any]) -> dict[str, Any]:
            params = adapt(target, params) if adapt else params
            drafts.append(self.draft(journal, call, target, params, key, fingerprint))
            return params

        async def accept() -> None:
            draft = drafts[0].replace(gateway=self._storage.gateway, has_checkpoints=True)
            execution.run = await self.add(draft)
            journal.checkpoints = Checkpoints(self._storage, execution.run)
            release_key()

        def release_key(_: object = None) -> None:
            if key and not accepted.is_set():
                del self._starting[key]
            accepted.set()

        async def execute() -> None:
            outcome = None
            try:
                memory.current().caller = call.caller.name
                request_hold.add(-size)
                take_room(size)
                outcome = await self.parts.dispatch.call(call, drafted)
                if not execution.run and is_waiting(outcome.result):
                    execution.run = await self.add_waiting(drafts[0], journal, outcome)
                    return
            except Failure as failure:
                outcome = Outcome(failure.detached(), None)
            except asyncio.CancelledError:
                outcome = Outcome(stopped(), None)
            if execution.run:
                await self.executor.conclude(execution, call, outcome.result)
            else:
                refusals.append(outcome)

        call.step, journal.accept, journal.started = journal.root, accept, call.started
        if key:
            self._starting[key] = accepted
        task = self.executor.spawn(execution, execute())
        task.add_done_callback(release_key)
        await accepted.wait()
        if not execution.run:
            return refusals[0] if refusals else Outcome(stopped(), None)
        if detach:
            return Submitted(execution.run)
        await execution.has_answer.wait()
        return Submitted(await self._answered(execution.run, call))

    async def _repeat(
        self, first: Run, call: Call, fingerprint: str | None, detach: bool
    ) -> Submitted:
        if first.summary.fingerprint != fingerprint:
            message = "This Idempotency-Key was used for a different request"
            raise Failure("idempotency_conflict", message)
        self._audit("repeat", first, call.caller)
        return Submitted(await self._answered(first, call, detach), True)

    async def _answered(self, run: Run, call: Call, detach: bool = False) -> Run:
        """The run once it has ended or waits; or as it is, if that cannot be awaited."""
        try:
            if run.status == "running" and not detach:
                wait_s = call.deadline - time.monotonic()
                run = await self._until(run, lambda r: r.status != "running", wait_s)
            return run if run.payload or run.status == "running" else await self._with_payload(run)
        except Failure as failure:
            raise failure.replace(delivery=Delivery.UNKNOWN) from None  # the run is stored

    async def _with_payload(self, run: Run) -> Run:
        await make_room_for(run)
        return await self._storage.get(run.id) or run

    async def _until(self, run: Run, is_awaited: Callable[[Run], bool], wait_s: float) -> Run:
        give_up, poll_s = time.monotonic() + wait_s, _FIRST_POLL_S
        with self.executor.watching(run.id) as changed:
            while True:
                changed.clear()
                run = await self._storage.get(run.id, with_payload=False) or run
                left_s = give_up - time.monotonic()
                is_here = self.executor.holds(run.id)
                if is_awaited(run) or left_s <= 0 or (self._stopping.is_set() and not is_here):
                    return run
                poll_s = _MAX_POLL_S if is_here else min(poll_s * 1.5, _MAX_POLL_S)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), min(poll_s, left_s))

    def draft(
        self,
        journal: Journal,
        call: Call,
        target: Target,
        params: dict[str, Any],
        key: str | None = None,
        fingerprint: str | None = None,
    ) -> Run:
        """With the request as it is before any layer, and a name that no new plugin can blur."""
        request, reach, now = call.request, self.reach(target), time.time()
        name = request.name
        if target.kind == "pipeline":
            name = Name("pipeline", target.id)
        elif target.kind == "method":
            name = Name("method", target.plugin, target.method.name)
        user = request.principal.user
        summary = Summary(
            target=target.id,
            caller=call.caller.name,
            trace_id=request.trace_id,
            reaches=reach.names,
            user=None if user is None else self._hash(user),
            fingerprint=fingerprint,
            erase_by=min(now + reach.retention_s, NEVER),
        )
        stored = msgspec.structs.replace(request, name=name, params=params)
        return Run(
            id=journal.run_id,
            owner=self._owner(call.caller),
            status="running",
            created_at=now,
            due_at=summary.erase_by,
            summary=summary,
            key=key,
            payload=Payload(request=stored, pipelines=reach.pipelines),
        )

    async def add(self, run: Run) -> Run:
        if run.summary.erase_by <= time.time():
            message = (
                "This call cannot become a run, as a `data_retention_policy` forbids storing it"
            )
            raise Failure("invalid_request", message)
        if added := await self.executor.add(run):
            return added
        raise _KeyIsTaken

    async def add_waiting(self, draft: Run, journal: Journal, outcome: Outcome) -> Run:
        changes = self.executor.suspension(draft, journal, outcome.result)
        run = await self.add(draft.replace(**changes))
        self.executor.has_work.set()
        return run

    async def _approve(self, run: Run, approver: Caller) -> Run | None:
        assert run.payload
        grants = [(call.path, APPROVED, call.digest) for call in run.payload.pending]
        journal = [*run.payload.journal, *grants]
        payload = msgspec.structs.replace(run.payload, journal=journal, pending=[])
        if approved := await self._storage.change(run, payload=payload, **running_again(run)):
            self._audit("approve", run, approver)
            if not self._stopping.is_set():
                self.executor.resume(run.id, run.execution)
        return approved

    async def _reject(self, run: Run, approver: Caller, reason: str | None) -> Run | None:
        message = f"An approver rejected the call{f': {reason}' if reason else ''}"
        if ended := await self.executor.end(run, Failure("forbidden", message, rejected=True)):
            self._audit("reject", run, approver)
        return ended

    async def _visible(self, caller: Caller, run_id: str) -> Run:
        """Without its payload."""
        run = RUN_ID.fullmatch(run_id) and await self._storage.get(run_id, with_payload=False)
        if not (run and self._sees(caller, run)):
            raise Failure("not_found", "There is no such run")
        return run

    def _sees(self, caller: Caller, run: Run) -> bool:
        """A `deny` hides from an approver the runs that can reach what it names."""
        if run.has_ended and run.expires_at <= time.time():
            return False
        if sees_all(caller) and not any(caller.is_denied(*name) for name in run.summary.reaches):
            return True
        return run.owner == self._owner(caller)

    async def _by_key(self, key: str) -> Run | None:
        return await self._storage.read(lambda store, db: store.by_key(db, key))

    def _audit(self, action: str, run: Run, caller: Caller) -> None:
        summary, user = run.summary, caller.principal({}).user
        self.parts.events.emit(
            RunAction(action, run.id, caller.name, summary.trace_id, summary.target, user=user)
        )

    def reach(self, target: Target) -> Reach:
        name = target.plugin, target.method.name
        if name not in self._reaches:
            self._reaches[name] = reach_of(target, self.parts.catalog.index)
        return self._reaches[name]

    def _follow_catalog(self, _: CatalogChanged) -> None:
        self._reaches = {}
        has_approvals = any(target.approval for target in self.parts.catalog.index.targets)
        self.parts.dispatch.approvals = self if has_approvals else None

    def _owner(self, caller: Caller) -> str:
        """A user that only the caller vouches for is left out: a GET names none."""
        return self._hash(caller.principal({}).identity)

    def _hash(self, *values: Any) -> str:
        return hmac.digest(self._hash_key, json_codec.encode_sorted(values), "sha256")[:16].hex()


def sees_all(caller: Caller) -> bool:
    return caller.approver or caller is LOCAL


def waiting(run: Run) -> Failure:
    """The result of a call that waits for approval. `data["run"]` has the run's id and status."""
    state = "waiting for a person's approval" if run.status == "waiting" else "still running"
    message = f"The call is {state}, as the run {run.id}"
    return Failure("waiting", message, run={"id": run.id, "status": run.status})


def is_waiting(result: Reply | Failure) -> bool:
    return isinstance(result, Failure) and result.kind == "waiting"


def _conflict(message: str) -> Failure:
    return Failure("invalid_request", message, status=409)


async def _shielded(work: Coroutine[Any, Any, Run | None]) -> Run | None:
    """A change of several steps goes on if its caller leaves."""
    return await asyncio.shield(tasks.spawn(work, expected=(Failure,)))
