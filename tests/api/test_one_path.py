"""Every way in, to every backend, ends the same way and is recorded the same way."""

import json
import signal
import sys
from pathlib import Path

import pytest

from tests.support import ways_in
from tests.support.audit_log import audit_records
from tests.support.fake_plugin import DROP, FakePlugin, Raw, rpc_error
from tests.support.gateway import Gateway
from tests.support.metrics import Metrics
from tests.support.processes import eventually, in_background
from tests.support.upstreams import Scripted, ScriptedMcp
from tests.support.ways_in import WAYS_IN

BACKENDS = ["jsonrpc", "capability", "mcp", "stdio", "openapi"]
OUTCOMES = {  # the error's kind, maybe_executed, the audit status and the attempts
    "success": (None, False, "SUCCESS", 1),
    "bad_input": ("invalid_params", False, "REFUSED", 0),
    "declined": ("plugin_error", False, "DECLINED", 1),
    "failed": ("plugin_error", True, "ERROR", 1),
    "violation": ("contract_violation", True, "ERROR", 1),
    "timeout": ("timeout", True, "ERROR", 1),
    "lost": ("unavailable", True, "ERROR", 1),
}
INPUT = {
    "type": "object",
    "properties": {"outcome": {"enum": sorted(OUTCOMES.keys() - {"bad_input"})}},
    "required": ["outcome"],
}
OUTPUT = {"type": "object", "properties": {"ok": {"type": "boolean"}}}
TOOL = {"name": "work", "inputSchema": INPUT, "outputSchema": OUTPUT}
OPERATION = {
    "operationId": "work",
    "requestBody": {"required": True, "content": {"application/json": {"schema": INPUT}}},
    "responses": {"200": {"description": "", "content": {"application/json": {"schema": OUTPUT}}}},
}
DOCUMENT = {"openapi": "3.1.0", "info": {}, "paths": {"/work": {"post": OPERATION}}}


def write_pipeline(directory, tool):
    params = {"$expr": "[$.input][0]"}  # computed, so that a bad input gets as far as the node
    node = {"id": "only", "capability": tool.replace("__", "/"), "input_mapping": params}
    (directory / f"via-{tool}.yaml").write_text(json.dumps({"nodes": [node]}))
    return f"via-{tool}.yaml"


def start_backends():
    def ending(name, params, declined, failed, wrap=lambda value: value):
        if params["outcome"] == "timeout":
            servers[name].hang()
        results = {"success": wrap({"ok": True}), "violation": wrap({"ok": "no"})}
        return (results | {"declined": declined, "failed": failed}).get(params["outcome"], DROP)

    def mcp_tool(message):
        error = {"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32603, "message": "x"}}
        return ending(
            "mcp",
            message["params"]["arguments"],
            {"content": [], "isError": True},
            Raw(200, error),
            lambda value: {"content": [], "structuredContent": value},
        )

    schemas = {"input_schema": INPUT, "output_schema": OUTPUT}
    servers = {
        "jsonrpc": FakePlugin(
            lambda p: ending("jsonrpc", p, rpc_error(7), rpc_error(-32603)), **schemas
        ),
        "capability": FakePlugin(
            lambda p: ending("capability", p, Raw(409), Raw(500)), protocol="capability", **schemas
        ),
        "mcp": ScriptedMcp(mcp_tool, tools=[TOOL]),
        "openapi": Scripted(
            lambda seen: ending("openapi", seen.json, Raw(409), Raw(500)) if seen.body else DOCUMENT
        ),
    }
    return servers


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    directory, servers = tmp_path_factory.mktemp("matrix"), start_backends()
    script = Path(ways_in.__file__).with_name("outcome_server.py")
    entries = {name: server.entry(name) for name, server in servers.items()}
    entries["openapi"]["protocol"] = "openapi"
    command = [sys.executable, str(script), json.dumps(TOOL)]
    entries["stdio"] = {"name": "stdio", "protocol": "mcp", "command": command}
    policy = {"on_violation": "reject", "circuit_breaker": {"failure_threshold": 1000}}
    config = {
        "plugins": [entry | policy for entry in entries.values()],
        "pipelines": [write_pipeline(directory, f"{name}__work") for name in BACKENDS],
    }
    gateway = Gateway(directory, config)
    yield gateway
    gateway.stop()
    for server in servers.values():
        server.stop()


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_outcome_on_each_way_in(gateway, backend):
    tool = f"{backend}__work"
    for outcome, (kind, maybe_executed, status, attempts) in OUTCOMES.items():
        for way_in in WAYS_IN:
            cell = f"{way_in.__name__}: {outcome}"
            # A process that was lost is started again, however long that takes.
            eventually(lambda: not ways_in.http(gateway, tool, {"outcome": "success"}).error)
            labels = {"plugin": backend, "status": "error" if kind else "success"}
            before = Metrics(gateway)
            bounds = {"timeout_ms": 100} if outcome == "timeout" else {}
            answer = way_in(gateway, tool, {"outcome": outcome}, **bounds)
            assert (answer.kind, answer.maybe_executed) == (kind, maybe_executed), cell

            after = Metrics(gateway)
            for name, named, step in (
                ("plugin_calls_total", {"plugin": backend}, 1),
                ("plugin_calls_total", labels, 1),
                ("plugin_errors_total", {"plugin": backend, "kind": kind}, bool(kind)),
                ("plugin_attempts_total", {"plugin": backend}, attempts),
            ):
                assert after(name, **named) - before(name, **named) == step, cell

            records = audit_records(gateway.data_dir, trace_id=answer.meta["trace_id"])
            action = "node" if way_in is ways_in.node else "call"
            others = ["violation"] * (outcome == "violation"), ["pipeline"] * (action == "node")
            assert [r["action_type"] for r in records] == [*others[0], action, *others[1]], cell
            for record in records[len(others[0]) :]:
                assert (record["status"], record.get("error")) == (status, kind), cell
                assert record.get("maybe_executed", False) == maybe_executed, cell
                assert record["input_size_bytes"] == len(f'{{"outcome":"{outcome}"}}'), cell


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_internal_error_is_a_refusal_only_from_an_mcp_tool(gateway, backend):
    """MCP's SDKs send that code for whatever a tool throws."""
    eventually(lambda: not ways_in.http(gateway, f"{backend}__work", {"outcome": "success"}).error)
    response = gateway.call("work", {"outcome": "failed"}, plugin=backend)
    assert response.status_code == (422 if backend in ("mcp", "stdio") else 502)


@pytest.mark.parametrize("way_in", WAYS_IN)
def test_a_plugin_that_is_starting_holds_no_call_past_its_deadline(way_in, start_gateway, tmp_path):
    never_listens = {
        "name": "slow",
        "command": [sys.executable, "-c", "import time; time.sleep(99)"],
    }
    pipelines = [write_pipeline(tmp_path, "mistyped")]
    gateway = start_gateway(never_listens, pipelines=pipelines, ready=False)
    answer = way_in(gateway, "mistyped", {}, timeout_ms=200)
    assert (answer.kind, answer.maybe_executed) == ("timeout", False)
    assert gateway.http.get("/ready").status_code == 503  # so it did not wait for the start
    [record] = audit_records(gateway.data_dir, trace_id=answer.meta["trace_id"])
    assert record["status"] == "REFUSED"


def test_a_call_cut_off_at_shutdown_keeps_its_trace_and_is_recorded_once(
    fake_plugin, start_gateway, tmp_path
):
    plugin = fake_plugin(lambda _: plugin.hang())
    pipelines = [write_pipeline(tmp_path, "fake__work")]
    gateway = start_gateway(plugin.entry(), pipelines=pipelines, server={"shutdown_grace_s": 0})
    calls = [in_background(way_in, gateway, "fake__work", {}) for way_in in WAYS_IN]
    wanted = [{"id": str(n), "function": {"name": "fake__work"}} for n in range(2)]
    several = in_background(gateway.http.post, "/v1/tools/execute", json={"tool_calls": wanted})
    eventually(lambda: len(plugin.hits) == len(calls) + 2)
    gateway.popen.send_signal(signal.SIGTERM)
    assert gateway.popen.wait(30) == 0
    for way_in, answer in zip(WAYS_IN, (call.result() for call in calls), strict=True):
        assert (answer.kind, answer.maybe_executed) == ("unavailable", True)
        records = audit_records(gateway.data_dir, trace_id=answer.meta["trace_id"])
        ends = [(record["status"], record["maybe_executed"]) for record in records]
        assert ends == [("CANCELLED", True)] * (2 if way_in is ways_in.node else 1)
    assert all("may have run" in m["content"] for m in several.result().json()["messages"])
    assert not audit_records(gateway.data_dir, status="REFUSED")


def test_an_odd_schema_that_arrives_late_affects_nothing_else(fake_plugin, start_gateway, tmp_path):
    odd, other = fake_plugin(), fake_plugin()
    checks = {"health_check": {"interval_ms": 50}}
    entries = [odd.entry("odd", **checks), other.entry("other", **checks)]
    gateway = start_gateway(*entries, pipelines=[write_pipeline(tmp_path, "odd__work")])
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "dependentSchemas": []}
    before = gateway.capability("odd")["input_schema_hash"]
    odd.contract = odd.contract | {
        "input_schema": {"type": "object", **schema},
        "output_schema": schema,
    }
    eventually(lambda: gateway.capability("odd")["input_schema_hash"] != before)
    for path in ("/openapi.json", "/v1/tools", "/v1/tools?strict=true", "/api/v1/pipelines"):
        assert gateway.http.get(path).status_code == 200
    assert not ways_in.node(gateway, "odd__work", {}).error
    assert gateway.reload().status_code == 200
    for name, plugin in (("odd", odd), ("other", other)):
        plugin.stop()
        gateway.wait_for(name, "UNHEALTHY")
    assert "traceback" not in gateway.output


def test_a_backups_write_that_is_cut_off_may_have_run(fake_plugin, start_gateway):
    down, backup = fake_plugin(), fake_plugin(lambda _: backup.hang())
    down.stop()
    entries = [down.entry("down", fallback=[{"plugin": "backup"}]), backup.entry("backup")]
    gateway = start_gateway(*entries, server={"shutdown_grace_s": 0})
    call = in_background(ways_in.http, gateway, "down", {})
    eventually(lambda: backup.hits)
    gateway.popen.send_signal(signal.SIGTERM)
    assert (call.result().meta["attempts"], call.result().maybe_executed) == (0, True)
