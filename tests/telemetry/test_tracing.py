"""Spans, as an OTLP/HTTP receiver gets them."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from cordis_runtime.serving import free_port
from tests.support.gateway import TOOLBOX
from tests.support.processes import cordis, eventually, needs_module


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
