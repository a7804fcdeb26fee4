"""The recorder's memory, with no server around it."""

import gc
import itertools
import json
import logging
import math
import os
import random
import sys
import time
from bisect import bisect_left

import pytest

from cordis_harness.audit.segments import Segment
from cordis_harness.catalog.targets import unknown_method
from cordis_harness.core.call import Reply
from cordis_harness.core.events import Refused
from cordis_harness.core.failure import Blame, Failure
from cordis_harness.core.principal import Principal
from cordis_harness.core.target import Target
from cordis_harness.dashboard import audited, errors, history
from cordis_harness.dashboard.pipeline_view import mark_slowest_path
from cordis_harness.dashboard.window import RANGES, Window
from cordis_harness.policies.breaker import BreakerRule
from cordis_harness.policies.keyed_breaker import KeyTemplate, MethodBreakers
from cordis_harness.telemetry.callers import MAX_PAIRS, OTHER_CALLERS, Callers
from cordis_harness.telemetry.recorder import Recorder
from cordis_harness.telemetry.tally import BOUNDS, Tally
from cordis_harness.telemetry.traces import MAX_PINNED_SPANS, MAX_RECENT, MAX_SPANS
from cordis_runtime.logs import LogWriter
from tests.support.in_process import make_call


@pytest.fixture
def recorder():
    logging.getLogger("cordis.calls").setLevel("ERROR")
    with open(os.devnull, "w") as nowhere:
        writer = LogWriter(nowhere.fileno())
        yield Recorder(writer)
        writer.finish()
    logging.getLogger("cordis.calls").setLevel("NOTSET")


def served(recorder, name, service, kind="method"):
    return recorder.layer(Target(name, unknown_method(), service, kind=kind), service)


def new_call(**params):
    return make_call(params, started=time.monotonic())


async def answer(call):
    if call.request.params.get("fail"):
        raise Failure("timeout", "too slow")
    return Reply(call.request.params)


@pytest.mark.parametrize("median_s", [0.002, 0.04, 0.9, 12])
def test_the_p95_is_near_the_true_one(median_s):
    draw, tally = random.Random(1), Tally()
    samples = sorted(draw.lognormvariate(math.log(median_s), 0.6) for _ in range(5000))
    for seconds in samples:
        tally.add(1000, seconds, "success")
    p95_s = Window(10, 1000).figures(tally)["p95_ms"] / 1000
    assert p95_s == pytest.approx(samples[4750], rel=0.02)


@pytest.mark.parametrize("seconds", [0.0001, 0.21, 4000])
def test_the_p95_of_a_steady_method_is_not_its_buckets_bound(seconds):
    tally = Tally()
    tally.add(1000, seconds, "success")
    assert 0.94 < Window(10, 1000).figures(tally)["p95_ms"] / 1000 / seconds <= 1


async def test_each_range_holds_just_its_own_calls():
    tally = Tally()
    for second in range(7200):
        tally.add(second, 0.01, *(("error", "timeout") if second % 10 == 0 else ("success",)))
    for step_s in RANGES.values():
        row = await Window(step_s, 7199.5).row([tally.timeline])
        assert [cell["calls"] for cell in row["cells"]] == [step_s] * 30
        assert row["errors"] == row["calls"] / 10
    assert Window(10, 7500).figures(tally)["calls"] == 0
    assert Window(120, 7500).figures(tally)["calls"] == 27 * 120


async def test_memory_stops_growing(recorder):
    method = served(recorder, "plugin", answer)
    numbers = itertools.count()

    async def blocks_after(rounds):
        for n in itertools.islice(numbers, rounds):
            recorder.on_refused(Refused(None, Failure("not_found", f"no {n}"), str(n)))
            await method(new_call(key=n))
            await method(new_call().child("a parent that never ends", None, {}, 0, None))
            with pytest.raises(Failure):
                await method(new_call(key=n, fail=True))
        gc.collect()
        return sys.getallocatedblocks()

    filled = await blocks_after(11_000)
    assert await blocks_after(20_000) - filled < 2000


async def test_an_error_outlives_a_flood_of_successes(recorder):
    method = served(recorder, "plugin", answer)
    with pytest.raises(Failure):
        await method(failing := new_call(fail=True))
    for _ in range(2 * MAX_RECENT):
        await method(new_call())
    (leaf,) = errors.view(recorder, Window(10, time.monotonic()))["calls"]["leaves"]
    assert (leaf["kind"], leaf["counts"]) == ("timeout", {"error": 1})
    assert [trace["trace_id"] for trace in leaf["traces"]] == [failing.request.trace_id]
    assert len(history.search(recorder.traces, failing.request.trace_id)) == 1


async def test_a_huge_run_is_cut_short_but_keeps_its_error(recorder):
    method = served(recorder, "plugin", answer)

    async def run(call):
        for n in range(1000):
            await method(call.child("many", None, {"fail": n == 999}, time.monotonic(), None))

    with pytest.raises(Failure):
        await served(recorder, "many", run, "pipeline")(new_call())
    (trace,) = recorder.traces.runs_of("many")
    assert len(trace) <= MAX_SPANS + 3
    assert history.headlines(recorder.traces, [trace])[0]["calls"] == 1001
    assert [(r.plugin, r.kind) for r in trace[-2:]] == [("plugin", "timeout"), ("many", "timeout")]


def test_the_bottleneck_is_on_the_slowest_path():
    nodes = [
        {"id": "alone", "after": [], "p95_ms": 500},
        {"id": "first", "after": [], "p95_ms": 400},
        {"id": "second", "after": ["first"], "p95_ms": 300},
        {"id": "skipped", "after": ["alone", "second"], "p95_ms": None},
    ]
    mark_slowest_path(nodes)
    assert [node["id"] for node in nodes if node.get("is_bottleneck")] == ["first"]


def test_close_nodes_are_told_apart():
    """Both lie in one bucket of the metrics, and the faster has the slowest single call."""
    nodes = []
    for name, usual_s, slowest_s in [("faster", 0.31, 0.49), ("slower", 0.36, 0.37)]:
        tally = Tally()
        for seconds in [usual_s] * 99 + [slowest_s]:
            tally.add(1000, seconds, "success")
        nodes.append({"id": name, "after": []} | Window(10, 1000).figures(tally))
    mark_slowest_path(nodes)
    assert [node["id"] for node in nodes if node.get("is_bottleneck")] == ["slower"]


def test_the_metrics_buckets_keep_their_bounds():
    for seconds in [0, *BOUNDS, *(math.nextafter(bound, math.inf) for bound in BOUNDS)]:
        tally = Tally()
        tally.add(0, seconds, "success")
        assert tally.buckets.index(1) == bisect_left(BOUNDS, seconds)


def test_usage_is_bounded_and_loses_no_call():
    callers = Callers()
    for n in range(10 * MAX_PAIRS):
        callers.timeline((f"caller {n}", "plugin", "method"), 1000).add(1000, 0, 0, None)
    assert len(callers.timelines) <= 2 * MAX_PAIRS + 1
    assert OTHER_CALLERS in {name for name, _, _ in callers.timelines}
    assert Window(10, 1000).sum(*callers.timelines.values()).calls == 10 * MAX_PAIRS
    callers.timeline(newcomer := ("newcomer", "plugin", "method"), 5000)
    assert list(callers.timelines) == [newcomer]


async def test_what_was_shown_is_kept_within_a_bound(recorder):
    method = served(recorder, "plugin", answer)
    for _ in range(MAX_PINNED_SPANS + 1000):
        await method(new_call())
        recorder.traces.pin([recorder.traces.recent[-1]])
    assert len(list(recorder.traces.pinned)) == MAX_PINNED_SPANS


async def test_the_audit_log_is_searched_in_steps_past_a_damaged_file(tmp_path, monkeypatch):
    monkeypatch.setattr(audited, "STEP_BYTES", 1)
    wanted, search = "a" * 32, audited.AuditSearch(tmp_path)
    for seq, trace_id in enumerate([wanted, wanted, "b" * 32, "c" * 32]):
        line = json.dumps({"seq": seq, "trace_id": trace_id}, separators=(",", ":"))
        Segment(tmp_path, seq).plain.write_text(f"{line}\n{line[:-1]}")
    Segment(tmp_path, 0).compress()
    Segment(tmp_path, 9).packed.write_text("damaged")
    steps = [await search.step(wanted, None)]
    while steps[-1]["next"] is not None:
        steps.append(await search.step(wanted, steps[-1]["next"]))
    assert [[record["seq"] for record in step["records"]] for step in steps] == [[], [], [1], [0]]
    assert steps[0]["unreadable"] == 1


async def test_a_users_own_circuit_is_listed_without_the_user():
    breakers = MethodBreakers(lambda state: None)
    breakers.configure(BreakerRule(threshold=1), KeyTemplate("city.{city}"))

    async def failing(call):
        raise Failure("timeout", "too slow", blame=Blame.PLUGIN)

    call = new_call(city="Lyon")
    call.amend(principal=Principal(call.caller.name, "alice"))
    with pytest.raises(Failure):
        await breakers.wrap(failing, lambda: 0, per_user=lambda: True)(call)
    assert list(breakers.private_not_closed(0)) == [(call.caller.name, None, "open")]
