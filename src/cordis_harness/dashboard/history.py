"""The traces that are still in memory: finding them, and laying one out in time."""

import heapq
from datetime import timedelta
from typing import Any

import msgspec

from cordis_harness.telemetry.traces import Trace, Traces

_MAX_TRACES = 100


def search(traces: Traces, text: str) -> list[dict[str, Any]]:
    """The latest that have each word of `text`, in any of their calls."""
    words = text.casefold().split()
    distinct = {trace[-1].span_id: trace for trace in traces}.values()
    found = [trace for trace in distinct if not words or _has_all(trace, words)]
    return headlines(traces, heapq.nlargest(_MAX_TRACES, found, key=lambda t: t[-1].time))


def find(traces: Traces, trace_id: str, span_id: str | None = None) -> Trace | None:
    """A caller's trace may have several calls. With no `span_id`, this is the latest."""
    found = (
        t
        for t in (*traces, *traces.pinned)
        if t[-1].trace_id == trace_id and span_id in (None, t[-1].span_id)
    )
    trace = max(found, key=lambda t: t[-1].time, default=None)
    traces.pin([trace] if trace else [])
    return trace


def headlines(traces: Traces, shown: list[Trace]) -> list[dict[str, Any]]:
    traces.pin(shown)
    return [
        msgspec.to_builtins(trace[-1]) | {"calls": sum(getattr(r, "calls", 1) for r in trace)}
        for trace in shown
    ]


def waterfall(trace: Trace) -> list[dict[str, Any]]:
    """Each call, with when it began after the root did."""
    starts = [record.time - timedelta(milliseconds=record.duration_ms) for record in trace]
    return [
        msgspec.to_builtins(record) | {"start_ms": (start - starts[-1]).total_seconds() * 1000}
        for record, start in zip(trace, starts, strict=True)
    ]


def _has_all(trace: Trace, words: list[str]) -> bool:
    root = trace[-1]
    calls = {(r.plugin, r.method, r.node or "", r.status, r.kind or "") for r in trace}
    terms = [root.trace_id, root.caller or "", *(root.nodes or ())]
    text = " ".join(terms + ["{}/{} {} {} {}".format(*call) for call in calls]).casefold()
    return all(word in text for word in words)
