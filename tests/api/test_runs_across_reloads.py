"""A run ends on the catalog that it began with."""

import concurrent.futures
import contextlib
import threading

import psutil
import pytest

from tests.api.test_pipelines import run, write
from tests.pipelines.bench import edges, node
from tests.support.fake_plugin import rpc_error
from tests.support.gateway import TOOLBOX


def flows(name):
    nodes = [node("before", name), node("gate", "gate"), node("after", name), node("in", "inner")]
    flow = {
        "nodes": nodes,
        "edges": edges(("before", "gate"), ("gate", "after"), ("gate", "in")),
        "output": ["$.before.output.pid", "$.after.output.pid", "$.in.output.pid"],
    }
    return {"flow": flow, "inner": {"nodes": [node("only", name)]}}


@pytest.fixture
def gate(fake_plugin):
    plugin = fake_plugin(lambda params: plugin.opened.wait(60) and {})
    plugin.opened = threading.Event()
    return plugin


@contextlib.contextmanager
def held_runs(gateway, gate, count=3):
    """Gives a list, which holds the runs' answers afterwards."""
    answers = []
    gate.opened.clear()
    gate.hits.clear()
    with concurrent.futures.ThreadPoolExecutor(count) as threads:
        running = [threads.submit(run, gateway, "flow") for _ in range(count)]
        try:
            gateway.wait_until(lambda: len(gate.hits) == count)
            yield answers
        finally:
            gate.opened.set()
        answers += [one.result().json() for one in running]


def test_a_process_stays_up_for_the_runs_that_need_it(start_gateway, gate, tmp_path):
    def config(name, generation=1):
        return {
            "plugins": [{**TOOLBOX, "name": name}, gate.entry("gate"), *spare],
            "pipelines": write(tmp_path, **flows(f"{name}/inspect")),
            "governance": {"tokens": {"generation": generation}},
        }

    spare = [{**TOOLBOX, "name": "spare"}]
    first = config("old")
    gateway = start_gateway(*first.pop("plugins"), **first)
    old, unused = (gateway.result("inspect", plugin=name)["pid"] for name in ("old", "spare"))
    spare.clear()
    with held_runs(gateway, gate) as answers:
        assert gateway.reload(config("new")).status_code == 200
        assert gateway.call("inspect", plugin="old").status_code == 404
        gateway.wait_until(lambda: not psutil.pid_exists(unused))
    assert [answer.get("result") for answer in answers] == [[old] * 3] * 3
    gateway.wait_until(lambda: not psutil.pid_exists(old))

    # Processes that hold a key which was rotated away are not kept.
    new = gateway.result("inspect", plugin="new")["pid"]
    with held_runs(gateway, gate, 1) as answers:
        assert gateway.reload(config("new", generation=2)).status_code == 200
        newest = gateway.result("inspect", plugin="new")["pid"]
    assert answers[0]["result"] == [new, newest, newest]


def test_a_run_keeps_its_endpoints_and_their_backups(start_gateway, fake_plugin, gate, tmp_path):
    down = fake_plugin(lambda params: rpc_error(-32000), idempotent=True)
    old, new = (fake_plugin(lambda params, pid=pid: {"pid": pid}) for pid in ("old", "new"))
    pipelines = write(tmp_path, **flows("store"))
    lenient = {"circuit_breaker": {"failure_threshold": 100}}
    store = down.entry("store", fallback=[{"plugin": "copy"}], **lenient)
    gateway = start_gateway(store, old.entry("copy"), gate.entry("gate"), pipelines=pipelines)
    with held_runs(gateway, gate) as answers:
        plugins = [new.entry("store", **lenient), gate.entry("gate")]
        assert gateway.reload({"plugins": plugins, "pipelines": pipelines}).status_code == 200
        assert gateway.result(plugin="store") == {"pid": "new"}
    assert [answer.get("result") for answer in answers] == [["old"] * 3] * 3
    assert run(gateway, "flow").json()["result"] == ["new"] * 3
