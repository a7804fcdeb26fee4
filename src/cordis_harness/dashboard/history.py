"""Recent calls as the dashboard draws them: totals, heat map rows, errors and traces."""

import heapq
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any

import msgspec

from cordis_harness.telemetry.recorder import Recorder
from cordis_harness.telemetry.tally import (
    COARSE_STEP_S,
    COLUMNS,
    FINE_STEP_S,
    Slot,
    Tally,
    Timeline,
)
from cordis_harness.telemetry.traces import Trace

RANGES = {"5m": FINE_STEP_S, "1h": COARSE_STEP_S}
_MAX_ROWS = 60
_MAX_ERRORS = 200
_MAX_TRACES = 100


class Window:
    """The columns that end with the present one."""

    def __init__(self, step_s: int, now: float) -> None:
        self.step_s = step_s
        self.now = now
        self.since = now - now % step_s - (COLUMNS - 1) * step_s

    def describe(self) -> dict[str, Any]:
        return {
            "step_s": self.step_s,
            "starts_at": time.time() - (self.now - self.since),
            "seconds": self.now - self.since,
        }

    def slots(self, timeline: Timeline) -> list[Slot]:
        return timeline.slots(self.step_s, self.since) if self.covers(timeline) else []

    def covers(self, timeline: Timeline) -> bool:
        return timeline.open_until > max(self.since, 0)

    def figures(self, tally: Tally | None) -> dict[str, Any]:
        return _figures(Slot.sum(self.slots(tally.timeline) if tally else []))

    def row(self, timeline: Timeline) -> dict[str, Any]:
        columns: defaultdict[int, Slot] = defaultdict(Slot)
        for slot in self.slots(timeline):
            columns[math.floor((slot.start - self.since) / self.step_s)].absorb(slot)
        cells = [_figures(columns[n]) if n in columns else None for n in range(COLUMNS)]
        return _figures(Slot.sum(columns.values())) | {"cells": cells}


def traffic(recorder: Recorder, window: Window, search: str) -> dict[str, Any]:
    """Totals and heat map rows. With very many methods, only the busiest get a row."""
    active = [
        (key, tally)
        for key, tally in recorder.methods.items()
        if window.covers(tally.timeline) and search.casefold() in "/".join(key).casefold()
    ]
    busiest = heapq.nlargest(_MAX_ROWS, active, key=lambda item: sum(item[1].calls.values()))
    return {
        "window": window.describe(),
        "total": window.row(recorder.overall),
        "methods": [
            {"plugin": plugin, "method": method, **window.row(tally.timeline)}
            for (plugin, method), tally in sorted(busiest, key=lambda item: item[0])
        ],
        "left_out": len(active) - len(busiest),
    }


def errors(recorder: Recorder, window: Window) -> dict[str, Any]:
    """A leaf for each kind, plugin and method, with its counts by the status that callers saw."""
    leaves: defaultdict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for plugin, method, timeline in _timelines(recorder):
        for slot in window.slots(timeline):
            for (status, kind), times in (slot.troubles or {}).items():
                leaves[kind, plugin, method][status] += times
    worst = heapq.nlargest(_MAX_ERRORS, leaves.items(), key=lambda leaf: leaf[1].total())
    return {
        "leaves": [
            {
                "kind": kind,
                "plugin": plugin,
                "method": method,
                "counts": counts,
                "traces": list(_samples(recorder, kind, plugin, method)),
            }
            for (kind, plugin, method), counts in worst
        ],
        "left_out": len(leaves) - len(worst),
    }


def recent_traces(recorder: Recorder, search: str) -> list[dict[str, Any]]:
    found = {
        trace[-1].span_id: trace
        for trace in recorder.traces
        if search.casefold() in _searched_text(trace)
    }
    return headlines(heapq.nlargest(_MAX_TRACES, found.values(), key=lambda t: t[-1].time))


def headlines(traces: Iterable[Trace]) -> list[dict[str, Any]]:
    return [msgspec.to_builtins(trace[-1]) | {"spans": len(trace)} for trace in traces]


def waterfall(trace: Trace) -> list[dict[str, Any]]:
    """Each call, with when it began after the root did."""
    starts = [record.time - timedelta(milliseconds=record.duration_ms) for record in trace]
    return [
        msgspec.to_builtins(record) | {"start_ms": (start - starts[-1]).total_seconds() * 1000}
        for record, start in zip(trace, starts, strict=True)
    ]


def _searched_text(trace: Trace) -> str:
    root = trace[-1]
    return f"{root.trace_id} {root.plugin}/{root.method} {root.status} {root.kind or ''}".casefold()


def _timelines(recorder: Recorder) -> Iterator[tuple[str, str, Timeline]]:
    yield "", "", recorder.refusals
    for tallies in (recorder.methods, recorder.pipelines):
        for key, tally in tallies.items():
            if tally.details:
                yield key[0], key[-1], tally.timeline


def _samples(recorder: Recorder, kind: str, plugin: str, method: str) -> Iterator[dict[str, Any]]:
    for trace in recorder.traces.with_error(kind, plugin, method):
        record = next(r for r in trace if (r.kind, r.plugin, r.method) == (kind, plugin, method))
        yield msgspec.to_builtins(record) | {"root_span_id": trace[-1].span_id}


def _figures(slot: Slot) -> dict[str, Any]:
    p95_s = slot.quantile_s(0.95)
    return {
        "calls": slot.calls,
        "errors": slot.count("error"),
        "fallbacks": slot.count("fallback"),
        "p95_ms": None if p95_s is None else round(p95_s * 1000, 3),
    }
