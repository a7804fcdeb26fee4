"""The layer that sees every call end, and tells the metrics, the log, the spans and the history."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec

from cordis_harness.catalog.catalog import Catalog
from cordis_harness.config.telemetry import LogSettings, TracingSettings
from cordis_harness.core.call import Call, Reply, Service
from cordis_harness.core.events import (
    BreakerChanged,
    CatalogChanged,
    ContractViolated,
    Events,
    Refused,
)
from cordis_harness.core.failure import Blame, Failure
from cordis_harness.core.target import Target
from cordis_harness.telemetry.callers import Callers
from cordis_harness.telemetry.payloads import loggable_payloads
from cordis_harness.telemetry.span_names import span_name
from cordis_harness.telemetry.tally import Tally, Timeline
from cordis_harness.telemetry.traces import Traces
from cordis_protocol import trace
from cordis_protocol.names import shorten
from cordis_runtime import spans
from cordis_runtime.call_record import CallRecord
from cordis_runtime.logs import LogWriter

if TYPE_CHECKING:
    from cordis_runtime.otlp import SpanSender

log = logging.getLogger("cordis.calls")

# The other kinds may carry a plugin's or a caller's own words.
_LOGGABLE_KINDS = frozenset(
    [
        "invalid_params",
        "missing_context",
        "rate_limited",
        "contract_violation",
        "unavailable",
        "circuit_open",
        "overloaded",
        "timeout",
    ]
)


class Recorder:
    def __init__(self, writer: LogWriter) -> None:
        # Each tally is made at its first call, and keyed only by names from the catalog.
        self.methods: dict[tuple[str, str], Tally] = {}
        self.pipelines: dict[tuple[str], Tally] = {}
        self.nodes: dict[tuple[str, str], Tally] = {}
        self.callers = Callers()
        self.refusals = Timeline()
        self.refused: Counter[str] = Counter()  # by kind
        self.traces = Traces()
        self.writer = writer
        self.logs_payloads = False
        self.spans: SpanSender | None = None
        self._tracing: TracingSettings | None = None
        self._sample_ratio = 1.0

    def subscribe(self, events: Events, catalog: Catalog) -> None:
        events.subscribe(Refused, self.on_refused)
        events.subscribe(ContractViolated, self.on_violation)
        events.subscribe(BreakerChanged, self.on_breaker)

        events.subscribe(CatalogChanged, lambda _: self.forget_the_gone(catalog))

    def configure(
        self, logs: LogSettings, tracing: TracingSettings, environ: Mapping[str, str]
    ) -> None:
        self.logs_payloads = logs.payloads
        if tracing != self._tracing:
            if self.spans:
                asyncio.get_running_loop().run_in_executor(None, self.spans.close)
            self._tracing, self._sample_ratio = tracing, tracing.sample_ratio
            self.spans = spans.new_sender(
                tracing.service_name, environ, tracing.url, tracing.headers
            )

    async def aclose(self) -> None:
        if self.spans:  # sends the last of them
            await asyncio.to_thread(self.spans.close)

    def layer(self, target: Target, inner: Service) -> Service:
        async def recorded(call: Call) -> Reply:
            if self.spans or call.request.sampled:
                self._start_span(call)
            try:
                reply = await inner(call)
            except BaseException as error:
                self._ended(target, call, None, error)
                raise
            self._ended(target, call, reply, None)
            return reply

        return recorded

    def on_refused(self, event: Refused) -> None:
        kind = event.failure.kind
        self.refused[kind] += 1
        self.refusals.add(now := time.monotonic(), 0, 0, ("error", kind))
        self.callers.add_refusal(event, now)
        self.traces.add_refusal(event)
        if log.isEnabledFor(logging.INFO):
            self.writer.write(
                {
                    "level": "INFO",
                    "time": datetime.now(UTC),
                    "message": "refused",
                    "trace_id": event.trace_id,
                    "kind": kind,
                    "caller": event.caller and event.caller.name,
                }
            )

    def on_violation(self, event: ContractViolated) -> None:
        self._method_tally(event.plugin, event.method).note_violation(
            time.monotonic(), shorten(event.reason), event.call.request.trace_id
        )
        ids = {
            "plugin": event.plugin,
            "method": event.method,
            "trace_id": event.call.request.trace_id,
        }
        log.warning("%s", event.reason, extra={"fields": ids})

    def on_breaker(self, event: BreakerChanged) -> None:
        opened = event.state == "open"
        self._method_tally(event.plugin, event.method).details["openings",] += opened
        fields = {"plugin": event.plugin, "method": event.method}
        level = logging.WARNING if opened else logging.INFO
        log.log(level, "a circuit is %s", event.state, extra={"fields": fields})

    def forget_the_gone(self, catalog: Catalog) -> None:
        """A plugin that has no contract for the moment keeps its counts."""
        index = catalog.index
        served = {name: own for name, own in index.groups.items() if own.by_method or own.features}
        for plugin, method in list(self.methods):
            if own := served.get(plugin):
                stays = method in own.by_method or plugin in index.features.get(method, ())
            else:
                stays = plugin in catalog.plugins
            if not stays:
                del self.methods[plugin, method]
        for tallies in (self.pipelines, self.nodes):
            for gone in [key for key in tallies if not index.method(key[0], key[0])]:
                del tallies[gone]  # type: ignore[arg-type]

    def _start_span(self, call: Call) -> None:
        """Samples a new trace. With no exporter, plugins' spans go right under the caller's."""
        request = call.request
        if not request.is_root:
            return
        if not self.spans:
            relayed = request.relayed or trace.Relayed()
            call.amend(relayed=msgspec.structs.replace(relayed, parent_id=request.parent_span_id))
        elif request.parent_span_id is None:
            call.amend(sampled=int(request.trace_id[-8:], 16) < self._sample_ratio * 2**32)

    def _ended(
        self, target: Target, call: Call, reply: Reply | None, error: BaseException | None
    ) -> None:
        now, request = time.monotonic(), call.request
        seconds = now - call.started
        plugin, method = target.plugin, target.method.name
        is_run = target.kind == "pipeline"
        if is_run:
            tally = self.pipelines.get((plugin,)) or self.pipelines.setdefault((plugin,), Tally())
        else:
            tally = self.methods.get((plugin, method)) or self._method_tally(plugin, method)
        # Positional, since this is the hot path.
        record = CallRecord(
            "INFO", datetime.now(UTC), "call", plugin, method,
            request.trace_id, call.span_id, request.parent_span_id,
            "success", int(seconds * 1e6) / 1000, call.caller.name, call.attempts,
        )  # fmt: skip
        if request.node:
            record.pipeline, record.node = request.node.pipeline_id, request.node.id
        if reply is None or reply.fallback or reply.violation:
            _record_trouble(record, tally, reply, error)
        is_root, usage = request.is_root, None
        if is_root:
            key = (call.caller.name, plugin, method)
            usage = self.callers.timelines.get(key) or self.callers.timeline(key, now)
        if is_counted := record.status != "waiting":  # else it counts when it goes on and ends
            tally.add(now, seconds, record.status, record.kind, usage)
        tally.attempts += call.attempts
        if is_run and (report := getattr(reply or error, "nodes", None)):
            record.nodes = {node: entry["status"] for node, entry in report.items()}
            self._count_nodes(plugin, now, report if is_counted else {})

        self.traces.add(record, is_root, is_run)
        if self.spans and request.sampled:
            name, attributes = span_name(target, request)
            state = request.relayed.tracestate if request.relayed else None
            self.spans.send(record, name, attributes, state, is_entry=is_root)
        if log.isEnabledFor(logging.INFO if record.level == "INFO" else logging.WARNING):
            if self.logs_payloads and is_root:
                self._log_with_payloads(record, target, call, reply)
            else:
                self.writer.write(record)

    def _log_with_payloads(
        self, record: CallRecord, target: Target, call: Call, reply: Reply | None
    ) -> None:
        # What a backup saw falls under the backup's contract too.
        used_backup = len(self.traces.recent[-1]) > 1
        payloads = {} if used_backup else loggable_payloads(target, call, reply)
        line = msgspec.to_builtins(record, builtin_types=[datetime]) | payloads
        self.writer.write_long(line, sum(map(len, payloads.values())))

    def _count_nodes(self, pipeline: str, now: float, report: dict[str, Any]) -> None:
        """From the run's report: a node may make no call, or many."""
        for node in report:
            key, status = (pipeline, node), _status_of(node, report)
            tally = self.nodes.get(key) or self.nodes.setdefault(key, Tally())
            if status in tally.calls:
                kind = None if status == "success" else status
                tally.add(now, report[node].get("duration_ms", 0) / 1000, status, kind)
            else:
                tally.details["skipped",] += 1

    def _method_tally(self, plugin: str, method: str) -> Tally:
        key = (plugin, method)
        return self.methods.get(key) or self.methods.setdefault(key, Tally())


def _status_of(node: str, report: dict[str, Any]) -> str:
    """A node that never ran, because an earlier one failed, is not to blame: it was skipped."""
    status: str = report[node]["status"]
    culprit = report[node]["error"]["data"].get("node") if status == "error" else None
    inherited = culprit != node and culprit in report and report[culprit]["status"] == "error"
    return "skipped" if inherited else status


def _record_trouble(
    record: CallRecord, tally: Tally, reply: Reply | None, error: BaseException | None
) -> None:
    record.level = "WARN"
    if reply and reply.fallback:
        record.status = "fallback"
        record.fallback = str(reply.fallback.get("strategy"))
        record.kind = str(reply.fallback.get("cause"))
        tally.details["fallbacks", record.fallback, record.kind] += 1
    elif reply:
        record.kind, record.reason = "contract_violation", shorten(reply.violation or "")
    elif isinstance(error, Failure) and error.kind == "waiting":
        record.level, record.status = "INFO", "waiting"
    elif isinstance(error, Exception):
        record.status, record.kind = "error", "internal_error"
        if isinstance(error, Failure):
            record.kind, record.code = error.kind, error.code
            if error.kind in _LOGGABLE_KINDS:
                record.reason = shorten(error.message)
            if error.blame is Blame.REQUEST and not error.maybe_executed:
                record.level = "INFO"
        tally.details["errors", record.kind] += 1
    else:
        record.level, record.status = "INFO", "cancelled"
