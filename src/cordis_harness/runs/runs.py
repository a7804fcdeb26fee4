"""What the ways in ask of runs."""

import asyncio
import contextlib
import re
import time
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, NamedTuple

from cordis_harness.core.call import Call
from cordis_harness.core.events import RunAction
from cordis_harness.core.failure import Delivery, Failure
from cordis_harness.core.principal import Caller, Principal
from cordis_harness.core.target import Adapt, Outcome
from cordis_harness.runs import upkeep
from cordis_harness.runs.approval import approved, was_approved
from cordis_harness.runs.executor import Executor, make_room_for
from cordis_harness.runs.hashes import Hashes
from cordis_harness.runs.parts import Parts
from cordis_harness.runs.record import Run
from cordis_harness.runs.starter import KeyIsTaken, Starter
from cordis_harness.runs.transitions import running_again
from cordis_runtime import tasks

RUN_ID = re.compile(r"[0-9a-f]{32}")
_FIRST_POLL_S, _MAX_POLL_S = 0.02, 0.5
_HERE_POLL_S = 10  # the executor announces its own runs


class Key(NamedTuple):
    """An idempotency key."""

    text: str
    batch: str | None = None  # a digest of the whole request, if that makes several calls


class Submitted(NamedTuple):
    run: Run
    is_repeat: bool = False  # an earlier request with the same key started it


class Runs:
    """Methods that take a `Caller` raise Failure: `not_found` for a run that it may not see."""

    def __init__(self, parts: Parts, hash_key: bytes, stopping: asyncio.Event) -> None:
        self.parts = parts
        self._storage, self._hashes, self._stopping = parts.storage, Hashes(hash_key), stopping
        self.executor = Executor(parts)
        self.starter = Starter(parts, self.executor, self._hashes)

    def running(self, grace_s: Callable[[], float]) -> contextlib.AbstractAsyncContextManager[None]:
        return upkeep.running(self.parts, self.executor, self._stopping, grace_s)

    async def submit(
        self, call: Call, adapt: Adapt | None = None, *, key: Key | None = None, detach: bool = True
    ) -> Submitted | Outcome:
        """Makes the call as a stored run, in place of `Dispatcher.call`.

        An Outcome is a refusal, for which nothing was stored. With `detach` this returns once the
        run is stored; without, once it has ended or waits. The run goes on if this is cancelled.
        """
        request = call.request
        hashed, fingerprint = self._hashed(call, key) if key else (None, None)
        try:
            while True:
                while hashed and (starting := self.starter.starting.get(hashed)):
                    await starting.wait()
                if hashed and (first := await self._by_key(hashed)):
                    return await self._repeat(first, call, fingerprint, detach)
                if hashed not in self.starter.starting:
                    started = await self.starter.start(call, adapt, hashed, fingerprint, detach)
                    if isinstance(started, Run):
                        return Submitted(await self._answered(started, call, detach))
                    if type(started.result) is not KeyIsTaken:
                        return started
                    call.request = request
        except Failure as failure:
            return self.parts.dispatch.refuse(call, failure.detached())

    async def check_keys(self, call: Call, keys: Iterable[Key]) -> None:
        """Raises Failure if any was used for another request, before any call of a batch runs."""
        expected = dict(self._hashed(call, key) for key in keys)
        for run in await self._storage.read(lambda s, db: [s.by_key(db, key) for key in expected]):
            if run and run.key:
                _require_same(run, expected[run.key])

    async def get(
        self, caller: Caller, run_id: str, wait_s: float = 0, principal: Principal | None = None
    ) -> Run:
        """With its payload, unless it is running. `wait_s`: until it ends, or begins to wait."""
        run = await self.peek(caller, run_id, principal)
        if wait_s and not run.has_ended:
            seen = run.status, run.execution
            run = await self._until(
                run, lambda r: r.status != "running" and (r.status, r.execution) != seen, wait_s
            )
        return run if run.status == "running" else await self._with_payload(run)

    async def peek(self, caller: Caller, run_id: str, principal: Principal | None = None) -> Run:
        """Without its payload, so it costs the same however large that is."""
        run = RUN_ID.fullmatch(run_id) and await self._storage.get(run_id, with_payload=False)
        if not (run and self._sees(caller, run) and self._is_for(caller, principal, run)):
            raise Failure("not_found", "There is no such run")
        return run

    async def list(
        self, caller: Caller, status: str | None = None, before: str | None = None, limit: int = 50
    ) -> list[Run]:
        """Newest first, and without payloads. `before` is a run's id."""
        if not self._storage.database.may_have_data:
            return []
        owner = None if sees_all(caller) else self._hashes.owner(caller)
        found: list[Run] = []
        while len(found) < limit:
            page = await self._storage.newest(owner, status, before, limit)
            found += [run for run in page if self._sees(caller, run)]
            if len(page) < limit:
                break
            before = page[-1].id
        return found[:limit]

    async def cancel(self, caller: Caller, run_id: str, principal: Principal | None = None) -> Run:
        """One that has ended stays as it is."""
        while not (
            run := await self._with_payload(await self.peek(caller, run_id, principal))
        ).has_ended:
            if not (caller.operates or run.owner == self._hashes.owner(caller)):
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
        """Approves or rejects all that the run waits for, if that is still `approval_id`.

        An approval without one is for the run's first wait, so its repeat cannot pass a later one.
        """
        run = await self.peek(caller, run_id)
        if not caller.approver:
            raise Failure("forbidden", "This needs an admin or approver key")
        user = caller.principal({}).user
        if run.owner == self._hashes.owner(caller) or (
            user and run.summary.user == self._hashes.of(user)
        ):
            advice = "use another key that has `approver: true`; or cancel the run"
            raise Failure("forbidden", "No one may decide on their own call", suggestion=advice)
        run = await self._with_payload(run)
        if run.status != "waiting" or not run.payload or time.time() >= run.expires_at:
            raise _conflict("The run is not waiting for approval")
        if approval_id not in (None, run.approval_id):
            raise _conflict("The run now waits for other calls than those that were shown")
        if approves and approval_id is None and was_approved(run.payload):
            raise _conflict(
                "The run has been approved before, and now waits for other calls",
                suggestion="read the run, and send its `approval.id` as `approval_id`",
            )
        # First, so that no crash can leave a decision without a record of who made it.
        self._audit("approve" if approves else "reject", run, caller, is_intent=True)
        if blockage := self.parts.audit_blockage():
            raise Failure("unavailable", blockage, retry_after_s=1)
        work = self._approve(run, caller) if approves else self._reject(run, caller, reason)
        if decided := await _shielded(work):
            return decided
        raise _conflict("Someone else has just decided on this run")

    def _hashed(self, call: Call, key: Key) -> tuple[str, str]:
        """The key, and the fingerprint of its request."""
        request = call.request
        asked = (key.batch,) if key.batch else (request.name, request.params)
        hashed = self._hashes.of(request.principal.identity, key.text)
        return hashed, self._hashes.of(*asked, request.context)

    async def _repeat(
        self, first: Run, call: Call, fingerprint: str | None, detach: bool
    ) -> Submitted:
        _require_same(first, fingerprint)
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
                poll_s = min(poll_s * 1.5, _MAX_POLL_S)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(
                        changed.wait(), min(_HERE_POLL_S if is_here else poll_s, left_s)
                    )

    async def _approve(self, run: Run, approver: Caller) -> Run | None:
        assert run.payload
        payload = approved(run.payload)
        if changed := await self._storage.change(run, payload=payload, **running_again(run)):
            self._audit("approve", run, approver)
            if not self._stopping.is_set():
                self.executor.resume(run.id, run.execution)
        return changed

    async def _reject(self, run: Run, approver: Caller, reason: str | None) -> Run | None:
        message = f"An approver rejected the call{f': {reason}' if reason else ''}"
        if ended := await self.executor.end(run, Failure("forbidden", message, rejected=True)):
            self._audit("reject", run, approver)
        return ended

    def _sees(self, caller: Caller, run: Run) -> bool:
        """A `deny` hides from an approver the runs that can reach what it names."""
        if run.has_ended and run.expires_at <= time.time():
            return False
        if sees_all(caller) and not any(caller.is_denied(*name) for name in run.summary.reaches):
            return True
        return run.owner == self._hashes.owner(caller)

    def _is_for(self, caller: Caller, principal: Principal | None, run: Run) -> bool:
        """A request in which a caller speaks for a user reaches only that user's runs."""
        if principal is None or principal.identity == caller.identity:
            return True
        own = self._hashes.owner(caller), self._hashes.of(principal.user)
        return (run.owner, run.summary.user) == own

    async def _by_key(self, key: str) -> Run | None:
        return await self._storage.read(lambda store, db: store.by_key(db, key))

    def _audit(self, action: str, run: Run, caller: Caller, *, is_intent: bool = False) -> None:
        summary, user = run.summary, caller.principal({}).user
        self.parts.events.emit(
            RunAction(
                action, run.id, caller.name, summary.trace_id, summary.target,
                user=user, is_intent=is_intent,
            )
        )  # fmt: skip


def sees_all(caller: Caller) -> bool:
    return caller.approver or caller.operates


def _require_same(first: Run, fingerprint: str | None) -> None:
    if first.summary.fingerprint != fingerprint:
        message = "This Idempotency-Key was used for a different request"
        raise Failure("idempotency_conflict", message)


def _conflict(message: str, **data: Any) -> Failure:
    return Failure("invalid_request", message, status=409, **data)


async def _shielded(work: Coroutine[Any, Any, Run | None]) -> Run | None:
    """A change of several steps goes on if its caller leaves."""
    return await asyncio.shield(tasks.spawn(work, expected=(Failure,)))
