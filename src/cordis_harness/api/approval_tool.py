"""The built-in tool through which a model learns the outcome of a call that waits for approval."""

from collections.abc import Callable
from typing import TypeVar

from cordis_harness.catalog.index import Index
from cordis_harness.core.call import Call, Name
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import GATEWAY, Caller
from cordis_harness.core.target import Outcome, Target
from cordis_harness.runs.record import Run
from cordis_harness.runs.runs import Runs
from cordis_harness.toolset.search import mode
from cordis_harness.toolset.selection import Selection
from cordis_harness.toolset.tool import Tool
from cordis_harness.toolset.wording import APPROVAL_TOOL as NAME

__all__ = ["NAME", "ApprovalTool", "outcome_of"]

T = TypeVar("T")

_WAIT_S = 20  # below what clients allow a call, and long enough that a model does not spin

_TOOL = mode.built_in(
    NAME,
    "Wait for approval",
    "Gives the outcome of an earlier call that was waiting for a person's approval. It waits up to"
    f" {_WAIT_S} seconds for that. It approves nothing and runs nothing.",
    reads=True,
    run_id={"type": "string", "description": "As the waiting call gave it", "maxLength": 64},
)


class ApprovalTool:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._known: tuple[Index | None, dict[str, Target]] = None, {}

    def listing(self, caller: Caller, selection: Selection, entry: Callable[[Tool], T]) -> list[T]:
        return [entry(_TOOL)] if self.is_listed(caller, selection) else []

    def is_listed(self, caller: Caller, selection: Selection) -> bool:
        """Only beside a tool whose calls may wait."""
        tools = self._tools_that_may_wait()
        return self.takes(caller) and any(selection.shows(caller, *t) for t in tools.items())

    def _tools_that_may_wait(self) -> dict[str, Target]:
        """By name, whoever may use them."""
        if not self._runs.parts.dispatch.approvals:
            return {}
        index = self._runs.parts.catalog.index
        if self._known[0] is not index:
            self._known = index, {n: t for n, t in index.tools.items() if self._may_wait(t)}
        return self._known[1]

    def takes(self, caller: Caller) -> bool:
        """Whether its name is free: a real tool keeps its own."""
        target = self._runs.parts.catalog.index.tool(NAME)
        return target is None or not target.allows(caller)

    async def answer(self, call: Call) -> Outcome:
        try:
            run_id = mode.checked(_TOOL, call.request.params)["run_id"]
            wait_s = min(_WAIT_S, call.deadline - call.started)
            run = await self._runs.get(call.caller, run_id, wait_s, call.request.principal)
        except Failure as failure:
            return Outcome(failure.detached(), None)
        if run.has_ended:
            return outcome_of(run, self._runs)
        state = "is still waiting for approval" if run.status == "waiting" else "is running"
        data = {"id": run.id, "status": run.status}
        return Outcome(Failure("waiting", f"The call {state}", run=data), None)

    def _may_wait(self, target: Target) -> bool:
        return bool(
            target.approval or (target.calls and self._runs.starter.reach(target).has_approval)
        )


def outcome_of(run: Run, runs: Runs) -> Outcome:
    """Of a run that has ended, with its target unless that has left the catalog."""
    result = run.result
    assert result is not None
    plugin, _, method = run.summary.target.partition("/")
    try:
        name = Name("method", plugin, method) if method else Name("pipeline", plugin)
        return Outcome(result, runs.parts.dispatch.find(name, GATEWAY))
    except Failure:
        return Outcome(result, None)
