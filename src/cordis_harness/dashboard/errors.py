"""Recent errors, in the three groups that the metrics count apart."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec

from cordis_harness.dashboard.window import Window
from cordis_harness.telemetry.recorder import Recorder
from cordis_harness.telemetry.tally import Timeline
from cordis_harness.telemetry.traces import Traces

_MAX_LEAVES = 200


def view(
    recorder: Recorder, window: Window, plugin: str | None = None, method: str | None = None
) -> dict[str, Any]:
    """A run that a node's call fails is in `runs`, and that call is in `calls`."""
    groups = {
        "calls": {key: t.timeline for key, t in recorder.methods.items() if t.details},
        "runs": {(id, id): t.timeline for (id,), t in recorder.pipelines.items()},
        "refusals": {("", ""): recorder.refusals},
    }
    return {
        name: _tree(
            {k: t for k, t in group.items() if plugin in (None, k[0]) and method in (None, k[1])},
            recorder.traces,
            window,
        )
        for name, group in groups.items()
    }


def _tree(
    timelines: Mapping[tuple[str, str], Timeline], traces: Traces, window: Window
) -> dict[str, Any]:
    """A leaf for each kind, plugin and method, with its counts by the status that callers saw."""
    leaves: defaultdict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    total: Counter[str] = Counter()
    for (plugin, method), timeline in timelines.items():
        for slot in window.slots(timeline):
            for (status, kind), times in (slot.troubles or {}).items():
                leaves[kind, plugin, method][status] += times
                total[status] += times
    worst = heapq.nlargest(_MAX_LEAVES, leaves, key=lambda key: leaves[key].total())
    return {
        "counts": total,
        "leaves": [_leaf(traces, *key) | {"counts": leaves[key]} for key in worst],
        "left_out": len(leaves) - len(worst),
    }


def _leaf(traces: Traces, kind: str, plugin: str, method: str) -> dict[str, Any]:
    traces.pin(latest := traces.with_error(kind, plugin, method))
    samples = []
    for trace in latest:
        record = next(r for r in trace if (r.kind, r.plugin, r.method) == (kind, plugin, method))
        samples.append(msgspec.to_builtins(record) | {"root_span_id": trace[-1].span_id})
    return {"kind": kind, "plugin": plugin, "method": method, "traces": samples}
