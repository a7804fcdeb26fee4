"""The memory budget, shares and priority, through a real gateway."""

import contextlib
import gzip
import itertools
import json
import sys
import threading
from pathlib import Path

import pytest

from cordis_harness.core.call import Reply
from cordis_harness.core.failure import Failure
from cordis_harness.pipelines import results
from cordis_runtime import memory
from tests.support.fake_plugin import Raw
from tests.support.gateway import Gateway, kind
from tests.support.metrics import Metrics
from tests.support.processes import at_once, eventually, in_background
from tests.support.rude_clients import ask_without_reading, begin_call, is_open

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc and TCP_INFO")

MB = 1_000_000
GOOD, RUDE = "good-key-0123456789abcdef", "rude-key-0123456789abcdef"
AS_RUDE = {"authorization": f"Bearer {RUDE}"}
AUTH = {"keys": [{"name": "good", "key": GOOD, "admin": True}, {"name": "rude", "key": RUDE}]}
LIMITS = {"max_body_bytes": 4 * MB, "max_bytes_in_flight": 40 * MB}
PLUGIN = """
from cordis_sdk import CordisPlugin

plugin = CordisPlugin("text")

@plugin.method(idempotent=True)
async def text(size: int) -> str:
    return "a" * size

plugin.run()
"""
TEXT = {"id": "one", "capability": "text/text", "input_mapping": {"size": MB}}
EACH = {"id": "all", "for_each": "$.items", "input_mapping": {}}
PIPELINES = {
    "large": {"nodes": [TEXT]},
    "small": {"nodes": [TEXT], "output": {"done": True}},
    "flat": {"nodes": [EACH | TEXT]},
    "nested": {"nodes": [EACH | {"capability": "large"}]},
    "sifted": {"nodes": [EACH | {"capability": "small"}]},
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    directory = tmp_path_factory.mktemp("memory")
    (directory / "plugin.py").write_text(PLUGIN)
    for name, pipeline in PIPELINES.items():
        (directory / f"{name}.yaml").write_text(json.dumps(pipeline))
    config = {
        "plugins": [{"name": "text", "path": "plugin.py"}],
        "pipelines": [f"{name}.yaml" for name in PIPELINES],
        "server": LIMITS,
        "auth": AUTH,
    }
    gateway = Gateway(directory, config, key=GOOD)
    yield gateway
    gateway.stop()


@pytest.fixture
def gateway(shared):
    """Each test must leave the budget empty."""
    yield shared
    eventually(lambda: held(shared) == 0)
    assert "Traceback" not in shared.output


def held(gateway):
    return Metrics(gateway)("bytes_in_flight")


@contextlib.contextmanager
def growing_at_most(gateway, size):
    process = Path(f"/proc/{gateway.popen.pid}")

    def peak():
        return int((process / "status").read_text().partition("VmHWM:")[2].split()[0]) * 1024

    (process / "clear_refs").write_text("5")  # the peak starts again
    before = peak()
    yield
    assert peak() - before < size


def rows(size):
    return [{"a": n % 1000, "b": "xy"} for n in range(size // 21)]


@pytest.mark.parametrize(
    ("size", "count", "window"),
    [(1_900_000, 100, 65_535), (2_200_000, 100, 1 << 30), (100_000, 1000, 0)],
)
def test_a_silent_reader_is_bounded_and_cut_off(gateway, size, count, window):
    body = {"method": "text", "params": {"size": size}}
    with (
        growing_at_most(gateway, 80 * MB + count * 48_000),  # each request has its own too
        ask_without_reading(gateway.port, RUDE, body, count, window=window) as silent,
    ):
        eventually(lambda: held(gateway) > 10 * MB)
        assert len(gateway.result("text", {"size": 100_000})) == 100_000
        eventually(lambda: not is_open(silent))


def test_unread_answers_count_however_small_they_are(gateway):
    body = {"method": "text", "params": {"size": 500}}
    with contextlib.ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(ask_without_reading(gateway.port, RUDE, body, 500, window=0))
            eventually(lambda: Metrics(gateway)("plugin_calls_in_flight") == 0)
        eventually(lambda: held(gateway) > 0)


def test_more_answers_than_fit_wait_for_their_turn(gateway):
    with growing_at_most(gateway, 80 * MB):
        sizes = at_once(lambda _: len(gateway.result("text", {"size": 3 * MB})), range(48), 48)
    assert list(sizes) == [3 * MB] * 48


@pytest.mark.parametrize("target", ["flat", "nested"])
def test_gathered_results_are_bounded_however_they_are_nested(gateway, target):
    assert gateway.result(None, {"items": [0] * 10}, target=target) == ["a" * MB] * 10
    with growing_at_most(gateway, 80 * MB):
        assert kind(gateway.call(None, {"items": [0] * 600}, target=target)) == "too_large"


async def test_a_node_whose_result_finds_no_room_is_not_said_to_have_never_run():
    async def write():
        return Reply("a" * 100_000, 100_000)

    budget = memory.Budget(1000)
    budget.bytes.resize(50_000)
    memory.work_for(memory.Hold(budget))
    with pytest.raises(Failure) as refused:
        await results.kept(write(), is_item=False)
    assert (refused.value.kind, refused.value.maybe_executed) == ("too_large", True)


def test_what_a_nested_run_does_not_give_back_is_freed(gateway):
    with growing_at_most(gateway, 60 * MB):
        assert gateway.result(None, {"items": [0] * 150}, target="sifted") == [{"done": True}] * 150


def test_queued_input_counts_as_decoded_and_leaves_room_for_others(start_gateway, fake_plugin):
    slow, quick = fake_plugin(lambda _: slow.hang()), fake_plugin(lambda _: {})
    entries = slow.entry("slow", max_concurrency=1), quick.entry("quick")
    gateway = start_gateway(*entries, server=LIMITS, auth=AUTH, key=GOOD)
    body = json.dumps({"plugin": "slow", "params": {"rows": rows(100_000)}}).encode()
    with growing_at_most(gateway, 80 * MB), contextlib.ExitStack() as stack:
        calls = [stack.enter_context(begin_call(gateway.port, RUDE, body)) for _ in range(150)]
        assert calls[-1].recv(100).split()[1] == b"503"
        eventually(lambda: Metrics(gateway)("requests_in_flight") < 30)
        for headers in (None, AS_RUDE):
            assert gateway.result(None, {"x": "a" * 100_000}, plugin="quick", headers=headers) == {}
    eventually(lambda: held(gateway) == 0)


def test_the_largest_body_passes_although_it_outweighs_the_budget(start_gateway, fake_plugin):
    limits = {"max_body_bytes": 2 * MB, "max_bytes_in_flight": 2 * MB}
    gateway = start_gateway(fake_plugin().entry(), server=limits)
    for params in ({"rows": rows(1_600_000)}, {"x": "a" * 1_990_000}):
        assert gateway.result("work", params) == params


def test_a_compressed_answer_waits_for_room_to_be_inflated(start_gateway, fake_plugin):
    text = json.dumps({"jsonrpc": "2.0", "id": 1, "result": "a" * 3 * MB}).encode()
    answer = Raw(200, gzip.compress(text), {"content-encoding": "gzip"})
    gateway = start_gateway(fake_plugin(lambda _: answer).entry(), server=LIMITS)
    with growing_at_most(gateway, 80 * MB):
        assert set(at_once(lambda _: len(gateway.result("work")), range(48), 48)) == {3 * MB}


def test_the_input_of_nodes_counts_while_they_run(start_gateway, fake_plugin, tmp_path):
    plugin = fake_plugin(lambda _: plugin.hang())
    node = EACH | {"capability": "work", "input_mapping": {"x": "$.x"}, "max_concurrency": 4}
    (tmp_path / "fan.yaml").write_text(json.dumps({"nodes": [node]}))
    gateway = start_gateway(plugin.entry(), pipelines=["fan.yaml"])
    run = in_background(gateway.call, None, {"items": [0] * 4, "x": "a" * MB}, target="fan")
    eventually(lambda: len(plugin.hits) == 4)
    assert held(gateway) > 8 * MB
    plugin.release.set()
    assert run.result().status_code == 200
    eventually(lambda: held(gateway) == 0)


STALLING = """
import json, os, sys, time
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": "stall", "inputSchema": {"type": "object"}}]},
}
for request in map(json.loads, sys.stdin):
    if request["method"] == "tools/call":
        open(f"called-{os.getpid()}", "w").close()
        start = '{"id": %d, "result": {"content": [{"type": "text", "text": "' % request["id"]
        print(start + "a" * 3_000_000, end="", flush=True)
        while not os.path.exists("go-on"):
            time.sleep(0.02)
        print('"}]}}', flush=True)
    elif "id" in request:
        result = results.get(request["method"], {})
        print(json.dumps({"id": request["id"], "result": result}), flush=True)
"""


def test_servers_that_stall_in_a_message_leave_room(start_gateway, fake_plugin, tmp_path):
    entry = {"name": "stalls", "protocol": "mcp", "command": [sys.executable, "-c", STALLING]}
    gateway = start_gateway(entry, fake_plugin().entry(), server=LIMITS)
    calls = [in_background(gateway.call, "stall", context={"user_id": n}) for n in range(8)]
    eventually(lambda: len(list(tmp_path.glob("called-*"))) == 8 and held(gateway) > 10 * MB)
    for _ in range(3):
        assert gateway.result("work", {"x": "a" * MB}) == {"x": "a" * MB}
    assert Metrics(gateway)("bytes_in_flight") < 30 * MB  # all eight would take 48
    (tmp_path / "go-on").touch()
    answers = [call.result() for call in calls]
    assert {kind(one) for one in answers if one.status_code != 200} <= {"overloaded"}
    assert 3 * MB in [len(one.json().get("result", "")) for one in answers]
    eventually(lambda: held(gateway) == 0)


def test_no_caller_takes_all_the_requests(start_gateway, fake_plugin):
    limits = {"max_requests_in_flight": 40}
    gateway = start_gateway(fake_plugin().entry(), server=limits, auth=AUTH, key=GOOD)
    with contextlib.ExitStack() as stack:
        calls = [stack.enter_context(begin_call(gateway.port, RUDE, length=9)) for _ in range(80)]
        assert calls[-1].recv(100).split()[1] == b"503"
        assert kind(gateway.call("work", headers=AS_RUDE)) == "overloaded"
        assert gateway.result("work") == {}


def test_no_caller_takes_all_of_a_plugins_share(start_gateway, fake_plugin):
    plugin = fake_plugin(lambda params: plugin.hang() if params else {})
    limits = {"max_requests_in_flight": 20}
    gateway = start_gateway(plugin.entry(), server=limits, auth=AUTH, key=GOOD)
    calls = [in_background(gateway.call, "work", {"n": n}, headers=AS_RUDE) for n in range(20)]
    eventually(lambda: len(plugin.hits) == 20)
    assert kind(gateway.call("work", headers=AS_RUDE)) == "overloaded"
    assert gateway.result("work") == {}
    plugin.release.set()
    assert {call.result().status_code for call in calls} == {200}


def test_the_lowest_priority_is_refused_first(start_gateway, fake_plugin):
    slow, needs = fake_plugin(lambda _: slow.hang()), {"resource_requirements": {"mem_mb": 1}}
    entries = {
        "slow": slow.entry("slow", priority="high"),
        "low": fake_plugin(**needs).entry("low", priority="low"),
        "undeclared": fake_plugin().entry("undeclared"),
        "normal": fake_plugin(**needs).entry("normal"),
        "high": fake_plugin().entry("high", priority="high"),
        "certified": fake_plugin(compliance_certificates=["GDPR"]).entry("certified"),
    }
    rules = {"priority": {"certificates": {"gdpr": "high"}, "without_resources": "low"}}
    gateway = start_gateway(
        *entries.values(), server={"max_requests_in_flight": 20}, governance=rules
    )
    calls = []

    def served_beside(hanging):
        while len(calls) < hanging:
            calls.append(in_background(gateway.call, plugin="slow"))
            eventually(lambda: len(slow.hits) == len(calls))
        return [n for n in list(entries)[1:] if gateway.call(plugin=n).status_code == 200]

    assert served_beside(14) == ["low", "undeclared", "normal", "high", "certified"]
    assert served_beside(18) == ["normal", "high", "certified"]
    assert served_beside(23) == ["high", "certified"]
    assert gateway.patch("low", {"priority": "high"}).status_code == 200
    assert served_beside(23) == ["low", "high", "certified"]
    slow.release.set()
    assert {call.result().status_code for call in calls} == {200}


def test_nodes_and_backups_are_held_to_priority_and_shares(start_gateway, fake_plugin, tmp_path):
    slow, broken = fake_plugin(lambda _: slow.hang()), fake_plugin(lambda _: Raw(500, b""))
    runs = {"slow": ["slow"], "low": ["quick", "low"], "begun": ["quick", "slow"]}
    for name, plugins in runs.items():
        nodes = [{"id": plugin, "capability": plugin, "input_mapping": {}} for plugin in plugins]
        edges = [{"from": first, "to": then} for first, then in itertools.pairwise(plugins)]
        (tmp_path / f"to_{name}.yaml").write_text(json.dumps({"nodes": nodes, "edges": edges}))
    gateway = start_gateway(
        slow.entry("slow"),
        fake_plugin().entry("quick"),
        fake_plugin().entry("low", priority="low"),
        broken.entry("broken", idempotent=True, retry_count=0, fallback=[{"plugin": "low"}]),
        pipelines=["to_*.yaml"],
        server={"max_requests_in_flight": 20},
    )
    assert gateway.result(None, target="to_low") == gateway.result(None, target="broken") == {}
    calls = [in_background(gateway.call, target="to_slow") for _ in range(20)]
    eventually(lambda: len(slow.hits) == 20)
    for target in ("to_slow", "to_low"):
        assert kind(gateway.call(target=target)) == "overloaded"
    assert gateway.call(target="broken").status_code >= 500
    calls.append(in_background(gateway.call, target="to_begun"))
    eventually(lambda: len(slow.hits) == 21)
    slow.release.set()
    assert {call.result().status_code for call in calls} == {200}


def test_runs_that_do_not_fit_together_wait_and_all_end(start_gateway, fake_plugin, tmp_path):
    def answer(params):
        if not params:
            together.wait(30)
        return len(params["text"]) if params else "a" * MB

    together = threading.Barrier(16)
    first = {"id": "first", "capability": "work", "input_mapping": {}}
    then = {"id": "then", "capability": "work", "input_mapping": {"text": ["$.first.output"] * 3}}
    (tmp_path / "two.yaml").write_text(json.dumps({"nodes": [first, then]}))
    gateway = start_gateway(fake_plugin(answer).entry(), pipelines=["two.yaml"], server=LIMITS)
    assert list(at_once(lambda _: gateway.result(None, target="two"), range(16), 16)) == [3] * 16


@pytest.mark.parametrize("target", ["work", "each", "outer"])
def test_a_caller_who_leaves_leaves_no_data_behind(start_gateway, fake_plugin, tmp_path, target):
    plugin = fake_plugin(lambda _: plugin.hang())
    (tmp_path / "each.yaml").write_text(json.dumps({"nodes": [EACH | {"capability": "work"}]}))
    outer = EACH | {"capability": "each", "input_mapping": {"items": ["$.item"]}}
    (tmp_path / "outer.yaml").write_text(json.dumps({"nodes": [outer]}))
    pipelines = ["each.yaml", "outer.yaml"]
    gateway = start_gateway(plugin.entry(), pipelines=pipelines, auth=AUTH, key=GOOD)
    body = json.dumps({"target": target, "params": {"items": ["a" * 8 * MB]}}).encode()
    with growing_at_most(gateway, 100 * MB):
        for _ in range(16):
            with begin_call(gateway.port, GOOD, body):
                eventually(lambda: plugin.hits)
            plugin.hits.clear()
            eventually(lambda: held(gateway) == 0)


def test_an_answer_that_a_fallback_replaces_is_freed(start_gateway, fake_plugin):
    plugin = fake_plugin(lambda _: "a" * 8 * MB, output_schema={"type": "object"})
    policy = {"idempotent": True, "retry_count": 0, "circuit_breaker": {"failure_threshold": 99}}
    gateway = start_gateway(plugin.entry(fallback=["empty"], **policy))
    with growing_at_most(gateway, 100 * MB):
        for _ in range(16):
            assert gateway.result("work") == {}
