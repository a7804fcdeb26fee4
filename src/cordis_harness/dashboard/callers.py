"""Who calls what. A pipeline's run is one call, and its nodes and backups are none."""

import heapq
from collections import Counter, defaultdict
from typing import Any

from cordis_harness.dashboard.window import Window, figures_of, paced
from cordis_harness.telemetry.callers import REFUSED, Callers
from cordis_harness.telemetry.tally import Timeline

_MAX_CALLERS = 100
_MAX_TOOLS = 100

Tools = dict[tuple[str, str], Timeline]


async def view(callers: Callers, window: Window, search: str, chosen: str | None) -> dict[str, Any]:
    """The busiest callers, or the one that is `chosen` with its tools."""
    by_name: defaultdict[str, Tools] = defaultdict(dict)
    requests: Counter[str] = Counter()
    async for (name, plugin, method), timeline in paced(callers.timelines.items()):
        is_wanted = search.casefold() in name.casefold() if chosen is None else name == chosen
        if is_wanted and window.covers(timeline):
            by_name[name][plugin, method] = timeline
            requests[name] += sum(slot.calls for slot in window.slots(timeline))
    busiest = [name for name, _ in requests.most_common(_MAX_CALLERS)]
    return {
        "callers": [
            await _caller(name, by_name[name], window, chosen is not None)
            async for name in paced(busiest)
        ],
        "left_out": len(by_name) - len(busiest),
    }


async def _caller(name: str, tools: Tools, window: Window, with_tools: bool) -> dict[str, Any]:
    refusals = tools.pop((REFUSED, REFUSED), Timeline())
    row = await window.row(tools.values())
    row |= {"name": name, "refused": window.sum(refusals).calls, "tool_count": len(tools)}
    if with_tools:
        each = [
            {"plugin": plugin, "method": method} | figures_of(window.sum(timeline))
            async for (plugin, method), timeline in paced(tools.items())
        ]
        row["tools"] = heapq.nlargest(_MAX_TOOLS, each, key=lambda tool: tool["calls"])
    return row
