"""Spaces out the calls of runs that no caller waits for, while other calls keep the gateway busy.

A run gives way only between its calls, where it holds no plugin's slot and no write is in doubt.
"""

import asyncio
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

MIN_SHARE = 0.04  # of the CPU time that the gateway can get
MAX_GAP_S = 0.25  # so that costly calls get turns too
# A turn lasts for several calls that follow each other at once. A call's result then shares a
# checkpoint with the next one's intent, which halves their number.
BURST, _BURST_GAP_S = 10, 0.1
_BUSY = 0.5  # of the event loop's time, for other calls: from here on, runs get the least
_WINDOW_S = 0.1
_MEMORY = 0.9  # of earlier windows, in the cost of a run's call
# As measured, for a run's call: its cost on the loop against another call's, and its whole cost
# against that of its checkpoints.
_ON_THE_LOOP, _WHOLE = 5, 2


class Usage(NamedTuple):
    """Totals since the gateway's start."""

    calls: int  # of any kind
    checkpoints_s: float  # CPU time
    loop_s: float
    queued_s: float  # the event loop had work, and no core


def usage_now(calls: int, checkpoints_s: float) -> Usage:
    try:
        queued_s = int(Path("/proc/thread-self/schedstat").read_bytes().split()[1]) / 1e9
    except OSError:  # only Linux tells
        queued_s = 0
    return Usage(calls, checkpoints_s, time.thread_time(), queued_s)


class Pace:
    """All is measured when a run asks for a turn, so other calls do no work for it."""

    def __init__(self, usage: Callable[[], Usage]) -> None:
        self.is_off = False
        self._usage = usage
        self._line = asyncio.Lock()  # first come, first served: no run starves
        self._began = self._last_call = -math.inf  # of the last turn
        self._holder: object = None
        self._taken = 0  # its calls
        self._gap_s = 0.0  # from one turn's start to the next, for each of its calls
        self._since, self._before = time.monotonic(), usage()
        self._turns = self._passed = 0  # in this window
        self._recent_s = self._recent_calls = 0.0

    def pass_by(self) -> None:
        """For a call of a run whose caller waits: it is served like any other."""
        self._passed += 1

    async def turn(self, run: object) -> None:
        goes_on = run == self._holder and time.monotonic() - self._last_call < _BURST_GAP_S
        if not (goes_on and self._taken < BURST):
            async with self._line:
                while (wait_s := self._wait_s()) > 0:
                    await asyncio.sleep(min(wait_s, MAX_GAP_S))  # the other calls may end
                self._holder, self._taken, self._began = run, 0, time.monotonic()
        self._last_call = time.monotonic()
        self._taken += 1
        self._turns += 1

    def _wait_s(self) -> float:
        now = time.monotonic()
        if now - self._since >= _WINDOW_S:
            self._measure(now)
        return 0 if self.is_off else round(self._began + self._gap_s * self._taken - now, 3)

    def _measure(self, now: float) -> None:
        usage = self._usage()
        calls, checkpoints_s, loop_s, queued_s = (
            total - before for total, before in zip(usage, self._before, strict=True)
        )
        self._recent_s = self._recent_s * _MEMORY + checkpoints_s
        self._recent_calls = self._recent_calls * _MEMORY + self._turns + self._passed
        cost_s = _WHOLE * self._recent_s / max(self._recent_calls, 1)
        self._gap_s = 0
        if (others := calls - self._turns) > 0 and loop_s > 0:
            # Runs use the event loop too, and must not give way to themselves.
            busy_s = (loop_s + queued_s) * others / (others + _ON_THE_LOOP * self._turns)
            share = max(1 - busy_s / (now - self._since) / _BUSY, MIN_SHARE)
            takes_s = cost_s * (loop_s + queued_s) / loop_s
            self._gap_s = min(takes_s * (1 / share - 1), MAX_GAP_S)
        self._since, self._before = now, usage
        self._turns = self._passed = 0
