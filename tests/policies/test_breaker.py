import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cordis_harness.policies import keyed_breaker
from cordis_harness.policies.breaker import Breaker, BreakerRule
from cordis_harness.policies.keyed_breaker import KeyTemplate, MethodBreakers
from tests.policies.scripted import new_call, outcome, plugin
from tests.support.virtual_time import now, on_fake_clock

RULE = BreakerRule(threshold=3, cooldown_s=10)


def guarded(key="m", rule=RULE):
    breakers = MethodBreakers(lambda state: None)
    breakers.configure(rule, KeyTemplate(key))
    service = breakers.wrap(plugin, now)

    async def call(ending="ok", city=None, **options):
        return await outcome(service, new_call(ending, params={"city": city}, **options))

    call.breakers = breakers
    return call


async def trip(call, **options):
    assert [await call("failed", **options) for _ in range(3)] == ["failed"] * 3


@on_fake_clock
async def test_it_opens_on_failures_in_a_row_and_closes_on_a_good_probe():
    call = guarded()
    for ending in ["failed", "failed", "ok"] * 3:
        assert await call(ending) == ending
    await trip(call)
    await asyncio.sleep(9.9)
    assert await call() == "circuit_open"
    await asyncio.sleep(0.2)
    assert [await call("failed"), await call()] == ["failed", "circuit_open"]
    await asyncio.sleep(10.1)
    assert [await call(), await call("failed"), await call()] == ["ok", "failed", "ok"]


@pytest.mark.parametrize("ending", ["refused", "busy", "shortened"])
@on_fake_clock
async def test_what_is_not_the_plugins_fault_never_counts(ending):
    call = guarded()
    assert {await call(ending) for _ in range(50)} == {ending}


@pytest.mark.parametrize("key", ["m", "m.{city}"])
@on_fake_clock
async def test_exactly_one_probe_goes_and_a_cancelled_one_frees_its_place(key):
    call = guarded(key)
    await trip(call)
    await asyncio.sleep(11)
    abandoned = asyncio.create_task(call(takes_s=5))
    await asyncio.sleep(1)
    assert await call() == "circuit_open"
    abandoned.cancel()
    await asyncio.sleep(0.001)
    endings = await asyncio.gather(*(call(takes_s=0.3) for _ in range(50)))
    assert sorted(endings) == ["circuit_open"] * 49 + ["ok"]


@on_fake_clock
async def test_a_late_success_does_not_close_it():
    call = guarded()
    slow = asyncio.create_task(call(takes_s=1))
    await trip(call)
    assert [await slow, await call()] == ["ok", "circuit_open"]


@on_fake_clock
async def test_a_ratio_needs_twenty_calls_within_its_window():
    call = guarded(rule=BreakerRule(threshold=0.3, window_s=60))
    assert {await call("failed") for _ in range(19)} == {"failed"}
    await asyncio.sleep(61)
    for ending in ["ok"] * 14 + ["failed"] * 6:
        assert await call(ending) == ending
    assert await call() == "circuit_open"


@on_fake_clock
async def test_one_bad_key_leaves_the_others_alone():
    call = guarded("weather.{city}")
    await trip(call, city="杭州 🌧")
    assert [await call(city="杭州 🌧"), await call(city="Oslo")] == ["circuit_open", "ok"]
    assert list(call.breakers.not_closed(now())) == [("weather.杭州 🌧", "open")]


@on_fake_clock
async def test_many_keys_failing_with_no_success_between_open_the_method():
    call = guarded("{city}")
    for city in range(19):
        await call("failed", city)
    assert await call(city="good") == "ok"
    assert {await call("failed", city) for city in range(100, 120)} == {"failed"}
    assert await call(city="good") == "circuit_open"
    await asyncio.sleep(11)
    assert [await call(city="good"), await call(city="other")] == ["ok", "ok"]


@on_fake_clock
async def test_a_key_that_a_caller_names_touches_no_one_else():
    call = guarded()
    for key in range(30):
        await trip(call, breaker_key=str(key))
    assert await call(breaker_key="0") == "circuit_open"
    assert [await call(), await call(breaker_key="0", caller="other")] == ["ok", "ok"]
    await trip(call)
    assert await call(breaker_key="fresh") == "circuit_open"


@on_fake_clock
async def test_the_key_table_is_bounded_and_keeps_open_keys(monkeypatch):
    monkeypatch.setattr(keyed_breaker, "MAX_KEYS", 100)
    call = guarded("{city}")
    await trip(call, city="bad")
    for city in range(1000):
        await call("failed", city="x" * 5000 + str(city))
        await call(city="good")
    assert len(call.breakers._by_key) == 100
    assert max(len(part) for key in call.breakers._by_key for part in key) < 200
    assert await call(city="bad") == "circuit_open"


json_values = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
)


@given(st.text("{}.ab \\1", max_size=12), st.dictionaries(st.sampled_from("ab"), json_values))
def test_any_template_gives_a_steady_key_for_any_params(text, params):
    template = KeyTemplate(text)
    key = template.key(params)
    assert key == template.key(dict(reversed(params.items())))
    assert all(part in template.show(key) for part in key)


steps = st.one_of(
    st.just(("start", None)),
    st.tuples(st.just("end"), st.sampled_from([True, False, None])),
    st.tuples(st.just("wait"), st.floats(0, 15)),
)


@given(st.lists(steps, max_size=150), st.sampled_from([1, 3, 0.3]))
def test_however_calls_interleave_there_is_one_probe_and_it_never_sticks(script, threshold):
    rule, breaker, clock, running = BreakerRule(threshold, cooldown_s=10), Breaker(), 0.0, []
    for step, value in script:
        if step == "wait":
            clock += value
        elif step == "start" and not breaker.refuses(rule, clock):
            assert breaker.opened_at is None or clock - breaker.opened_at >= 10
            running.append(breaker.admit())
        elif step == "end" and running:
            breaker.record(rule, clock, value, running.pop(0))
        assert sum(running) <= 1
    for is_probe in running:
        breaker.record(rule, clock, None, is_probe)
    assert not breaker.refuses(rule, clock + 11)
    breaker.record(rule, clock + 11, False, breaker.admit())
    assert breaker.state(rule, clock + 11) == "closed"


@on_fake_clock
async def test_callers_who_name_keys_get_one_probe_of_the_method_between_them():
    call = guarded()
    await trip(call)
    await asyncio.sleep(11)
    endings = await asyncio.gather(*(call(breaker_key=str(n), takes_s=1) for n in range(30)))
    assert (endings.count("ok"), await call()) == (1, "ok")
