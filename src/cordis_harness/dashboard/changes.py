"""Tools whose definitions have changed, and those that `cordis.lock` withholds."""

import heapq
from collections.abc import Mapping
from typing import Any

from cordis_harness.catalog.plugin import Plugin
from cordis_harness.lock.guard import LockGuard
from cordis_harness.lock.history import ToolHistory

_MAX_SHOWN = 100


async def view(
    plugins: Mapping[str, Plugin], lock: LockGuard, history: ToolHistory
) -> dict[str, Any]:
    """The history has the latest first."""
    chosen = dict(sorted(plugins.items()))
    withheld: list[dict[str, Any]] = []
    for name, plugin in chosen.items():
        if len(withheld) < _MAX_SHOWN:
            withheld += [{"plugin": name, "change": p} for p in await lock.previews(plugin)]
    del withheld[_MAX_SHOWN:]
    logs = {name: history.logs[name] for name in chosen if name in history.logs}
    entries = [(entry, name) for name, log in logs.items() for entry in log.latest]
    latest = heapq.nlargest(_MAX_SHOWN, entries, key=lambda pair: pair[0].time)
    return {
        "is_locked": lock.is_in_force,
        "withheld": withheld,
        "withheld_left_out": max(sum(map(lock.withheld_count, chosen.values())) - len(withheld), 0),
        "history": [{"plugin": name, "time": e.time, "change": e.change} for e, name in latest],
        "history_left_out": sum(log.count for log in logs.values()) - len(latest),
    }


def changed_since(history: ToolHistory, since: float) -> list[str]:
    """The plugins' names. `since` is in Unix seconds."""
    logs = history.logs.items()
    return [name for name, log in logs if log.latest and log.latest[0].time.timestamp() > since]
