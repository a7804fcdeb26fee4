import asyncio

import msgspec
import pytest

from cordis_harness.config.policy import Fallback
from cordis_harness.core.call import Reply
from cordis_harness.core.target import Target
from cordis_harness.policies.cache import ResultCache
from cordis_harness.policies.fallback import Diverted, FallbackChain, with_fallback
from cordis_protocol.contract import Method, MethodSpec
from tests.policies.scripted import FAILURES, new_call, outcome
from tests.support.in_process import FixedTargets
from tests.support.virtual_time import on_fake_clock

CACHE = {"cache": {"max_age_s": 60}}


class Primary:
    """With one backup. The attributes `ending` and `backup_ending` script them."""

    def __init__(self, *steps, idempotent=True, **terms):
        self.ending, self.backup_ending = "fresh", "backed up"
        method = Method(
            MethodSpec(name="m", input_schema={"type": "object"}, output_schema={}, **terms)
        )
        backup = Target(
            "backup", method, lambda call: self._end(self.backup_ending, call), idempotent
        )
        primary = Target("primary", method, None, idempotent)
        shared = FixedTargets(backup).shared
        chain = FallbackChain(msgspec.convert(steps, list[Fallback]), primary, shared)
        self.service = with_fallback(lambda call: self._end(self.ending, call), chain)

    async def call(self, ending, **options):
        self.ending = ending
        return await outcome(self.service, new_call(**options))

    async def _end(self, ending, call):
        if ending == "slow" and call.has_fallback:
            raise Diverted
        if ending in FAILURES:
            raise FAILURES[ending]()
        return Reply(ending)


@pytest.mark.parametrize(
    ("step", "value", "strategy"),
    [
        ("empty", {}, "empty"),
        ("skip", None, "skip"),
        ({"value": None}, None, "value"),
        ({"plugin": "backup"}, "backed up", "plugin"),
    ],
)
@on_fake_clock
async def test_an_answer_is_marked_with_its_strategy_and_cause(step, value, strategy):
    primary = Primary(step)
    primary.ending = "failed"
    reply = await primary.service(new_call())
    named = {"backup": "backup/m"} if strategy == "plugin" else {}
    assert reply.fallback == {"strategy": strategy, "cause": "plugin_error", **named}
    assert reply.value == value


@on_fake_clock
async def test_steps_are_tried_in_order_and_a_backup_needs_time():
    primary = Primary({"plugin": "absent"}, {"plugin": "backup"}, CACHE, "empty")
    assert await primary.call("failed") == "backed up"
    assert await primary.call("shortened", timeout_s=0) == {}
    primary.backup_ending = "unreachable"
    assert [await primary.call("fresh"), await primary.call("failed")] == ["fresh", "fresh"]


@on_fake_clock
async def test_refusals_and_uncertain_writes_are_never_replaced():
    assert await Primary("empty").call("refused") == "refused"
    writer = Primary({"plugin": "backup"}, "empty", idempotent=False)
    assert [await writer.call("lost"), await writer.call("unreachable")] == ["lost", "backed up"]
    for writer.backup_ending in ("lost", "refused"):
        assert await writer.call("unreachable") == writer.backup_ending


@pytest.mark.parametrize(
    "other", [{"caller": "other"}, {"context": {"user_id": "u2"}}, {"params": {"q": 2}}]
)
@on_fake_clock
async def test_a_cached_result_goes_only_to_the_same_question_from_the_same_asker(other):
    primary = Primary(CACHE)
    await primary.call("fresh")
    assert [await primary.call("failed", **other), await primary.call("failed")] == [
        "failed",
        "fresh",
    ]


@pytest.mark.parametrize(("terms", "kept_s"), [({}, 60), ({"data_retention_policy": "10s"}, 10)])
@on_fake_clock
async def test_the_cache_keeps_to_its_age_and_to_the_retention_policy(terms, kept_s):
    primary = Primary(CACHE, **terms)
    await primary.call("fresh")
    await asyncio.sleep(kept_s - 1)
    assert await primary.call("failed") == "fresh"
    await asyncio.sleep(2)
    assert await primary.call("failed") == "failed"


@on_fake_clock
async def test_a_write_is_never_cached():
    writer = Primary(CACHE, idempotent=False)
    assert [await writer.call("fresh"), await writer.call("unreachable")] == [
        "fresh",
        "unreachable",
    ]


@on_fake_clock
async def test_a_diverted_call_goes_through_when_it_has_nowhere_else_to_go():
    assert await Primary("empty").call("slow") == {}
    assert await Primary(CACHE).call("slow") == "slow"
    assert await Primary("empty", idempotent=False).call("slow") == "slow"
    assert await Primary({"plugin": "backup"}, idempotent=False).call("slow") == "backed up"


def test_the_cache_is_bounded_in_bytes_and_lets_go_on_time():
    cache = ResultCache(max_bytes=100_000)
    for key in range(1000):
        cache.put(str(key), b"x" * 1000, now=0, keep_s=10)
    assert 90_000 < cache.size <= 100_000
    assert (cache.get("0", 1), cache.get("999", 1)) == (None, (b"x" * 1000, 1))
    cache.drop_expired(10)
    assert cache.size == 0
