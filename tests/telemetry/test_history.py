"""The recorder's memory, with no server around it."""

import gc
import itertools
import logging
import math
import os
import random
import sys
import time

import pytest

from cordis_harness.catalog.targets import unknown_method
from cordis_harness.core.call import Reply
from cordis_harness.core.events import Refused
from cordis_harness.core.failure import Failure
from cordis_harness.core.target import Target
from cordis_harness.dashboard import history
from cordis_harness.dashboard.pipeline_view import mark_slowest_path
from cordis_harness.telemetry.recorder import Recorder
from cordis_harness.telemetry.tally import Tally
from cordis_harness.telemetry.traces import MAX_RECENT, MAX_SPANS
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
    p95_s = history.Window(10, 1000).figures(tally)["p95_ms"] / 1000
    assert p95_s == pytest.approx(samples[4750], rel=0.12)


@pytest.mark.parametrize("seconds", [0.0001, 0.21, 4000])
def test_the_p95_of_a_steady_method_is_not_its_buckets_bound(seconds):
    tally = Tally()
    tally.add(1000, seconds, "success")
    assert 0.94 < history.Window(10, 1000).figures(tally)["p95_ms"] / 1000 / seconds <= 1


def test_each_range_holds_just_its_own_calls():
    tally = Tally()
    for second in range(7200):
        tally.add(second, 0.01, *(("error", "timeout") if second % 10 == 0 else ("success",)))
    for step_s in history.RANGES.values():
        row = history.Window(step_s, 7199.5).row(tally.timeline)
        assert [cell["calls"] for cell in row["cells"]] == [step_s] * 30
        assert row["errors"] == row["calls"] / 10
    assert history.Window(10, 7500).figures(tally)["calls"] == 0
    assert history.Window(120, 7500).figures(tally)["calls"] == 27 * 120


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
    (leaf,) = history.errors(recorder, history.Window(10, time.monotonic()))["leaves"]
    assert (leaf["kind"], leaf["counts"]) == ("timeout", {"error": 1})
    assert [trace["trace_id"] for trace in leaf["traces"]] == [failing.request.trace_id]
    assert len(history.recent_traces(recorder, failing.request.trace_id)) == 1


async def test_a_huge_run_is_cut_short_but_keeps_its_error(recorder):
    method = served(recorder, "plugin", answer)

    async def run(call):
        for n in range(1000):
            await method(call.child("many", None, {"fail": n == 999}, time.monotonic(), None))

    with pytest.raises(Failure):
        await served(recorder, "many", run, "pipeline")(new_call())
    (trace,) = recorder.traces.runs_of("many")
    assert len(trace) <= MAX_SPANS + 1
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
