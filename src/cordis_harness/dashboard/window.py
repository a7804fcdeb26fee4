"""The stretch of time that a view covers, and the figures of the calls within it."""

import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from typing import Any, TypeVar

from cordis_harness.telemetry.tally import (
    COARSE_STEP_S,
    COLUMNS,
    FINE_STEP_S,
    Slot,
    Tally,
    Timeline,
)
from cordis_protocol.large_json import let_others_run

RANGES = {"5m": FINE_STEP_S, "1h": COARSE_STEP_S}
_SLICE_S = 0.002

T = TypeVar("T")
Figures = dict[str, Any]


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

    def sum(self, *timelines: Timeline) -> Slot:
        return Slot.sum(slot for timeline in timelines for slot in self.slots(timeline))

    def figures(self, tally: Tally | None) -> Figures:
        return figures_of(self.sum(tally.timeline) if tally else Slot())

    async def row(self, timelines: Iterable[Timeline]) -> Figures:
        """Their figures together, with those of each column as `cells`."""
        columns: defaultdict[int, Slot] = defaultdict(Slot)
        async for timeline in paced(timelines):
            for slot in self.slots(timeline):
                columns[math.floor((slot.start - self.since) / self.step_s)].absorb(slot)
        cells = [figures_of(columns[n]) if n in columns else None for n in range(COLUMNS)]
        return figures_of(Slot.sum(columns.values())) | {"cells": cells}


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """For sums over many methods, which would otherwise hold up calls."""
    since = time.monotonic()
    for item in list(items):
        yield item
        if time.monotonic() - since > _SLICE_S:
            await let_others_run()
            since = time.monotonic()


def figures_of(slot: Slot) -> Figures:
    p95_s = slot.quantile_s(0.95)
    return {
        "calls": slot.calls,
        "errors": slot.count("error"),
        "fallbacks": slot.count("fallback"),
        "p95_ms": None if p95_s is None else round(p95_s * 1000, 3),
    }
