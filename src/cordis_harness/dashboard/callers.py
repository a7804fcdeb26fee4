"""Who calls what. A pipeline's run is one call, and its nodes and backups are none."""

import heapq
from collections import defaultdict
from typing import Any

from cordis_harness.dashboard.window import Window, figures_of
from cordis_harness.telemetry.callers import REFUSED, Callers
from cordis_harness.telemetry.tally import Timeline

_MAX_CALLERS = 100
_MAX_TOOLS = 100

Tools = dict[tuple[str, str], Timeline]


def view(callers: Callers, window: Window, search: str, chosen: str | None) -> dict[str, Any]:
    """The busiest callers, or the one that is `chosen` with its tools."""
    by_name: defaultdict[str, Tools] = defaultdict(dict)
    for (name, plugin, method), timeline in callers.timelines.items():
        is_wanted = search.casefold() in name.casefold() if chosen is None else name == chosen
        if is_wanted and window.covers(timeline):
            by_name[name][plugin, method] = timeline
    busiest = heapq.nlargest(
        _MAX_CALLERS,
        by_name,
        key=lambda name: sum(s.calls for t in by_name[name].values() for s in window.slots(t)),
    )
    return {
        "callers": [_caller(name, by_name[name], window, chosen is not None) for name in busiest],
        "left_out": len(by_name) - len(busiest),
    }


def _caller(name: str, tools: Tools, window: Window, with_tools: bool) -> dict[str, Any]:
    refusals = tools.pop((REFUSED, REFUSED), Timeline())
    row = window.row(tools.values())
    row |= {"name": name, "refused": window.sum(refusals).calls, "tool_count": len(tools)}
    if with_tools:
        each = (
            {"plugin": plugin, "method": method} | figures_of(window.sum(timeline))
            for (plugin, method), timeline in tools.items()
        )
        row["tools"] = heapq.nlargest(_MAX_TOOLS, each, key=lambda tool: tool["calls"])
    return row
