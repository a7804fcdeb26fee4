"""The overview's figures: totals, the heat map's rows, and what is failing."""

import heapq
import itertools
from typing import Any

from cordis_harness.dashboard.window import Figures, Window, paced
from cordis_harness.telemetry.recorder import Recorder

MAX_ROWS = 60
_FAILING_SHARE = 0.01

Key = tuple[str, str]  # the plugin and the method


async def view(recorder: Recorder, window: Window, search: str) -> dict[str, Any]:
    tallies = {key: t for key, t in recorder.methods.items() if window.covers(t.timeline)}
    methods = {key: window.figures(tally) async for key, tally in paced(tallies.items())}
    runs = {(id, id): window.figures(tally) for (id,), tally in recorder.pipelines.items()}
    matching = {k: f for k, f in methods.items() if search.casefold() in "/".join(k).casefold()}
    shown = _notable(matching)
    failing = {k: f for k, f in (methods | runs).items() if _trouble_share(f) >= _FAILING_SHARE}
    worst = heapq.nlargest(MAX_ROWS, failing, key=lambda key: _weight(failing[key]))
    drifting = [key for key, t in recorder.methods.items() if t.differed_at > window.since]
    return {
        "window": window.describe(),
        "total": await window.row(tally.timeline for tally in tallies.values()),
        "refused": window.sum(recorder.refusals).calls,
        "methods": [
            _named(key) | await window.row([tallies[key].timeline])
            async for key in paced(sorted(shown))
        ],
        "left_out": len(matching) - len(shown),
        "failing": [_named(key) | failing[key] for key in worst],
        "failing_left_out": len(failing) - len(worst),
        "drifting": [_named(key) for key in drifting[:MAX_ROWS]],
    }


def _notable(methods: dict[Key, Figures]) -> list[Key]:
    """The most failing, the slowest and the busiest take turns for the rows."""
    rankings = [
        heapq.nlargest(MAX_ROWS, methods, key=lambda key: _trouble_share(methods[key])),
        heapq.nlargest(MAX_ROWS, methods, key=lambda key: methods[key]["p95_ms"] or 0),
        heapq.nlargest(MAX_ROWS, methods, key=lambda key: methods[key]["calls"]),
    ]
    rankings[0] = [key for key in rankings[0] if _trouble_share(methods[key])]
    in_turns = itertools.chain.from_iterable(itertools.zip_longest(*rankings))
    return list(dict.fromkeys(filter(None, in_turns)))[:MAX_ROWS]


def _trouble_share(figures: Figures) -> float:
    share: float = (figures["errors"] + figures["fallbacks"]) / (figures["calls"] or 1)
    return share


def _weight(figures: Figures) -> float:
    """Many failures in few calls come before one in one, and before few in many."""
    weight: float = _trouble_share(figures) * (figures["errors"] + figures["fallbacks"])
    return weight


def _named(key: Key) -> dict[str, Any]:
    return {"plugin": key[0], "method": key[1]}
