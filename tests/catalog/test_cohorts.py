"""Calls that begin together take turns along their path, and end as they would alone."""

import asyncio

import pytest

from tests.support.in_process import Stack, make_call
from tests.support.virtual_time import on_fake_clock


@on_fake_clock
async def test_only_calls_that_begin_among_several_are_in_a_cohort():
    stack = await Stack()
    together, in_turn = [make_call() for _ in range(10)], [make_call() for _ in range(10)]
    outcomes = await asyncio.gather(*map(stack.dispatcher.call, together))
    outcomes += [await stack.dispatcher.call(call) for call in in_turn]
    assert [outcome.result.value for outcome in outcomes] == ["r0"] * 20
    assert [call.in_cohort for call in together] == [False] * 2 + [True] * 8
    assert not any(call.in_cohort for call in in_turn)


@pytest.mark.parametrize("turns", range(1, 12))
@on_fake_clock
async def test_a_call_that_is_cancelled_at_any_turn_holds_nothing_and_knows_if_it_ran(turns):
    stack = await Stack(max_concurrency=10)
    [backend] = stack.backends
    backend.delay_s = 0
    calls = [make_call() for _ in range(5)]
    *others, last = (asyncio.create_task(stack.dispatcher.call(call)) for call in calls)
    for _ in range(turns):
        await asyncio.sleep(0)
    last.cancel()
    await asyncio.wait([*others, last])
    assert [task.result().result.value for task in others] == ["r0"] * 4
    assert backend.hits == 4 + calls[-1].may_have_run
    [replica] = stack.plugin.pool.replicas.values()
    assert (stack.plugin.limiter.running, replica.load.in_flight) == (0, 0)
