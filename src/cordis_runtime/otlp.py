"""Sends call records to an OpenTelemetry collector. Importing this needs the `otlp` extra."""

from collections.abc import Mapping

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags, TraceState

from cordis_protocol import __version__
from cordis_runtime.call_record import CallRecord, qualified_name

_SCOPE = InstrumentationScope("cordis", __version__)
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_TIMEOUT_S = 3  # a dead collector holds up an exit for about this long
_ATTRIBUTES = {
    "plugin": "cordis.plugin",
    "method": "rpc.method",
    "status": "cordis.status",
    "caller": "cordis.caller",
    "attempts": "cordis.attempts",
    "pipeline": "cordis.pipeline",
    "node": "cordis.node",
    "kind": "cordis.error.kind",
    "code": "cordis.error.code",
    "fallback": "cordis.fallback",
}


class SpanSender:
    """A span exporter. Ids come from the call, not a tracer, so logs, tokens and spans agree.

    What is not given here is read from the standard `OTEL_*` variables.
    """

    def __init__(
        self, service: str, url: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        self._resource = Resource.create({SERVICE_NAME: service})
        self._batches = BatchSpanProcessor(
            OTLPSpanExporter(url, headers=headers, timeout=_TIMEOUT_S),
            max_queue_size=16_384,
            schedule_delay_millis=1000,
        )

    def send(
        self,
        record: CallRecord,
        name: str | None = None,
        attributes: Mapping[str, str] | None = None,
        tracestate: str | None = None,
        *,
        is_entry: bool = True,
    ) -> None:
        """Queues a span. `is_entry`: the call came from outside this process."""
        trace_id, parent = int(record.trace_id, 16), record.parent_span_id
        ended = int(record.time.timestamp() * 1e6) * 1000
        failed = record.status == "error"
        fields = {key: getattr(record, field) for field, key in _ATTRIBUTES.items()}
        if failed:
            fields["error.type"] = record.kind or str(record.code)
        state = TraceState.from_header([tracestate]) if tracestate else None
        span = ReadableSpan(
            name or qualified_name(record.plugin, record.method),
            SpanContext(trace_id, int(record.span_id, 16), False, _SAMPLED, state),
            SpanContext(trace_id, int(parent, 16), is_entry, _SAMPLED) if parent else None,
            self._resource,
            {k: v for k, v in fields.items() if v is not None} | dict(attributes or {}),
            kind=SpanKind.SERVER if is_entry else SpanKind.CLIENT,
            status=Status(StatusCode.ERROR, record.reason or record.kind) if failed else Status(),
            start_time=ended - int(record.duration_ms * 1e6),
            end_time=ended,
            instrumentation_scope=_SCOPE,
        )
        self._batches.on_end(span)

    def close(self) -> None:
        """Blocks while it sends what is queued."""
        self._batches.shutdown()  # type: ignore[no-untyped-call]
