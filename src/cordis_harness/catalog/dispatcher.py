"""The one function through which every way in, pipeline node and backup makes a call."""

import asyncio
import logging
from typing import Protocol

from cordis_harness.catalog.catalog import Catalog
from cordis_harness.catalog.targets import unbuilt
from cordis_harness.core.call import Call, Name
from cordis_harness.core.cohorts import Cohorts, regroup
from cordis_harness.core.events import Events, Refused
from cordis_harness.core.failure import Delivery, Failure
from cordis_harness.core.principal import GATEWAY, Caller
from cordis_harness.core.target import Adapt, Outcome, Target
from cordis_runtime import tasks

log = logging.getLogger("cordis.calls")


class Approvals(Protocol):
    def may_wait(self, call: Call, target: Target) -> bool: ...

    async def attend(self, call: Call) -> Outcome: ...


class Dispatcher:
    approvals: Approvals | None = None  # only while some setting asks for approval

    def __init__(self, catalog: Catalog, events: Events) -> None:
        self._catalog = catalog
        self._events = events
        self._is_cut_off = False
        self._cohorts = Cohorts()
        self.calls = 0  # so far

    def find(self, name: Name, caller: Caller, within: Call | None = None) -> Target:
        pinned: Target | None = within.snapshot.find(name) if within and within.snapshot else None
        return pinned or self._catalog.index.lookup(name, caller)

    async def call(self, call: Call, adapt: Adapt | None = None) -> Outcome:
        """Finds the target, waits for it if it is starting, and runs its stack.

        Each outcome is recorded once: by the stack, or else here as a refusal.
        """
        target = None
        self.calls += 1
        if call.step and (earlier := call.step.earlier_failure(call)):
            return Outcome(earlier, None)
        try:
            if self._cohorts.admit():
                call.in_cohort = True
                await regroup()
            found = self._find_now(call) or await self._wait_for(call)
            if call.caller.deny and not call.request.is_root and found.denies(call.caller):
                raise Failure("forbidden", "This caller may not make this call")
            if adapt and (params := adapt(found, call.request.params)) is not call.request.params:
                call.amend(params=params)
            if found.service is unbuilt or (call.step and not found.serves_runs):
                found.serves_runs |= call.step is not None
                self._catalog.stacks.build(found)
            target = found
            if self.approvals and not call.step and self.approvals.may_wait(call, target):
                return await self.approvals.attend(call)
            return Outcome(await target.service(call), target)
        except Failure as raised:
            failure = raised.detached()
        except asyncio.CancelledError as error:
            tasks.drop_frames(error)
            task = asyncio.current_task() if self._is_cut_off else None
            if not (task and call.request.is_root) or call.caller is GATEWAY:
                raise
            task.uncancel()
            failure = _interrupted(call, "unavailable", "The gateway has stopped")
        except Exception:
            ids = {"trace_id": call.request.trace_id}
            log.exception("a call failed unexpectedly", extra={"fields": ids})
            failure = _interrupted(call, "internal_error", "Internal error")
        return Outcome(failure, target) if target else self.refuse(call, failure)

    def refuse(self, call: Call, failure: Failure) -> Outcome:
        """Ends a call that cannot reach its target."""
        if call.request.is_root:
            self._events.emit(Refused(call.caller, failure, call.request.trace_id))
        return Outcome(failure, None)

    def cut_off(self) -> None:
        """From now on a cancelled call is answered: it is the gateway that has stopped waiting."""
        self._is_cut_off = True

    def _find_now(self, call: Call) -> Target | None:
        """None while a plugin that is starting may still change the answer."""
        request, catalog = call.request, self._catalog
        if call.snapshot:
            pinned: Target | None = call.snapshot.find(request.name)
            if pinned:
                return pinned
        # Whoever may call a target may call its nodes and backups through it, unless denied.
        caller = call.caller if request.is_root else GATEWAY
        try:
            target = catalog.index.lookup(request.name, caller)
        except Failure as failure:
            if failure.kind == "not_found" and catalog.may_appear(request.name):
                return None
            raise
        return target if target.is_checked or not catalog.joining else None

    async def _wait_for(self, call: Call) -> Target:
        try:
            async with call.until_deadline(self._catalog.clock()):
                while True:
                    await self._catalog.changed()
                    if target := self._find_now(call):
                        return target
        except TimeoutError:
            raise Failure("timeout", "The deadline passed while plugins were starting") from None


def _interrupted(call: Call, kind: str, message: str) -> Failure:
    return Failure(
        kind, message, delivery=Delivery.UNKNOWN if call.may_have_run else Delivery.NOT_RUN
    )
