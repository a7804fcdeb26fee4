"""Attempts, deadlines and blame, through every policy, on the fake clock."""

import asyncio

import pytest

from cordis_harness.catalog.replica import Status
from cordis_harness.core.failure import Blame
from tests.policies.scripted import FAILURES
from tests.support.in_process import Stack
from tests.support.virtual_time import now, on_fake_clock

THREE = {"failure_threshold": 3, "timeout_ms": 600_000}


@on_fake_clock
async def test_no_hidden_timeout_is_shorter_than_the_configured_one():
    stack = await Stack(timeout_ms=3_600_000)
    stack.backends[0].delay_s = 3599
    assert (await stack.call()).value == "r0"


@on_fake_clock
async def test_the_deadline_covers_every_retry_and_cancels_the_request():
    stack = await Stack(timeout_ms=500, retry_count=5, idempotent=True)
    [backend], started = stack.backends, now()
    backend.delay_s = 60
    failure = await stack.call()
    assert (failure.kind, failure.maybe_executed) == ("timeout", True)
    assert (backend.hits, backend.cancelled, now() - started) == (1, 1, pytest.approx(0.5))


@pytest.mark.parametrize(("idempotent", "hits"), [(True, 3), (False, 1)])
@on_fake_clock
async def test_an_attempt_timeout_leaves_time_to_retry_a_read_but_never_a_write(idempotent, hits):
    stack = await Stack(attempt_timeout_ms=1000, idempotent=idempotent)
    stack.backends[0].delay_s = 60
    assert (await stack.call()).maybe_executed
    assert stack.backends[0].hits == hits


@on_fake_clock
async def test_no_fallback_hides_a_write_that_timed_out():
    stack = await Stack(attempt_timeout_ms=700, fallback=["empty"])
    stack.backends[0].delay_s = 60
    assert (await stack.call()).maybe_executed


@on_fake_clock
async def test_a_fallback_that_needs_no_call_answers_after_the_deadline():
    stack = await Stack(timeout_ms=200, idempotent=True, fallback=["skip"])
    stack.backends[0].delay_s = 60
    reply = await stack.call()
    assert (reply.value, reply.fallback["cause"]) == (None, "timeout")


@on_fake_clock
async def test_a_write_that_was_not_delivered_goes_to_another_replica():
    stack = await Stack(replicas=2, circuit_breaker=THREE)
    stack.backends[0].failure = FAILURES["unreachable"]
    assert {(await stack.call()).value for _ in range(50)} == {"r1"}
    assert stack.backends[0].hits > 0


@on_fake_clock
async def test_after_the_cooldown_one_of_fifty_calls_is_the_probe():
    stack = await Stack(circuit_breaker={"failure_threshold": 1, "timeout_ms": 100})
    [backend] = stack.backends
    backend.failure = FAILURES["failed"]
    assert [(await stack.call()).kind for _ in range(2)] == ["plugin_error", "circuit_open"]
    backend.failure = None
    await asyncio.sleep(0.1)
    results = await asyncio.gather(*(stack.call() for _ in range(50)))
    assert [getattr(r, "kind", "ok") for r in results] == ["ok"] + ["circuit_open"] * 49
    assert (await stack.call()).value == "r0"


@pytest.mark.parametrize(("delay_s", "ending"), [(5, None), (0.4, "failed")])
@on_fake_clock
async def test_a_time_that_the_caller_shortened_opens_no_breaker(delay_s, ending):
    stack = await Stack(circuit_breaker=THREE)
    [backend] = stack.backends
    backend.delay_s, backend.failure = delay_s, FAILURES.get(ending)
    assert {(await stack.call(timeout_ms=600)).blame for _ in range(8)} == {Blame.NOBODY}
    backend.failure = None
    assert (await stack.call()).value == "r0"


@on_fake_clock
async def test_the_plugins_own_timeouts_open_its_breaker():
    stack = await Stack(timeout_ms=600, circuit_breaker=THREE)
    stack.backends[0].delay_s = 5
    assert [(await stack.call()).kind for _ in range(4)] == ["timeout"] * 3 + ["circuit_open"]


@on_fake_clock
async def test_a_frozen_replica_is_blamed_and_not_its_method():
    stack = await Stack(replicas=2, timeout_ms=1000, circuit_breaker=THREE)
    stack.backends[0].is_frozen = True
    results = await asyncio.gather(*(stack.call() for _ in range(20)))
    assert [getattr(r, "blame", None) for r in results].count(Blame.REPLICA) >= 5
    assert (await stack.call()).value == "r1"


@on_fake_clock
async def test_a_replica_that_turns_slow_is_degraded_until_it_is_fast_again():
    stack = await Stack(idempotent=True, fallback=["skip"])

    async def causes_at(delay_s, seconds):
        stack.backends[0].delay_s, calls = delay_s, []
        for _ in range(seconds * 50):
            calls.append(asyncio.create_task(stack.call()))
            await asyncio.sleep(0.02)
        causes = {(r.fallback or {}).get("cause") for r in await asyncio.gather(*calls)}
        return causes, stack.plugin.status(now())[0]

    assert await causes_at(0.05, 10) == ({None}, Status.READY)
    assert await causes_at(2, 10) == ({None, "degraded"}, Status.DEGRADED)
    assert (await causes_at(0.05, 40))[1] is Status.READY


@on_fake_clock
async def test_an_error_in_the_gateway_is_an_outcome_that_says_the_call_was_sent():
    stack = await Stack()
    stack.backends[0].failure = ZeroDivisionError
    failure = await stack.call()
    assert (failure.kind, failure.status, failure.maybe_executed) == ("internal_error", 500, True)


@pytest.mark.parametrize(("breaker", "share"), [({}, 0.73), ({"sensitivity": 0.4}, 0.88)])
@on_fake_clock
async def test_the_sensitivity_sets_how_much_is_diverted(breaker, share):
    stack = await Stack(circuit_breaker=breaker)
    for stack.backends[0].delay_s in (0.1, 0.5):
        for _ in range(200):
            await stack.call()
    watch = stack.plugin.pool.ready[0].latency["m"]
    assert watch.diverted_share(now()) == pytest.approx(share, abs=0.01)
