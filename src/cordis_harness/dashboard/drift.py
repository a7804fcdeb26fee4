"""The methods whose answers have differed from their output schema."""

import heapq
from typing import Any

from cordis_harness.catalog.index import Index
from cordis_harness.catalog.targets import PluginTarget
from cordis_harness.telemetry.recorder import Recorder

_MAX_METHODS = 100


def view(recorder: Recorder, index: Index) -> dict[str, Any]:
    """The latest first. The counts are since the gateway's start, as in the metrics."""
    drifting = {key: tally for key, tally in recorder.methods.items() if tally.differences}
    latest = heapq.nlargest(_MAX_METHODS, drifting, key=lambda key: drifting[key].differed_at)
    methods = [
        {
            "plugin": key[0],
            "method": key[1],
            "violations": drifting[key].details["violations",],
            "differences": list(reversed(drifting[key].differences.values())),
        }
        | _treatment(index, *key)
        for key in latest
    ]
    return {"methods": methods, "left_out": len(drifting) - len(latest)}


def _treatment(index: Index, plugin: str, method: str) -> dict[str, Any]:
    for target in index.of_plugin(plugin):
        if isinstance(target, PluginTarget) and target.method.name == method:
            return {"imported": target.method.imported, "on_violation": target.policy.on_violation}
    return {}
