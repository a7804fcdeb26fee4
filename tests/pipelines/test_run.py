"""The executor, on a fake clock."""

import asyncio
import gc
import random
import weakref
from decimal import Decimal

import pytest

from cordis_harness.core.call import Reply
from cordis_harness.core.failure import Blame, Failure
from cordis_runtime import memory
from tests.pipelines.bench import Bench, broken, edges, node, object_of, statuses
from tests.support.virtual_time import now, on_fake_clock

SKIPPED = node("b", condition="false")


@on_fake_clock
async def test_a_node_starts_as_soon_as_its_own_predecessors_end(bench):
    start = now()
    reply = await bench.run(
        node("slow", "sleep", {"s": 5}),
        node("quick", "sleep", {"s": 1}),
        node("next", "sleep", {"s": "$.quick.output.s"}),
    )
    assert {call.request.node.id: call.started - start for call in bench.calls} == {
        "slow": 0,
        "quick": 0,
        "next": 1,
    }
    assert now() - start == 5
    assert reply.value == {"slow": {"s": 5}, "next": {"s": 1}}
    assert reply.nodes["quick"] == {"status": "success", "output": {"s": 1}, "duration_ms": 1000}


@pytest.mark.parametrize(
    "value",
    [
        7,
        False,
        None,
        [1],
        "007",
        2**64 + 1,
        Decimal("0.10000000000000000001"),
        "a\0b",
        "$.a.output",
    ],
)
@on_fake_clock
async def test_a_value_is_passed_along_as_the_very_same_object(bench, value):
    reply = await bench.run(
        node("a", mapping={"v": "$.v"}),
        node("b", mapping={"w": ["$.a.output.v"]}),
        output="$.b.output.w[0]",
        given={"v": value},
    )
    assert reply.value is value


@on_fake_clock
async def test_literals_escapes_and_expressions_mix(bench):
    mapping = {"a": "$$5", "b": {"c": [1, "x $.n", {"$expr": "1 + $.n"}]}, "d": "$.context.who"}
    reply = await bench.run(node("a", mapping=mapping), given={"n": 2}, context={"who": "li"})
    assert reply.value == {"a": "$5", "b": {"c": [1, "x $.n", 3]}, "d": "li"}


@on_fake_clock
async def test_what_follows_a_skipped_node(bench):
    bench.method("needs", takes=object_of("x", x={}))
    bench.method("takes", takes=object_of(x={}))
    reads = {"x": "$.b.output.x", "y": 1}
    failure = await bench.run(
        SKIPPED,
        node("by_condition", condition="$.b.output.x > 0"),
        node("by_list", for_each="$.b.output.x"),
        node("by_edge"),
        node("optional", "takes", reads, on_skipped_input="skip"),
        node("required", "needs", reads),
        node("covered", "needs", reads, fallback_strategy="empty"),
        node("skips", "needs", reads, on_skipped_input="skip"),
        node("chooses", mapping={"x": "$.b.status == 'success' ? $.b.output.x : 0"}),
        edges=edges(("b", "by_edge")),
    )
    assert statuses(failure) == {
        "b": "skipped",
        "by_condition": "skipped",
        "by_list": "skipped",
        "by_edge": "success",
        "optional": "success",
        "required": "error",
        "covered": "fallback",
        "skips": "skipped",
        "chooses": "success",
    }
    assert (failure.kind, failure.data["node"]) == ("invalid_params", "required")
    assert failure.nodes["optional"]["output"] == {"y": 1}
    assert failure.nodes["chooses"]["output"] == {"x": 0}


@pytest.mark.parametrize(
    ("confidence", "last"), [(0.9, "success"), (1, "success"), (0.85, "error")]
)
@on_fake_clock
async def test_a_file_with_only_nodes_is_ordered_by_its_references(bench, confidence, last):
    bench.method("voice_to_text_v2", lambda params: {"text": "hi", "confidence": confidence})
    for name in ("text_sentiment", "text_summary"):
        bench.method(name, takes=object_of("text", text="string"))
    bench.define(
        text="""nodes:
  - id: asr
    capability: voice_to_text_v2
    input_mapping: {audio_blob: $.raw_audio}
  - id: sentiment
    capability: text_sentiment
    input_mapping: {text: $.asr.output.text}
    condition: $.asr.output.confidence > 0.85  # 置信度
  - id: summary
    capability: text_summary
    input_mapping: {text: $.sentiment.output.text}
"""
    )
    assert statuses(await bench.run(given={"raw_audio": "AA=="}))["summary"] == last


@on_fake_clock
async def test_a_skipped_end_gives_no_output(bench):
    assert (await bench.run(SKIPPED)).value is None
    assert (await bench.run(SKIPPED, node("a"))).value == {"a": {}}


@on_fake_clock
async def test_an_absent_field_is_left_out_only_where_a_schema_makes_it_optional(bench):
    bench.method("takes", takes=object_of(x={}), gives=object_of(x={}))
    reply = await bench.run(
        node("a", "takes", {"x": "$.nope"}), node("b", mapping={"y": "$.a.output.x"})
    )
    assert reply.value == {}
    bench.method("lists", lambda params: [], gives={"type": "array", "items": {"type": "string"}})
    assert "no item 0" in (await bench.run(node("a", "lists"), output="$.a.output[0]")).message
    failure = await bench.run(node("a"), node("b", mapping={"x": "$.a.output.x"}))
    assert (
        failure.message == "Node 'b': The expression `$.a.output.x` failed: there is no field 'x'"
    )


@pytest.mark.parametrize("condition", ["$.nope > 1", "$.n", "$.n / 0 == 1", "$.n.size() > 0"])
@on_fake_clock
async def test_a_condition_that_fails_is_an_error_and_not_false(bench, condition):
    condition = condition.replace("$", "$.first.output")
    failure = await bench.run(node("first", mapping={"n": 1}), node("a", condition=condition))
    assert (statuses(failure)["a"], failure.data["expression"]) == ("error", condition)
    assert len(bench.calls) == 1


@on_fake_clock
async def test_the_first_error_fails_the_run_and_other_branches_finish(bench):
    failure = await bench.run(
        node("late", "sleep", {"s": 9}, timeout_ms=2000),
        node("bad", "broken"),
        node("after"),
        node("other", "sleep", {"s": 5}),
        edges=edges(("bad", "after")),
    )
    assert (failure.status, failure.data["node"]) == (502, "bad")
    assert statuses(failure) == {
        "late": "error",
        "bad": "error",
        "after": "error",
        "other": "success",
    }
    assert failure.nodes["after"]["error"]["data"] == {"kind": "plugin_error", "node": "bad"}
    assert "after" not in [call.request.node.id for call in bench.calls]


@pytest.mark.parametrize(
    ("strategy", "value"),
    [
        ("return_empty_list", []),
        ("empty", {}),
        ("skip", None),
        ({"value": 5}, 5),
        ([{"plugin": "broken"}, {"plugin": "echo"}, "skip"], {"k": 1}),
    ],
)
@pytest.mark.parametrize("fails", ["itself", "predecessor"])
@on_fake_clock
async def test_a_fallback_covers_the_node_and_its_predecessors(bench, strategy, value, fails):
    bench.method("last", broken)
    reply = await bench.run(
        node("a", "echo" if fails == "itself" else "broken"),
        node("b"),
        node("c", "last", {"k": 1}, fallback_strategy=strategy),
        edges=edges(("a", "b"), ("b", "c")),
    )
    assert (reply.value, reply.status, reply.nodes["c"]["status"]) == (
        value,
        "fallback",
        "fallback",
    )
    assert (reply.fallback["node"], reply.fallback["cause"]) == ("c", "plugin_error")


@on_fake_clock
async def test_a_fallback_on_one_branch_does_not_cover_another(bench):
    failure = await bench.run(
        node("a", "broken"),
        node("b", fallback_strategy="empty"),
        node("c"),
        edges=edges(("a", "b"), ("a", "c")),
    )
    assert isinstance(failure, Failure)
    assert statuses(failure) == {"a": "error", "b": "fallback", "c": "error"}


@on_fake_clock
async def test_a_backup_answers_after_the_node_timed_out(bench):
    reply = await bench.run(
        node("a", "sleep", {"s": 9}, timeout_ms=100, fallback_strategy={"plugin": "echo"})
    )
    assert reply.value == {"s": 9}
    assert reply.fallback == {
        "strategy": "plugin",
        "cause": "timeout",
        "node": "a",
        "message": "Node 'a': late",
        "maybe_executed": True,
    }


@on_fake_clock
async def test_a_cache_answers_only_the_same_params(bench):
    answers = [lambda params: "fresh", broken, broken]
    bench.method("flaky", lambda params: answers.pop(0)(params))
    bench.define(node("a", "flaky", {"k": "$.k"}, fallback_strategy={"cache": {}}))
    await bench.run(given={"k": 1})
    again = await bench.run(given={"k": 1})
    assert (again.value, again.fallback["strategy"]) == ("fresh", "cache")
    assert isinstance(await bench.run(given={"k": 2}), Failure)


@on_fake_clock
async def test_a_node_that_asks_about_an_error_runs_and_the_run_still_fails(bench):
    failure = await bench.run(
        node("a", "broken"),
        node("alert", condition="$.a.status == 'error'"),
        node("happy", condition="$.a.status == 'success'"),
    )
    assert failure.data["node"] == "a"
    assert statuses(failure) == {"a": "error", "alert": "success", "happy": "error"}


@on_fake_clock
async def test_the_deadline_of_a_run_ends_its_nodes_and_fixed_fallbacks_still_answer(bench):
    start = now()
    reply = await bench.run(
        node("a", "sleep", {"s": 1}),
        node("b", "sleep", {"s": 9}, timeout_ms=60_000),
        node("c", fallback_strategy="empty"),
        edges=edges(("a", "b"), ("b", "c")),
        timeout_ms=3000,
    )
    assert (now() - start, reply.fallback["cause"]) == (3, "timeout")
    assert bench.calls[1].shortened


@on_fake_clock
async def test_a_failed_run_that_wrote_is_never_safe_to_repeat(bench):
    bench.method("write", writes=True)
    needs_context = node("b", condition="$.a.output == {}", required_context_fields=["tenant"])
    order = edges(("a", "b"))
    harmless = await bench.run(node("a"), needs_context, edges=order)
    assert (harmless.kind, harmless.sent, harmless.blame) == (
        "missing_context",
        False,
        Blame.REQUEST,
    )
    wrote = await bench.run(node("a", "write"), needs_context, edges=order)
    assert (wrote.status, wrote.sent, wrote.maybe_executed) == (400, True, True)
    assert not wrote.may_repeat(idempotent=False)
    assert not bench.bind()["main"].idempotent


@on_fake_clock
async def test_for_each_keeps_order_and_bounds_concurrency(bench):
    start, waits = now(), [3, 1, 1, 1, 1]
    each = node("a", "sleep", {"s": "$.item"}, for_each="$.waits", max_concurrency=2)
    reply = await bench.run(each, given={"waits": waits})
    assert reply.value == [{"s": s} for s in waits]
    assert [call.started - start for call in bench.calls] == [0, 0, 1, 2, 3]
    assert (await bench.run(given={"waits": []})).value == []
    assert (await bench.run(given={"waits": "abc"})).kind == "invalid_params"
    assert (await bench.run(given={"waits": [0] * 10_001})).kind == "too_large"


@on_fake_clock
async def test_for_each_stops_at_a_failed_item_unless_a_backup_answers_it(bench):
    bench.method("picky", lambda params: broken(params) if params["n"] == 1 else "ok")
    each = node("a", "picky", {"n": "$.item"}, for_each=[0, 1, 2], max_concurrency=1)
    assert (await bench.run(each)).data["item"] == 1
    assert len(bench.calls) == 2
    backed = await bench.run(each | {"fallback_strategy": {"plugin": "echo"}})
    assert (backed.value, backed.status) == (["ok", {"n": 1}, "ok"], "fallback")
    assert (await bench.run(each | {"fallback_strategy": "return_empty_list"})).value == []


@on_fake_clock
async def test_for_each_does_not_multiply_the_cost_of_an_expression_without_bound(bench):
    given = {"text": "a" * 20_000_000, "items": ["a"] * 500}
    same = node("a", mapping={"x": "$.text.startsWith('a')"}, for_each="$.items")
    assert (await bench.run(same, given=given)).value == [{"x": True}] * 500
    each = node("a", mapping={"x": "$.text.startsWith($.item)"}, for_each="$.items")
    assert "cost too much in all" in (await bench.run(each, given=given)).message


@on_fake_clock
async def test_a_pipeline_is_a_node_of_another(bench):
    bench.define(node("x", mapping={"n": "$.n * 2"}), id="double")
    reply = await bench.run(node("a", "double", {"n": "$.item"}, for_each=[1, 2]))
    assert reply.value == [{"n": 2}, {"n": 4}]
    assert bench.calls[0].request.intent_trace == ("http", "main", "double")


@on_fake_clock
async def test_a_declared_input_schema_is_enforced_before_any_node(bench):
    schema = object_of("n", n="integer")
    failure = await bench.run(node("a", fallback_strategy="empty"), input_schema=schema)
    assert (failure.kind, failure.data["path"], bench.calls) == ("invalid_params", "/n", [])


@on_fake_clock
async def test_the_context_that_a_pipeline_requires_is_asked_for_before_any_node(bench):
    bench.define(node("a", fallback_strategy="empty"), required_context_fields=["team"])
    assert ((await bench.run()).kind, bench.calls) == ("missing_context", [])
    assert (await bench.run(context={"team": "a"})).status == "success"


@pytest.mark.parametrize(
    "faulty",
    [
        node("a", "broken", {"v": "$.v"}),
        node("a", "broken", {"v": "$.v"}, for_each=[1, 2], fallback_strategy="empty"),
        node("a", condition="$.absent > 1"),
        node("a", condition="$.absent > 1 || true"),
        node("a", mapping={"x": "$.absent"}, fallback_strategy=[{"plugin": "echo"}, "skip"]),
    ],
)
@on_fake_clock
async def test_a_run_lets_go_of_its_data_without_the_cycle_collector(bench, request, faulty):
    large = {"stands for a recording"}
    alive = weakref.ref(large)
    gc.disable()
    request.addfinalizer(gc.enable)
    await bench.run(faulty, given={"v": large})
    await asyncio.sleep(0)
    bench.calls.clear()
    del large
    assert alive() is None


@on_fake_clock
async def test_cancelling_a_run_cancels_its_nodes_and_starts_no_more(bench):
    running = asyncio.create_task(
        bench.run(
            node("a", "sleep", {"s": 9}, fallback_strategy={"plugin": "echo"}),
            node("b", "sleep", {"s": "$.item"}, for_each=[9] * 20),
            node("c", mapping={"a": "$.a.output"}),
        )
    )
    await asyncio.sleep(1)
    running.cancel()
    await asyncio.wait([running])
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert (running.cancelled(), len(bench.calls)) == (True, 1 + 8)


@on_fake_clock
async def test_progress_tells_of_each_node_and_holds_no_output(bench):
    events = []
    await bench.run(
        node("a"), node("b", condition="$.a.status != 'success'"), progress=events.append
    )
    assert [(e["message"], e["ended"], e["total"]) for e in events] == [
        ("a: running", 0, 2),
        ("a: success", 1, 2),
        ("b: skipped", 2, 2),
    ]
    assert not any("output" in event for event in events)


@on_fake_clock
async def test_a_chain_may_be_longer_than_the_stack_is_deep(bench):
    chain = [node(f"n{i}", mapping=f"$.n{i - 1}.output" if i else {"k": 1}) for i in range(1100)]
    assert (await bench.run(*reversed(chain))).value == {"k": 1}


@pytest.mark.parametrize("seed", range(60))
@on_fake_clock
async def test_in_random_graphs_each_node_runs_once_and_in_its_turn(tmp_path, seed):
    chance, bench = random.Random(seed), Bench(tmp_path)
    nodes, pairs, waits_for = [], [], {}
    for number in range(chance.randint(1, 25)):
        name = f"n{number}"
        earlier = chance.sample(sorted(waits_for), min(number, chance.randint(0, 3)))
        entry = node(name, chance.choice(["sleep"] * 5 + ["broken"]), {"s": chance.randint(0, 4)})
        terms = chance.choice([[], [], [], ["false"]])
        for other in earlier:
            match chance.choice(["edge", "mapping", "condition"]):
                case "edge":
                    pairs.append((other, name))
                case "mapping":
                    entry["input_mapping"][other] = f"$.{other}.output.s"
                case "condition":
                    terms.append(f"$.{other}.output.s < 4")
        entry["condition"] = " && ".join(terms) or None
        entry["timeout_ms"] = chance.choice([None, None, 2500])
        entry["fallback_strategy"] = chance.choice([None, None, {"value": {"s": 0}}])
        nodes.append(entry)
        waits_for[name] = earlier
    chance.shuffle(nodes)
    ended, start = {}, now()

    def note(event):
        if event["status"] != "running":
            assert event["node"] not in ended
            ended[event["node"]] = now()

    # A run that hung would stop the fake clock with an error.
    outcome = await bench.run(*nodes, edges=edges(*pairs), progress=note)

    status = statuses(outcome)
    called = [call.request.node.id for call in bench.calls]
    assert len(called) == len(set(called))
    assert ended.keys() == waits_for.keys()
    assert {name for name in status if status[name] == "success"} <= set(called)
    for call in bench.calls:
        before = waits_for[call.request.node.id]
        assert call.started == max((ended[name] for name in before), default=start)
        assert "error" not in [status[name] for name in before]
    ends = waits_for.keys() - {name for before in waits_for.values() for name in before}
    assert isinstance(outcome, Failure) == any(status[name] == "error" for name in ends)


@on_fake_clock
async def test_for_each_stops_when_its_results_grow_too_large(bench):
    memory.work_for(memory.Hold(memory.Budget()))
    bench.method("large", lambda params: Reply("", 100 << 20), writes=True)
    each = node("a", "large", for_each="$.items", max_concurrency=1)
    assert (await bench.run(each, given={"items": [0, 1]})).value == ["", ""]
    memory.work_for(memory.Hold(memory.Budget()))
    failure = await bench.run(each, given={"items": [0] * 50})
    assert (failure.kind, failure.data["item"]) == ("too_large", 2)
    assert failure.maybe_executed


@pytest.mark.parametrize("is_safe", [False, True])
@on_fake_clock
async def test_a_backup_follows_an_uncertain_write_only_if_its_author_says_so(bench, is_safe):
    bench.method("charge", broken, writes=True)
    bench.method("other", lambda params: "charged", writes=True)
    steps = [{"plugin": "other"}, {"value": "unknown"}]
    reply = await bench.run(
        node("pay", "charge", fallback_strategy=steps, backup_after_uncertain_write=is_safe)
    )
    assert (reply.value, len(bench.calls)) == (("charged", 2) if is_safe else ("unknown", 1))
    assert reply.fallback["maybe_executed"]


@on_fake_clock
async def test_a_skipped_node_says_why(bench):
    bench.method("needs", takes=object_of("x", x={}))
    reply = await bench.run(
        node("b", condition="$.n > 1"),
        node("c", condition="$.b.output.x > 0"),
        node("d", for_each="$.b.output.x"),
        node("e", "needs", {"x": "$.b.output.x"}, on_skipped_input="skip"),
        given={"n": 1},
    )
    assert [entry["reason"] for entry in reply.nodes.values()] == [
        "The condition `$.n > 1` is false",
        "The condition `$.b.output.x > 0` cannot hold: the node 'b' has no output",
        "`$.b.output.x` reads a node that was skipped",
        "`x` comes from a node that was skipped",
    ]


@on_fake_clock
async def test_a_refused_param_is_traced_to_its_expression(bench):
    bench.method("may_give", gives=object_of(text={}))
    bench.method("needs", takes=object_of("transcript", transcript="string"))
    reader = node("c", "needs", {"transcript": "$.b.output.text"})
    absent = await bench.run(node("b", "may_give"), reader)
    assert absent.message.endswith("it comes from `$.b.output.text`, which is absent")
    assert "`condition: has($.b.output.text)`" in absent.data["suggestion"]
    assert (await bench.run(SKIPPED, reader)).message.endswith("a node that was skipped")
    wrong = await bench.run(node("b", mapping={"text": 1}), reader)
    assert wrong.message.endswith("it comes from `$.b.output.text`")
