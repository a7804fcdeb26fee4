"""Makes runs of calls."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

import msgspec

from cordis_harness.core.call import Call, Name, Reply
from cordis_harness.core.events import CatalogChanged
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import GATEWAY
from cordis_harness.core.room import take_room
from cordis_harness.core.target import Adapt, Outcome, Target
from cordis_harness.runs.callers_token import token_to_keep
from cordis_harness.runs.executor import Execution, Executor, stopped
from cordis_harness.runs.hashes import Hashes
from cordis_harness.runs.journal import Journal
from cordis_harness.runs.parts import Parts
from cordis_harness.runs.reach import Reach, reach_of
from cordis_harness.runs.record import NEVER, Payload, Run, Summary
from cordis_harness.runs.storage import Checkpoints
from cordis_harness.runs.transitions import suspension, with_doubt
from cordis_runtime import memory


class KeyIsTaken(Failure):
    def __init__(self) -> None:
        super().__init__("idempotency_conflict", "Another request has just taken this key")


class Starter:
    def __init__(self, parts: Parts, executor: Executor, hashes: Hashes) -> None:
        self.starting: dict[str, asyncio.Event] = {}  # by key; set once it is stored or refused
        self._parts, self._storage = parts, parts.storage
        self._executor, self._hashes = executor, hashes
        self._reaches: dict[tuple[str, str], Reach] = {}
        parts.events.subscribe(CatalogChanged, self._follow_catalog)

    def may_wait(self, call: Call, target: Target) -> bool:
        """For the dispatcher: whether an ordinary call could come to need approval."""
        if not call.request.is_root or call.caller is GATEWAY or target.kind == "feature":
            return False
        reach = self.reach(target)
        return reach.has_approval or not reach.is_whole

    async def attend(self, call: Call) -> Outcome:
        """For the dispatcher: makes such a call, which is stored only if it has to wait."""
        journal = Journal(None, self._parts.events)
        drafters: list[Callable[[], Run]] = []

        def drafted(found: Target, params: dict[str, Any]) -> dict[str, Any]:
            """The target is found anew, and a reload may have replaced it by then."""
            drafters.append(self.drafter(journal, call, found, params))
            return params

        call.step, journal.started = journal.root, call.started
        outcome = await self._parts.dispatch.call(call, drafted)
        call.step = None
        if not is_waiting(outcome.result):
            return outcome
        try:
            result = waiting(await self.add_waiting(drafters[0](), journal, outcome))
        except Failure as failure:
            result = with_doubt(failure.detached(), journal)
        return Outcome(result, outcome.target)

    async def start(
        self,
        call: Call,
        adapt: Adapt | None,
        key: str | None,
        fingerprint: str | None,
        detach: bool,
    ) -> Run | Outcome:
        """The run once it is stored, and without `detach` once it stops here; or a refusal."""
        execution = Execution(Journal(None, self._parts.events), is_attended=not detach)
        journal, accepted = execution.journal, asyncio.Event()
        drafts: list[Run] = []
        refusals: list[Outcome] = []
        request_hold = memory.current().root
        size = request_hold.size

        def drafted(target: Target, params: dict[str, Any]) -> dict[str, Any]:
            params = adapt(target, params) if adapt else params
            drafts.append(self.drafter(journal, call, target, params, key, fingerprint)())
            return params

        async def accept() -> None:
            draft = drafts[0].replace(gateway=self._storage.gateway, has_checkpoints=True)
            execution.run = await self.add(draft)
            journal.checkpoints = Checkpoints(self._storage, execution.run)
            release_key()

        def release_key(_: object = None) -> None:
            if key and not accepted.is_set():
                del self.starting[key]
            accepted.set()

        async def execute() -> None:
            try:
                memory.current().caller = call.caller.name
                request_hold.add(-size)
                take_room(size)
                outcome = await self._parts.dispatch.call(call, drafted)
                if not execution.run and is_waiting(outcome.result):
                    execution.run = await self.add_waiting(drafts[0], journal, outcome)
                    return
            except Failure as failure:
                outcome = Outcome(failure.detached(), None)
            except asyncio.CancelledError:
                outcome = Outcome(stopped(), None)
            if execution.run:
                await self._executor.conclude(execution, call, outcome.result)
            else:
                refusals.append(outcome)

        call.step, journal.accept, journal.started = journal.root, accept, call.started
        if key:
            self.starting[key] = accepted
        task = self._executor.spawn(execution, execute())
        task.add_done_callback(release_key)
        await accepted.wait()
        if not execution.run:
            return refusals[0] if refusals else Outcome(stopped(), None)
        if not detach:
            await execution.has_answer.wait()
        return execution.run

    def drafter(
        self,
        journal: Journal,
        call: Call,
        target: Target,
        params: dict[str, Any],
        key: str | None = None,
        fingerprint: str | None = None,
    ) -> Callable[[], Run]:
        """Gives the run when it is to be stored, which most calls never are.

        It has the request as it is now, before any layer, and a name that no new plugin can blur.
        """
        request, reach, now = call.request, self.reach(target), time.time()

        def draft() -> Run:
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
                user=None if user is None else self._hashes.of(user),
                fingerprint=fingerprint,
                erase_by=min(now + reach.retention_s, NEVER),
            )
            stored = msgspec.structs.replace(request, name=name, params=params)
            token = token_to_keep(call.caller, reach, self._parts.catalog)
            return Run(
                id=journal.run_id,
                owner=self._hashes.owner(call.caller),
                status="running",
                created_at=now,
                due_at=summary.erase_by,
                summary=summary,
                key=key,
                payload=Payload(request=stored, access_token=token, pipelines=reach.pipelines),
            )

        return draft

    async def add(self, run: Run) -> Run:
        if run.summary.erase_by <= time.time():
            message = (
                "This call cannot become a run, as a `data_retention_policy` forbids storing it"
            )
            raise Failure("invalid_request", message)
        if added := await self._storage.add(run, self._parts.settings):
            return added
        raise KeyIsTaken

    async def add_waiting(self, draft: Run, journal: Journal, outcome: Outcome) -> Run:
        changes = suspension(self._parts, draft, journal, outcome.result)
        run = await self.add(draft.replace(**changes))
        self._executor.has_work.set()
        return run

    def reach(self, target: Target) -> Reach:
        name = target.plugin, target.method.name
        if name not in self._reaches:
            self._reaches[name] = reach_of(target, self._parts.catalog.index)
        return self._reaches[name]

    def _follow_catalog(self, _: CatalogChanged) -> None:
        self._reaches = {}
        has_approvals = any(target.approval for target in self._parts.catalog.index.targets)
        self._parts.dispatch.approvals = self if has_approvals else None


def waiting(run: Run) -> Failure:
    """The result of a call that waits for approval. `data["run"]` has the run's id and status."""
    state = "waiting for a person's approval" if run.status == "waiting" else "still running"
    message = f"The call is {state}, as the run {run.id}"
    return Failure("waiting", message, run={"id": run.id, "status": run.status})


def is_waiting(result: Reply | Failure) -> bool:
    return isinstance(result, Failure) and result.kind == "waiting"
