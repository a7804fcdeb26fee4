"""One run of a pipeline: which node starts when, and what becomes of an error."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from cordis_harness.core.call import Call, Reply, Service
from cordis_harness.core.events import Events, NodeNotCalled
from cordis_harness.core.failure import Delivery, Failure
from cordis_harness.core.step import TOOK
from cordis_harness.expressions.expression import LeftOutError, fill
from cordis_harness.expressions.paths import Scope
from cordis_harness.pipelines import attachments
from cordis_harness.pipelines.binding import Bound
from cordis_harness.pipelines.model import Node
from cordis_harness.pipelines.nodes import NodeRunner
from cordis_harness.pipelines.scope import scope_maker
from cordis_harness.policies.fallback import FallbackContext
from cordis_runtime import tasks


@dataclass(frozen=True)
class RunContext:
    """What every run uses of the gateway."""

    fallbacks: FallbackContext
    events: Events
    hash_user: Callable[[Any], str]


class Report(dict[str, Any]):
    """How each node ended, by its id."""

    size = 0  # of the outputs, in bytes on the wire


class _Error(NamedTuple):
    """An error on its way to the end of the graph. The least is the first."""

    number: int
    node: str  # where it arose
    failure: Failure


def checker_of(bound: Bound, shared: RunContext) -> Callable[[Call], Scope]:
    """Makes a run's scope, or raises the Failure that refuses it before any node."""
    if bound.faults:
        return _refusing(str(bound.faults[0]))
    pipeline, scope_of = bound.pipeline, scope_maker(bound, shared.hash_user)

    def check(call: Call) -> Scope:
        if pipeline.id in call.request.intent_trace[1:]:
            raise Failure("unavailable", "The pipeline was reached again from within itself")
        scope = scope_of(call.request)
        bound.preflight.check(call.request, scope)
        return scope

    return check


def service_of(bound: Bound, check: Callable[[Call], Scope], shared: RunContext) -> Service:
    async def serve(call: Call) -> Reply:
        scope = check(call)
        call.attempts = 1
        return await _Run(bound, call, scope, shared).result()

    return serve


def _refusing(fault: str) -> Callable[[Call], Scope]:
    def refuse(call: Call) -> Scope:
        # A fault names files and other plugins.
        shown = f": {fault}" if call.caller.unrestricted else "; see the gateway's log"
        raise Failure("unavailable", f"The pipeline does not fit its plugins{shown}")

    return refuse


class _Run:
    def __init__(self, bound: Bound, call: Call, scope: Scope, shared: RunContext) -> None:
        self._bound = bound
        self._call = call
        self._clock = shared.fallbacks.clock
        self._events = shared.events
        self._runner = NodeRunner(bound, call, scope, shared.fallbacks)
        self._tasks = asyncio.TaskGroup()  # so a caller who leaves cancels every node
        self._arrived: dict[Node, int] = {}  # how many of those that it waits for have ended
        self._errors: dict[str, _Error] = {}  # by the node that passes each on
        self._report = Report(dict.fromkeys(bound.pipeline.nodes))
        self._fallback: dict[str, Any] | None = None
        self._violation: str | None = None
        self._drift: str | None = None
        self._with_content: dict[str, Reply] = {}  # by node
        self._waiting: Failure | None = None

    async def result(self) -> Reply:
        pipeline = self._bound.pipeline
        async with self._tasks:
            for node in pipeline.starts:
                self._tasks.create_task(self._follow(node))
        if self._waiting:
            ended = {node: entry for node, entry in self._report.items() if entry}
            raise self._waiting.replace(nodes=ended)
        if reached := [self._errors[node.id] for node in pipeline.ends if node.id in self._errors]:
            first = min(reached)
            raise self._failure(first.failure, first.node)
        self._runner.scope.now = None
        try:
            value = fill(
                pipeline.output, self._runner.scope, lambda e, _: e in self._bound.declared, []
            )
        except LeftOutError:
            value = None
        except Failure as failure:
            raise self._failure(failure, None) from None
        reply = Reply(
            value,
            fallback=self._fallback,
            violation=self._violation,
            nodes=self._report,
            drift=self._drift,
        )
        if self._with_content:
            return attachments.of_run(reply, pipeline.output, self._with_content)
        return reply

    async def _follow(self, node: Node | None) -> None:
        """Goes on with a node that this one frees, so a chain costs one task in all."""
        while node:
            try:
                await self._visit(node)
            except asyncio.CancelledError as error:
                tasks.drop_frames(error)
                raise
            except Failure as waiting:  # other branches go on, as far as they can without it
                self._waiting = waiting.detached()
                return
            ended, node = node, None
            for later in ended.then:
                arrived = self._arrived[later] = self._arrived.get(later, 0) + 1
                if arrived < len(later.waits_for):
                    continue
                if node:
                    self._tasks.create_task(self._follow(later))
                else:
                    node = later

    async def _visit(self, node: Node) -> None:
        runner, started = self._runner, self._clock()
        failed = [n.id for n in node.waits_for if n.id in self._errors] if self._errors else ()
        inherited = min(self._errors[name] for name in failed) if failed else None
        reply, error, was_called = None, inherited, False
        try:
            # After an error, only a node whose condition asks about it may still run.
            if all(map(node.asks_status_of, failed)) and runner.is_wanted(node):
                self._report_progress(node, {"status": "running"})
                error, was_called = None, True
                reply = await runner.run(node)
        except Failure as failure:
            error = self._error_at(node, failure)
        if error:
            try:
                reply = await runner.fallback(node, error.failure, was_called=was_called)
            except Failure as failure:
                error = self._error_at(node, failure)
        is_covered = reply and error
        if not is_covered and (passed_on := inherited or error):
            self._errors[node.id] = passed_on
        self._record(node, reply, error, started)

    def _error_at(self, node: Node, failure: Failure) -> _Error:
        """Raises the failure again if it says that the node is waiting, and so has not ended."""
        if failure.kind == "waiting":
            raise failure
        return _Error(len(self._runner.scope.statuses), node.id, failure.detached())

    def _record(
        self, node: Node, reply: Reply | None, error: _Error | None, started: float
    ) -> None:
        scope = self._runner.scope
        entry: dict[str, Any]
        if reply:
            entry = {"status": reply.status, "output": reply.value}
            scope.outputs[node.id] = reply.value
            self._report.size += reply.size
            if reply.content is not None:
                self._with_content[node.id] = reply
            if reply.fallback:
                entry["fallback"] = reply.fallback
                self._note_fallback(node, reply.fallback, error.node if error else node.id)
            if reply.http:
                entry["http"] = scope.http[node.id] = reply.http
            if reply.violation:
                entry["contract_violation"] = reply.violation
                self._violation = self._violation or f"Node {node.id!r}: {reply.violation}"
            elif reply.drift:
                entry["contract_violation"] = reply.drift
                self._drift = self._drift or f"Node {node.id!r}: {reply.drift}"
        elif error:
            entry = {"status": "error", "error": error.failure.as_error()}
            if error.node != node.id:
                message = f"Not run, as the node {error.node!r} failed"
                data = {"kind": error.failure.kind, "node": error.node}
                entry["error"] |= {"message": message, "data": data}
        else:
            entry = {"status": "skipped", "reason": self._runner.skip_reasons[node]}
        step = self._call.step and self._call.step.child(node.id)
        entry["duration_ms"] = step and step.recall(TOOK)
        if entry["duration_ms"] is None:  # else it ended before the run was resumed
            if node not in self._runner.called:
                self._tell_not_called(node, entry["status"], error)
            entry["duration_ms"] = int((self._clock() - started) * 1e6) / 1000
            if step:
                step.note(TOOK, entry["duration_ms"])
        scope.statuses[node.id] = entry["status"]
        self._report[node.id] = entry
        self._report_progress(node, entry)

    def _tell_not_called(self, node: Node, status: str, error: _Error | None) -> None:
        plugin, method = node.capability.split()
        if target := self._bound.targets.get(node.id):
            plugin, method = target.plugin, target.method.name if target.kind == "method" else None
        kind = error.failure.kind if error else None
        self._events.emit(
            NodeNotCalled(self._call, node.call_settings, plugin, method, status, kind)
        )

    def _note_fallback(self, node: Node, fallback: dict[str, Any], origin: str) -> None:
        """The run tells of its first fallback, and of any doubt that a later one covers."""
        error = fallback.get("error")
        if self._fallback is None:
            self._fallback = {k: v for k, v in fallback.items() if k != "error"} | {"node": node.id}
            if error:
                self._fallback["message"] = f"Node {origin!r}: {error['message']}"
        covered = error["data"] if error else fallback
        for key in ("user_message", "maybe_executed"):
            if key in covered:
                self._fallback.setdefault(key, covered[key])

    def _report_progress(self, node: Node, entry: dict[str, Any]) -> None:
        if progress := self._call.progress:
            event = {"node": node.id, **entry, "message": f"{node.id}: {entry['status']}"}
            event.pop("output", None)
            progress(
                event | {"ended": len(self._runner.scope.statuses), "total": len(self._report)}
            )

    def _failure(self, first: Failure, node: str | None) -> Failure:
        """Once any node has written, nothing may take the run for one that is safe to repeat."""
        message = f"Node {node!r}: {first.message}" if node else first.message
        failure = first.replace({"node": node} if node else {}, message=message, nodes=self._report)
        if self._runner.wrote:
            return failure.replace(delivery=Delivery.UNKNOWN, retry_after_s=None)
        return failure
