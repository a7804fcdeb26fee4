"""Reads a caller's W3C trace context."""

from typing import Any

from cordis_protocol import trace

_CARRIED = frozenset(("traceparent", "baggage"))


def incoming_trace(
    headers: Any, carrier: dict[str, Any] | None
) -> tuple[str, str | None, bool, trace.Relayed | None]:
    """Trace id, parent span id, the sampled flag, and what is to be passed on.

    `carrier` is MCP's `_meta`. A new trace is not sampled, unless an exporter later decides so.
    """
    if not ("traceparent" in headers or "baggage" in headers) and (
        not carrier or _CARRIED.isdisjoint(carrier)
    ):
        return trace.new_trace_id(), None, False, None
    baggage = headers.get("baggage") and ",".join(headers.get_all("baggage"))
    if carrier:
        baggage = carrier.get("baggage") or baggage
    if carrier and type(traceparent := carrier.get("traceparent")) is str:
        state = carrier.get("tracestate")
    elif traceparent := headers.get("traceparent"):
        state = ",".join(headers.get_all("tracestate"))
    trace_id, parent, sampled = trace.parse_traceparent(traceparent)
    if parent is None:
        return trace_id, None, False, trace.relayed(None, baggage) if baggage else None
    return trace_id, parent, sampled, trace.relayed(state, baggage) if state or baggage else None
