"""Runs give way to other calls."""

import asyncio
import itertools
import statistics
import time
from collections import Counter

import pytest

from cordis_harness.core.call import Call
from cordis_harness.core.events import Events
from cordis_harness.runs.journal import Journal
from cordis_harness.runs.pace import BURST, MAX_GAP_S, MIN_SHARE, Pace, Usage
from tests.support.virtual_time import now, on_fake_clock

SECONDS = 20


async def calls_of_runs(load, cost_s=0.002, queued=0.0, runs=5, call_s=0.0, order=None):
    """By run, beside other calls that take that part of the loop's time, and 0.1 ms each."""
    made, began, core = Counter(), now(), asyncio.Lock()

    def usage():
        others_s, own = load * (now() - began), made.total()
        loop_s = others_s + own * cost_s / 2
        return Usage(int(others_s / 1e-4) + own, own * cost_s / 2, loop_s, queued * loop_s)

    async def run(name):
        while now() - began < SECONDS:
            await pace.turn(name)
            made[name] += 1
            if order is not None:
                order.append(name)
            async with core:
                await asyncio.sleep(cost_s)
            await asyncio.sleep(call_s)

    pace = Pace(usage)
    await asyncio.gather(*map(run, range(runs)))
    return made


def share(made, cost_s=0.002):
    return made.total() * cost_s / SECONDS


@on_fake_clock
async def test_runs_get_what_other_calls_leave_and_never_starve():
    assert share(await calls_of_runs(0)) > 0.99
    assert share(await calls_of_runs(0.01)) > 0.99
    assert 0.3 < share(await calls_of_runs(0.3)) < 0.5
    busy = await calls_of_runs(0.8)
    assert share(busy) == pytest.approx(MIN_SHARE, abs=0.02)
    assert max(busy.values()) - min(busy.values()) <= 2 * BURST
    assert (await calls_of_runs(0.8, cost_s=0.05)).total() >= SECONDS / MAX_GAP_S


@on_fake_clock
async def test_a_turn_lasts_for_several_calls_only_if_they_are_quick():
    for call_s, expected in ((0, BURST), (1, 1)):
        await calls_of_runs(0.8, call_s=call_s, runs=20, order=(order := []))
        lengths = [len(list(calls)) for _, calls in itertools.groupby(order)]
        assert statistics.mode(lengths[len(lengths) // 2 :]) == expected


@on_fake_clock
async def test_the_share_is_of_the_cpu_that_the_gateway_gets():
    assert share(await calls_of_runs(0.4, queued=1)) == pytest.approx(MIN_SHARE / 2, abs=0.015)


@on_fake_clock
async def test_giving_way_uses_up_no_deadline():
    journal = Journal("run", Events())
    journal.checkpoints, journal.turn = object(), lambda: asyncio.sleep(5)
    outer, inner = (Call(None, None, now(), now() + 1) for _ in range(2))
    root, nested = journal.root, journal.root.child("nested")
    await asyncio.gather(nested.give_way(inner), nested.give_way(inner))  # side by side
    assert inner.deadline == now() + 1
    await root.give_way(outer)
    assert outer.deadline == now() + 1
    assert journal.started == time.monotonic()
