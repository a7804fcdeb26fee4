"""Turns what happens in the gateway into records."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any

from cordis_harness.audit.records import Record, event
from cordis_harness.audit.writer import Writer
from cordis_harness.config.governance import AuditSettings
from cordis_harness.core.call import Call, CallRequest, Reply, Service
from cordis_harness.core.events import (
    AdminAction,
    ContractViolated,
    Events,
    NodeNotCalled,
    Refused,
    RunAction,
    ToolChanged,
)
from cordis_harness.core.failure import Blame, Delivery, Failure
from cordis_harness.core.target import Target
from cordis_harness.policies.compliance import audit_fields
from cordis_protocol import json_codec

_MAX_REFUSALS = 60  # of one caller and kind, recorded one by one between two checkpoints

_from_timestamp = datetime.fromtimestamp


class AuditRecorder:
    def __init__(
        self, writer: Writer, settings: AuditSettings, hash_user: Callable[[Any], str]
    ) -> None:
        self.settings = settings
        self._writer = writer
        self._hash_user = hash_user
        self._counted: defaultdict[str | None, Counter[str]] = defaultdict(Counter)  # by caller
        self._counting_since = datetime.now(UTC)
        self._recorded: Counter[tuple[str | None, str]] = Counter()

    def subscribe(self, events: Events) -> None:
        events.subscribe(Refused, self._refused)
        events.subscribe(ContractViolated, self._violated)
        events.subscribe(NodeNotCalled, self._not_called)
        events.subscribe(ToolChanged, self._tool_changed)
        events.subscribe(AdminAction, self._administered)
        events.subscribe(RunAction, self._run_action)

    def blockage(self) -> str | None:
        """Why calls are refused, if they are."""
        if self._writer.problem and self.settings.on_failure == "refuse":
            return f"The audit log cannot be written: {self._writer.problem}"
        return None

    def layer(self, target: Target, inner: Service) -> Service:
        writer, describe = self._writer, self._describer(target)

        async def recorded(call: Call) -> Reply:
            if writer.problem and (reason := self.blockage()):
                self._counted[call.caller.name]["audit_unavailable"] += 1
                raise Failure("unavailable", reason, retry_after_s=1)
            try:
                reply = await inner(call)
            except BaseException as error:
                self._failed(call, _with_error(describe(call, "ERROR", 0), call, error), error)
                raise
            size = reply.size or len(json_codec.encode(reply.value))
            record = describe(call, "SUCCESS", size)
            if reply.fallback:
                record.status, record.error = "FALLBACK", reply.fallback.get("cause")
            if call.in_cohort:
                await writer.append_in_group(record)
            else:
                writer.append(record)
            if writer.problem:
                self._withhold_answer()
            return reply

        return recorded

    def intent_layer(self, target: Target, inner: Service) -> Service:
        """Records a write before it is sent, with `audit.intent`."""
        if target.idempotent:
            return inner
        describe = self._describer(target)

        def announced(call: Call) -> Awaitable[Reply]:
            if self.settings.intent:
                if not self.blockage():
                    self._writer.append(describe(call, "STARTED", 0))
                if reason := self.blockage():
                    raise Failure("unavailable", reason, retry_after_s=1)
            return inner(call)

        return announced

    def write_counts(self) -> None:
        for caller, counts in self._counted.items():
            fields = {"start_time": self._counting_since, "detail": dict(counts)}
            self._writer.append(event("refusals", "REFUSED", caller, **fields))
        self._counted.clear()
        self._counting_since = datetime.now(UTC)
        self._recorded.clear()

    def _describer(self, target: Target) -> Callable[[Call, str, int], Record]:
        plugin = target.plugin
        method = target.method.name if target.kind in ("method", "feature") else None
        usual_action = "pipeline" if target.kind == "pipeline" else "call"
        repeats_duration = "execution_duration_ms" in audit_fields(target.method)

        def describe(call: Call, status: str, output_size: int) -> Record:
            now, elapsed = time.time(), time.monotonic() - call.started
            request, user_id = call.request, call.request.principal.user
            record = Record(
                0,
                usual_action,
                status,
                request.trace_id,
                call.caller.name,
                None if user_id is None else self._hash_user(user_id),
                None,
                plugin,
                method,
                _from_timestamp(now - elapsed, UTC),
                _from_timestamp(now, UTC),
                int(elapsed * 1e6) / 1000,
                call.input_size or len(json_codec.encode(request.params)),
                output_size,
                call.attempts,
            )
            if node := request.node:
                record.action_type = "node"
                record.node_id, record.pipeline_id = node.id, node.pipeline_id
            if status == "STARTED":
                record.action_type = "intent"
            if repeats_duration:
                record.execution_duration_ms = record.duration_ms
            return record

        return describe

    def _failed(self, call: Call, record: Record, error: BaseException) -> None:
        has_answer = isinstance(error, Failure) and bool(call.attempts or error.nodes)
        if record.status == "REFUSED" and not (has_answer or call.request.node):
            self._append_refusal(record)
        elif not self._writer.append(record) and has_answer:
            self._withhold_answer()

    def _withhold_answer(self) -> None:
        if reason := self.blockage():
            message = f"{reason}. The call was sent, and its answer is withheld"
            raise Failure("unavailable", message, delivery=Delivery.UNKNOWN)

    def _refused(self, refusal: Refused) -> None:
        failure, caller = refusal.failure, refusal.caller
        if caller is None:
            self._counted[None][failure.kind] += 1
            return
        record = event(
            "refusal", "REFUSED", caller.name, trace_id=refusal.trace_id, error=failure.kind
        )
        self._append_refusal(record)

    def _append_refusal(self, record: Record) -> None:
        """Each kind has its own limit, so that a flood of one does not hide another."""
        caller, kind = record.caller, record.error or ""
        if self._writer.problem or self._recorded[caller, kind] >= _MAX_REFUSALS:
            self._counted[caller][kind] += 1
        else:
            self._recorded[caller, kind] += 1
            self._writer.append(record)

    def _violated(self, violated: ContractViolated) -> None:
        """The reason is left out: it may quote the answer."""
        request = violated.call.request
        record = event(
            "violation",
            "CONTRACT_VIOLATION",
            request.principal.caller,
            trace_id=request.trace_id,
            user_id_hash=self._user_of(request),
            node_id=request.node and request.node.id,
            capability_id=violated.plugin,
            method=violated.method,
        )
        self._writer.append(record)

    def _not_called(self, ended: NodeNotCalled) -> None:
        request, now = ended.run.request, datetime.now(UTC)
        record = Record(
            0, "node", ended.status.upper(), request.trace_id, ended.run.caller.name,
            self._user_of(request),
            ended.node.id, ended.plugin, ended.method, now, now, 0, 0, 0,
            pipeline_id=ended.node.pipeline_id, error=ended.error,
        )  # fmt: skip
        self._writer.append(record)

    def _user_of(self, request: CallRequest) -> str | None:
        user_id = request.principal.user
        return None if user_id is None else self._hash_user(user_id)

    def _tool_changed(self, tool: ToolChanged) -> None:
        detail = {"change": tool.change, "fields": tool.fields, "withheld": tool.is_withheld}
        self._writer.append(
            event("tool_change", capability_id=tool.plugin, method=tool.method, detail=detail)
        )

    def _run_action(self, action: RunAction) -> None:
        plugin, _, method = action.target.partition("/")
        is_lost_write = action.action == "interrupt"
        record = event(
            action.action,
            "ERROR" if is_lost_write else "SUCCESS",
            action.caller,
            trace_id=action.trace_id,
            user_id_hash=None if action.user is None else self._hash_user(action.user),
            node_id=action.node,
            capability_id=plugin,
            method=method or None,
            maybe_executed=is_lost_write,
            detail={"run": action.run_id},
        )
        if action.is_intent:
            record.action_type, record.status = "intent", "STARTED"
            record.detail = {"run": action.run_id, "action": action.action}
        self._writer.append(record)

    def _administered(self, action: AdminAction) -> None:
        status = "SUCCESS" if action.succeeded else "ERROR"
        self._writer.append(
            event(
                action.action,
                status,
                action.caller.name,
                capability_id=action.subject,
                detail=action.detail,
            )
        )


def _with_error(record: Record, call: Call, error: BaseException) -> Record:
    if isinstance(error, Failure):
        record.error, record.maybe_executed = error.kind, error.maybe_executed
        if error.kind == "waiting":
            record.status, record.error = "WAITING", None
        elif error.delivery is Delivery.DECLINED:
            record.status = "DECLINED"
        elif not error.sent and (error.blame is Blame.REQUEST or error.kind == "rate_limited"):
            record.status = "REFUSED"
    else:
        record.maybe_executed = call.may_have_run
        if isinstance(error, asyncio.CancelledError):
            record.status = "CANCELLED"
        else:
            record.error = "internal_error"
    return record
