"""Spans, as an OTLP/HTTP receiver gets them."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from cordis_protocol import trace
from cordis_runtime.ports import free_port
from tests.support.gateway import TOOLBOX
from tests.support.processes import cordis, eventually, needs_module
from tests.support.upstreams import ScriptedMcp

PARENT = f"00-{'5' * 32}-{'6' * 16}-01"


@pytest.fixture
def receiver():
    needs_module("opentelemetry")
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
                resource = {a.key: a.value.string_value for a in batch.resource.attributes}
                for span in batch.scope_spans[0].spans:
                    server.spans.append((resource["service.name"], span))
            server.requests.append((self.path, self.headers.get("x-api-key")))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.spans, server.requests = [], []
    server.url = f"http://127.0.0.1:{server.server_address[1]}"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_run_is_one_connected_trace(start_shop, receiver):
    shop = start_shop(tracing={"endpoint": receiver.url})
    trace_id, outside = "12" * 16, "34" * 8
    headers = {"traceparent": f"00-{trace_id}-{outside}-01"}
    shop.http.post("/api/v1/pipelines/briefing/run", json={}, headers=headers).raise_for_status()
    assert shop.stop() == 0  # the last spans leave on the way out

    assert {span.trace_id.hex() for _, span in receiver.spans} == {trace_id}
    assert {path for path, _ in receiver.requests} == {"/v1/traces"}
    names = {span.span_id.hex(): f"{service}:{span.name}" for service, span in receiver.spans}
    names[outside] = "caller"
    edges = {(names[s.parent_span_id.hex()], names[s.span_id.hex()]) for _, s in receiver.spans}
    methods = ["toolbox/add", "toolbox/sleep", "toolbox/echo"]
    assert edges == {
        ("caller", "cordis:invoke_workflow briefing"),
        *(("cordis:invoke_workflow briefing", f"cordis:execute_tool {m}") for m in methods),
        *((f"cordis:execute_tool {method}", f"toolbox:{method}") for method in methods),
    }
    slept = [span for _, span in receiver.spans if span.name.endswith("toolbox/sleep")]
    assert all(span.end_time_unix_nano - span.start_time_unix_nano > 1e8 for span in slept)
    logged = {line.get("span_id") for line in shop.log_lines()}
    assert {span.span_id.hex() for service, span in receiver.spans if service == "cordis"} <= logged


def test_sampling_errors_and_a_reload(start_gateway, receiver):
    plugin = {**TOOLBOX, "env": {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}}
    gateway = start_gateway(plugin)
    tracing = {"endpoint": receiver.url, "sample_ratio": 0, "headers": {"x-api-key": "MARKER"}}
    assert gateway.reload({"plugins": [plugin], "tracing": tracing}).status_code == 200

    assert "MARKER" not in gateway.call("inspect").text
    gateway.call("echo", headers={"traceparent": f"00-{'1' * 32}-{'2' * 16}-00"})
    sampled = {"traceparent": f"00-{'3' * 32}-{'4' * 16}-01"}
    gateway.call("fail", {"code": -32001, "message": "MARKER"}, headers=sampled)
    gateway.stop()

    assert sorted(service for service, _ in receiver.spans) == ["cordis", "toolbox"]
    for _, span in receiver.spans:
        assert span.name.endswith("toolbox/fail")
        assert span.status.code == span.status.STATUS_CODE_ERROR
        assert "error.type" in {attribute.key for attribute in span.attributes}
        assert "MARKER" not in str(span)
    assert {key for _, key in receiver.requests} == {"MARKER", None}


def test_a_dead_collector_stops_neither_calls_nor_the_exit(start_gateway, fake_plugin):
    needs_module("opentelemetry")
    tracing = {"endpoint": f"http://127.0.0.1:{free_port()}", "headers": {"x-api-key": "MARKER"}}
    gateway = start_gateway(fake_plugin().entry(), tracing=tracing, log={"level": "debug"})
    gateway.wait_for("fake")
    assert gateway.result("work", {"a": 1}) == {"a": 1}
    eventually(lambda: "export" in gateway.output)
    assert gateway.result("work", {"a": 2}) == {"a": 2}
    assert gateway.stop() == 0
    assert "MARKER" not in gateway.output


def test_the_exporter_is_not_loaded_when_off(toolbox_gateway):
    toolbox_gateway.result("echo")
    gateway = psutil.Process(toolbox_gateway.pid)
    for process in (gateway, *gateway.children()):
        assert not [part for part in process.memory_maps() if "/google/_upb/" in part.path]


@pytest.mark.parametrize(
    ("endpoint", "advice"),
    [("localhost:4318", "is a URL such as"), ("http://a:b@127.0.0.1", "credentials in `headers`")],
)
def test_a_bad_endpoint_is_explained(tmp_path, endpoint, advice):
    (tmp_path / "harness.yaml").write_text(f"tracing:\n  endpoint: {endpoint}\n")
    result = cordis("check", cwd=tmp_path)
    assert result.returncode == 1
    assert advice in " ".join((result.stdout + result.stderr).split())


def mcp_call(gateway, tool, meta=None, headers=None):
    params = {"name": tool, "arguments": {}, "_meta": meta or {}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    answer = gateway.http.post("/mcp", json=message, headers=headers).json()
    assert not answer["result"].get("isError"), answer


def test_mcp_spans_have_the_conventions_names(start_gateway, receiver, request, tmp_path):
    server = ScriptedMcp()
    request.addfinalizer(server.stop)
    nodes = [{"id": "only", "capability": "up/work"}]
    (tmp_path / "flow.yaml").write_text(json.dumps({"pipeline_id": "flow", "nodes": nodes}))
    tracing = {"endpoint": receiver.url}
    gateway = start_gateway(server.entry(), pipelines=["flow.yaml"], tracing=tracing)
    gateway.wait_for("up")
    mcp_call(gateway, "flow", {"traceparent": PARENT, "tracestate": "a=1", "baggage": "b=MARKER"})
    gateway.stop()

    spans = {span.name: span for _, span in receiver.spans}
    kinds = {name: span.SpanKind.Name(span.kind) for name, span in spans.items()}
    assert kinds == {"tools/call flow": "SPAN_KIND_SERVER", "tools/call work": "SPAN_KIND_CLIENT"}
    for name, span in spans.items():
        attributes = {a.key: a.value.string_value for a in span.attributes}
        assert f"{attributes['mcp.method.name']} {attributes['gen_ai.tool.name']}" == name
        assert (attributes["gen_ai.operation.name"], span.trace_state) == ("execute_tool", "a=1")
        assert "MARKER" not in str(span) + gateway.output
    sent = server.sent("tools/call")[0].json["params"]["_meta"]
    assert sent["traceparent"].split("-")[2] == spans["tools/call work"].span_id.hex()


def test_trace_context_is_passed_on_with_no_exporter(start_gateway, fake_plugin, request, tmp_path):
    plugin, server = fake_plugin(), ScriptedMcp()
    request.addfinalizer(server.stop)
    nodes = [{"id": "only", "capability": "own/work"}]
    (tmp_path / "flow.yaml").write_text(json.dumps({"pipeline_id": "flow", "nodes": nodes}))
    entries = [plugin.entry("own"), plugin.entry("spared", send_baggage=False)]
    entries += [server.entry("foreign"), server.entry("trusted", send_baggage=True)]
    gateway = start_gateway(*entries, pipelines=["flow.yaml"])
    for entry in entries:
        gateway.wait_for(entry["name"])

    def received(target, headers):
        gateway.result(target=target, headers=headers)
        is_mcp = target in ("foreign", "trusted")
        seen = server.sent("tools/call")[-1] if is_mcp else plugin.hits[-1]
        carried = seen.headers | (seen.json["params"]["_meta"] if is_mcp else {})
        return [carried.get(name) for name in ("traceparent", "tracestate", "baggage")]

    sent = [("traceparent", PARENT), ("tracestate", "a=1"), ("tracestate", "b=2")]
    sent += [("baggage", "user=ann;p, x=%20")]
    for target in ("own", "flow", "trusted"):
        assert received(target, sent) == [PARENT, "a=1,b=2", "user=ann;p,x=%20"]
    for target in ("spared", "foreign"):
        assert received(target, sent) == [PARENT, "a=1,b=2", None]
    new, state, baggage = received("own", [("traceparent", "broken"), *sent[1:]])
    assert (new.endswith("-00"), state, baggage) == (True, None, "user=ann;p,x=%20")
    assert received("own", [])[0].endswith("-00")
    mcp_call(gateway, "flow", {"baggage": "a=1\r\nx: y,b=2,c=杭州"})
    assert plugin.hits[-1].headers["baggage"] == "b=2"


def test_what_is_passed_on_is_cut_to_whole_members():
    many = ",".join(f"k{n}=v" for n in range(100))
    cut = trace.relayed(many, many)
    assert (cut.tracestate.count("="), cut.baggage.count("=")) == (32, 64)
    long = [f"k{n}={'v' * 100}" for n in range(6)]
    cut = trace.relayed(",".join([f"big={'v' * 200}", *long]), f"a=1,b={'v' * 8190}")
    assert (cut.tracestate, cut.baggage) == (",".join(long[:4]), "a=1")
    assert trace.relayed(7, "a=1," * 100_000) == trace.Relayed()


def test_a_handler_can_pass_the_trace_on(start_gateway, tmp_path):
    (tmp_path / "main.py").write_text(
        "from cordis_sdk import Context, CordisPlugin\n"
        "plugin = CordisPlugin('relay')\n"
        "@plugin.method('relay')\n"
        "def relay(ctx: Context) -> dict[str, str]:\n"
        "    return ctx.trace_headers\n"
        "plugin.run()\n"
    )
    gateway = start_gateway({"name": "relay", "path": "main.py"}, directory=tmp_path)
    sent = {"traceparent": PARENT, "tracestate": "a=1", "baggage": "b=2"}
    assert gateway.result(plugin="relay", headers=sent) == sent
    [new] = gateway.result(plugin="relay").values()
    assert new.endswith("-00")
