import asyncio
import random

import pytest

from cordis_harness.config.policy import Policy, RateLimit
from cordis_harness.policies.limits import Limiter
from tests.policies.scripted import new_call, outcome, plugin
from tests.support.virtual_time import now, on_fake_clock


def limited(**policy):
    limiter = Limiter()
    limiter.configure(Policy(**policy))
    service = limiter.wrap(plugin, now)
    return limiter, lambda **options: asyncio.create_task(outcome(service, new_call(**options)))


@on_fake_clock
async def test_calls_queue_in_order_and_the_rest_are_refused_at_once():
    _, call = limited(max_concurrency=2, max_queue=3)
    started = now()
    calls = [call(takes_s=1) for _ in range(6)]
    assert (await calls[5], now()) == ("overloaded", started)
    assert [(await task, now() - started) for task in calls[:5]] == [
        ("ok", s) for s in (1, 1, 2, 2, 3)
    ]


@on_fake_clock
async def test_the_deadline_covers_the_queue():
    limiter, call = limited(max_concurrency=1, max_queue=1)
    started, running = now(), call(takes_s=5)
    assert (await call(timeout_s=1), now() - started, limiter.queued) == ("timeout", 1, 0)
    await running


@on_fake_clock
async def test_a_raised_limit_lets_waiting_calls_go():
    limiter, call = limited(max_concurrency=1, max_queue=9)
    calls = [call(takes_s=5) for _ in range(4)]
    await asyncio.sleep(1)
    limiter.configure(Policy(max_concurrency=3, max_queue=9))
    assert (limiter.running, limiter.queued) == (3, 1)
    await asyncio.gather(*calls)


@pytest.mark.parametrize("seed", range(20))
@on_fake_clock
async def test_no_slot_is_lost_to_timeouts_and_cancellations(seed):
    chance = random.Random(seed)
    limiter, call = limited(max_concurrency=3, max_queue=10)
    calls = []
    for _ in range(200):
        calls.append(call(takes_s=chance.randint(0, 8), timeout_s=chance.randint(1, 6)))
        await asyncio.sleep(chance.randint(0, 1))
        chance.choice(calls[-20:]).cancel()
        assert limiter.running <= 3
    await asyncio.wait(calls)
    assert (limiter.running, limiter.queued) == (0, 0)


@on_fake_clock
async def test_a_rate_limit_allows_its_burst_then_its_rate():
    limiter, call = limited(rate_limit=RateLimit(per_second=2, burst=3))
    assert [await call() for _ in range(4)] == ["ok", "ok", "ok", "rate_limited"]
    limiter.configure(Policy(rate_limit=RateLimit(per_second=2, burst=3)))  # as a reload does
    await asyncio.sleep(0.5)
    assert [await call() for _ in range(2)] == ["ok", "rate_limited"]


@on_fake_clock
async def test_no_caller_takes_the_whole_queue():
    limiter, call = limited(max_concurrency=1, max_queue=10)
    started, flood = now(), [call(takes_s=1, caller="rude") for _ in range(11)]
    assert (await call(takes_s=1, caller="good"), now() - started) == ("ok", 3)
    assert await asyncio.gather(*flood) == ["ok"] * 10 + ["overloaded"]
    assert (limiter.running, limiter.queued) == (0, 0)
