"""What a real gateway counts and logs."""

import asyncio
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest

from cordis_runtime.logs import MAX_WAITING_LINES
from cordis_runtime.ports import free_port
from tests.support.fake_plugin import rpc_error
from tests.support.metrics import Metrics
from tests.support.processes import CORDIS, environment, eventually, listens


@pytest.fixture(scope="module")
def shop(start_shop):
    return start_shop()


def line_of(gateway, response, message="call"):
    wanted = {"trace_id": response.json()["meta"]["trace_id"], "message": message}.items()

    def is_its_own(line):
        return wanted <= line.items() and "source" not in line and "node" not in line

    return eventually(lambda: [*filter(is_its_own, gateway.log_lines())])[-1]


def test_a_call_is_counted_timed_and_logged_without_its_payloads(shop):
    trace_id, parent = "ab" * 16, "cd" * 8
    headers = {"traceparent": f"00-{trace_id}-{parent}-01"}
    before = Metrics(shop)
    response = shop.call("sleep", {"ms": 110, "tag": "private-tag"}, headers=headers)

    def grew(name, **labels):
        return Metrics(shop)(name, method="sleep", **labels) - before(
            name, method="sleep", **labels
        )

    assert grew("plugin_calls_total", plugin="toolbox", status="success") == 1
    assert grew("plugin_duration_seconds_bucket", le="0.1") == 0
    assert grew("plugin_duration_seconds_bucket", le="+Inf") == 1
    assert grew("plugin_duration_seconds_sum") >= 0.1
    line = line_of(shop, response)
    assert (line["level"], line["plugin"], line["method"]) == ("INFO", "toolbox", "sleep")
    assert (line["trace_id"], line["parent_span_id"]) == (trace_id, parent)
    assert line["duration_ms"] >= 100
    assert line["time"].endswith("Z")
    assert "private-tag" not in shop.output


def test_an_error_inside_http_200_is_no_success(shop):
    response = shop.call("fail", {"code": -32001, "message": "quotes private-words"})
    metrics = Metrics(shop)
    assert metrics("plugin_calls_total", method="fail", status="success") == 0
    assert metrics("plugin_calls_total", method="fail", status="error") == 1
    assert metrics("plugin_errors_total", method="fail", kind="plugin_error") == 1
    line = line_of(shop, response)
    assert (line["level"], line["status"], line["code"]) == ("WARN", "error", -32001)
    assert "private-words" not in shop.output + shop.http.get("/api/v1/dashboard/errors").text


def test_an_mcp_error_is_no_success(start_gateway, toolbox_gateway):
    entry = {"name": "mcp", "protocol": "mcp", "endpoint": f"{toolbox_gateway.url}/mcp"}
    gateway = start_gateway(entry)
    gateway.wait_for("mcp")
    assert gateway.call("toolbox__fail", {"code": 7}).status_code == 422
    metrics = Metrics(gateway)
    assert metrics("plugin_calls_total") == metrics("plugin_calls_total", status="error") == 1


def test_retries_fallbacks_and_violations(shop):
    shop.call(plugin="covered", params={"city": "bad"})
    shop.call("total", {"result": "no total"})
    metrics = Metrics(shop)
    assert metrics("plugin_calls_total", plugin="covered") == 1
    assert metrics("plugin_calls_total", plugin="covered", status="fallback") == 1
    assert metrics("plugin_attempts_total", plugin="covered") == 2
    assert metrics("plugin_fallbacks_total", strategy="empty", cause="plugin_error") == 1
    assert metrics("plugin_contract_violations_total", method="total") == 1


def test_an_open_key_shows_in_the_state_but_in_no_label(shop):
    def states():
        read, names = Metrics(shop), ("closed", "half_open", "open")
        return [read("plugin_circuit_breaker_state", plugin="weather", state=s) for s in names]

    assert states() == [1, 0, 0]
    for _ in range(2):
        shop.call(plugin="weather", params={"city": "bad-Atlantis"})
    assert states() == [0, 0, 1]
    metrics = Metrics(shop)
    assert metrics("plugin_tripped_circuits", plugin="weather", state="open") == 1
    assert metrics("plugin_circuit_openings_total", plugin="weather") == 1
    assert metrics("plugin_status", plugin="broken", status="rejected") == 1
    assert "Atlantis" not in metrics.text + shop.output


def test_a_run_counts_its_nodes(shop):
    response = shop.http.post("/api/v1/pipelines/briefing/run", json={})
    metrics = Metrics(shop)
    assert metrics("pipeline_runs_total", pipeline="briefing", status="success") == 1
    assert metrics("pipeline_node_runs_total", node="never", status="skipped") == 1
    assert metrics("pipeline_node_duration_seconds_count", node="never") == 0
    assert metrics("pipeline_node_duration_seconds_sum", node="slow") >= 0.1
    assert metrics("plugin_calls_total", plugin="briefing") == 0
    assert line_of(shop, response)["nodes"]["never"] == "skipped"


def test_only_the_node_that_failed_is_blamed(start_gateway, fake_plugin, tmp_path):
    (tmp_path / "flow.yaml").write_text(
        "nodes: [{id: a, capability: fake}, {id: b, capability: fake}]\nedges: [{from: a, to: b}]"
    )
    plugin = fake_plugin(lambda params: rpc_error(-32001))
    gateway = start_gateway(plugin.entry(), pipelines=["flow.yaml"])
    gateway.wait_for("fake")
    assert gateway.call(plugin="flow").status_code == 502
    metrics = Metrics(gateway)
    assert metrics("pipeline_node_runs_total", status="error") == 1
    assert metrics("pipeline_node_runs_total", node="b", status="skipped") == 1


def test_a_caller_who_leaves_is_an_outcome(shop):
    with pytest.raises(httpx.TimeoutException):
        body = {"method": "sleep", "params": {"ms": 20_000}}
        shop.http.post("/v1/plugins/call", json=body, timeout=0.5)
    eventually(lambda: Metrics(shop)("plugin_calls_total", status="cancelled") == 1)


def test_callers_cannot_add_series(shop):
    def round_of(numbers):
        for n in numbers:
            shop.call(f"unknown-{n}")
            shop.call(f"unknown-{n}", plugin="broken")
            shop.http.get(f"/unknown/{n}")
            shop.call(plugin="weather", params={"city": f"city-{n}"})
            shop.call("echo", circuit_breaker_key=f"key-{n}")
        return {(s.name, *s.labels.values()) for s in Metrics(shop).samples}

    assert round_of(range(2)) == round_of(range(2, 30))
    assert Metrics(shop)("refused_requests_total", kind="not_found") == 60
    assert line_of(shop, shop.call("unknown"), "refused")["kind"] == "not_found"


def test_queues_then_reloads(start_gateway, fake_plugin):
    plugin = fake_plugin()
    plugin.answer = plugin.hang
    gateway = start_gateway(plugin.entry(max_concurrency=1))
    gateway.wait_for("fake")
    with ThreadPoolExecutor() as threads:
        for _ in range(3):
            threads.submit(gateway.call, "work")
        eventually(lambda: Metrics(gateway)("plugin_calls_queued") == 2)
        assert Metrics(gateway)("plugin_calls_in_flight") == 1
        plugin.release.set()
    gateway.reload({"plugins": [plugin.entry(timeout_ms=9000)], "log": {"level": "warning"}})
    assert Metrics(gateway)("plugin_calls_total") == 3

    quiet = gateway.call("work")
    plugin.answer = lambda params: rpc_error(-32001)
    line_of(gateway, gateway.call("work"))
    assert quiet.json()["meta"]["trace_id"] not in gateway.output

    gateway.reload({"plugins": []})
    assert 'plugin="fake"' not in Metrics(gateway).text


def test_operators_data_needs_an_admin_key(start_gateway):
    keys = [{"name": "app", "key": "a" * 32}, {"name": "ops", "key": "o" * 32, "admin": True}]
    gateway = start_gateway({"auth": {"keys": keys}})
    views = ("state", "traffic", "errors", "traces", "trace", "targets")
    for path in ("/metrics", *(f"/api/v1/dashboard/{view}" for view in views)):
        headers = [{}, *({"authorization": f"Bearer {key['key']}"} for key in keys)]
        assert [gateway.http.get(path, headers=h).status_code for h in headers] == [401, 403, 200]
    assert gateway.http.get("/ui").status_code == 200


async def test_calls_go_on_while_nobody_reads_the_log(tmp_path):
    port = free_port()
    (tmp_path / "harness.yaml").write_text(f"server: {{port: {port}}}")
    gateway = subprocess.Popen(
        [*CORDIS, "serve"], cwd=tmp_path, env=environment(), stderr=subprocess.PIPE
    )
    try:
        eventually(lambda: listens(port))
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        request = b"GET /ui/none HTTP/1.1\r\nhost: localhost\r\n\r\n"
        for _ in range(MAX_WAITING_LINES // 100 + 50):
            writer.write(request * 100)
            for _ in range(100):
                await reader.readuntil(b'"status":"error"}}')
        writer.close()
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http:
            assert Metrics(SimpleNamespace(http=http))("log_lines_dropped_total") > 0
        seen = b""
        while b"log lines were dropped" not in seen[-200_000:]:
            seen += os.read(gateway.stderr.fileno(), 65536)
    finally:
        gateway.kill()
        gateway.communicate()
