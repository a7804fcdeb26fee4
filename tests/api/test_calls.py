"""`POST /v1/plugins/call`, through a real gateway and a real SDK plugin."""

import base64
import gzip
import json
import socket

import httpx
import psutil
import pytest

from tests.support.gateway import TOOLBOX, kind
from tests.support.metrics import Metrics
from tests.support.processes import in_background

CALL = "/v1/plugins/call"


@pytest.fixture
def gateway(toolbox_gateway):
    return toolbox_gateway


@pytest.mark.parametrize(
    "names",
    [{"plugin": "toolbox", "method": "add"}, {"method": "add"}, {"target": "toolbox/add"}],
)
def test_a_call_gives_its_result_and_meta(gateway, names):
    answer = gateway.http.post(CALL, json={**names, "params": {"a": 2, "b": 3}}).json()
    assert answer["result"] == {"sum": 5}
    assert (answer["meta"]["status"], answer["meta"]["attempts"]) == ("success", 1)
    assert len(answer["meta"]["trace_id"]) == 32


def test_bad_input_gets_a_path_and_a_suggestion(gateway):
    response = gateway.call("add", {"a": 1, "b": "2"})
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (400, -32602)
    assert error["data"] == {
        "kind": "invalid_params",
        "path": "/b",
        "suggestion": 'use the type "integer"',
    }
    assert response.json()["meta"]["attempts"] == 0


@pytest.mark.parametrize(
    ("body", "status", "wanted", "says"),
    [
        (b'{"method": "add",\n "params": {,}}', 400, "parse_error", "line 2, column 13"),
        (b"", 400, "parse_error", "found nothing"),
        (b'{"method": "\xff"}', 400, "parse_error", "UTF-8"),
        (b'{"method": "echo", "params": {"x": 1e999}}', 400, "parse_error", "range"),
        (b"[]", 400, "invalid_request", "one JSON object"),
        (b"{}", 400, "invalid_request", "Name a"),
        (b'{"method": 5}', 400, "invalid_request", "`method` must be a string"),
        (b'{"method": "add", "param": {}}', 400, "invalid_request", "did you mean 'params'"),
        (b'{"method": "add", "params": [1]}', 400, "invalid_params", "object"),
        (b'{"method": "echo", "context": 1}', 400, "invalid_request", "`context`"),
        (b'{"method": "echo", "timeout_ms": "1"}', 400, "invalid_request", "`timeout_ms`"),
        (
            b'{"method": "echo", "params": {"retry_count": -1}}',
            400,
            "invalid_request",
            "retry_count",
        ),
        (b'{"plugin": "toolbox"}', 400, "invalid_request", "toolbox/echo"),
        (b'{"method": "ecko"}', 404, "not_found", "did you mean 'echo'"),
        (b'{"plugin": "tolbox", "method": "echo"}', 404, "not_found", "did you mean 'toolbox'"),
        pytest.param(b"[" * 100_000, 400, "invalid_request", "128 levels", id="very deep"),
    ],
)
def test_a_bad_request_names_its_cause(gateway, body, status, wanted, says):
    response = gateway.http.post(CALL, content=body)
    assert (response.status_code, kind(response)) == (status, wanted)
    assert says in response.text
    assert gateway.result("echo") == {}


@pytest.mark.parametrize(("depth", "status"), [(128, 200), (129, 400)])
def test_the_depth_limit_is_exact(gateway, depth, status):
    nested = "[" * (depth - 2) + "]" * (depth - 2)
    body = f'{{"method": "echo", "params": {{"x": {nested}}}}}'
    assert gateway.http.post(CALL, content=body).status_code == status


@pytest.mark.parametrize("number", [2**53 + 3, 2**63 - 1, 2**64 + 1, -(10**40)])
def test_big_integers_keep_their_digits(gateway, number):
    assert f'"n":{number}' in gateway.call("echo", {"n": number}).text


def test_text_survives_as_a_value_and_as_a_key(gateway):
    params = {"杭州 🌧": "杭州 🌧", "nul": "a\u0000b"}
    response = gateway.call("echo", params)
    assert response.json()["result"] == params
    assert "杭州 🌧" in response.text


def test_a_saved_file_may_start_with_a_bom(gateway):
    body = '\ufeff{\r\n\t"method" : "echo" ,\r\n"params":{"城市":"杭州"}}\r\n'.encode()
    assert gateway.http.post(CALL, content=body).json()["result"] == {"城市": "杭州"}


def test_a_form_sends_files_as_base64_and_types_its_fields(gateway):
    data = bytes(range(256))
    fields = {"method": "echo", "params": '{"n": 1}', "note": "007"}
    answer = gateway.http.post(CALL, data=fields, files={"audio": ("a.wav", data)}).json()
    assert answer["result"] == {"n": 1, "note": "007", "audio": base64.b64encode(data).decode()}
    typed = {name: (None, text) for name, text in {"method": "add", "a": "1", "b": "2"}.items()}
    assert gateway.http.post(CALL, files=typed).json()["result"] == {"sum": 3}


def test_a_form_that_is_cut_short_is_refused(gateway):
    body = b'--x\r\nContent-Disposition: form-data; name="method"\r\n\r\necho\r\n--x\r\nCont'
    headers = {"content-type": "multipart/form-data; boundary=x"}
    assert kind(gateway.http.post(CALL, content=body, headers=headers)) == "parse_error"
    unbounded = gateway.http.post(
        CALL, content=body, headers={"content-type": "multipart/form-data"}
    )
    assert "names no boundary" in unbounded.json()["error"]["message"]


def test_a_callers_trace_is_continued(gateway):
    trace_id = "0af7651916cd43dd8448eb211c80319c"
    answer = gateway.call("inspect", headers={"traceparent": f"00-{trace_id}-{'1' * 16}-01"}).json()
    assert answer["meta"]["trace_id"] == answer["result"]["claims"]["trace_id"] == trace_id


def test_unknown_paths_and_verbs(gateway):
    assert "/v1/plugins/call" in gateway.http.post("/v1/plugin/call").json()["error"]["message"]
    wrong_verb = gateway.http.get(CALL)
    assert (wrong_verb.status_code, wrong_verb.headers["allow"]) == (405, "POST")


def test_the_body_limit_holds_however_the_body_is_sent(start_gateway):
    gateway = start_gateway(TOOLBOX, server={"max_body_bytes": 100_000})
    small = json.dumps({"method": "echo", "params": {"x": "a" * 90_000}}).encode()
    large = json.dumps({"method": "echo", "params": {"x": "a" * 3_000_000}}).encode()
    zipped = {"content-encoding": "gzip"}
    for body, status in ((large, 413), (small, 200)):
        assert gateway.http.post(CALL, content=body).status_code == status
        assert gateway.http.post(CALL, content=iter([body])).status_code == status
        assert (
            gateway.http.post(CALL, content=gzip.compress(body), headers=zipped).status_code
            == status
        )


def test_a_stalled_upload_holds_its_bytes_only_until_it_is_ended(start_gateway):
    limits = {"max_body_bytes": 1_000_000, "max_bytes_in_flight": 1_000_000}
    gateway = start_gateway(TOOLBOX, server=limits)
    large = {"x": "a" * 600_000}
    head = f"POST {CALL} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 900000\r\n\r\n"
    address = ("127.0.0.1", gateway.port)
    with socket.create_connection(address) as one, socket.create_connection(address) as other:
        for upload in (one, other):
            upload.sendall(head.encode() + b" " * 800_000)
        assert gateway.result("echo") == {}
        statuses = sorted(upload.recv(1000).split()[1] for upload in (one, other))
        assert statuses == [b"408", b"503"]
    assert gateway.result("echo", large) == large


def test_a_reader_that_stalls_is_cut_off_when_its_answer_fills_the_gateway(start_gateway, tmp_path):
    node = {"id": "one", "capability": "echo", "input_mapping": "$.input"}
    (tmp_path / "many.yaml").write_text(json.dumps({"nodes": [node], "output": ["$.x"] * 100}))
    limits = {"max_body_bytes": 1_000_000, "max_bytes_in_flight": 1_000_000}
    gateway = start_gateway(TOOLBOX, server=limits, pipelines=["many.yaml"])
    body = {"target": "many", "params": {"x": "a" * 300_000}}
    assert gateway.http.post(CALL, json=body).json()["result"] == ["a" * 300_000] * 100
    gateway.wait_until(lambda: Metrics(gateway)("bytes_in_flight") == 0)
    with gateway.http.stream("POST", CALL, json=body) as unread:
        assert unread.status_code == 200
        # Weights are estimates from random samples, so both sizes keep clear of the share's edge.
        assert kind(gateway.call(None, {"x": "a" * 340_000}, target="many")) == "overloaded"
        assert gateway.result("echo") == {}
        # This one is let in, and its node waits for the room that the cut frees.
        assert gateway.result(None, {"x": "a" * 270_000}, target="many") == ["a" * 270_000] * 100
        with pytest.raises(httpx.TransportError):
            unread.read()
    assert "Traceback" not in gateway.output


@pytest.mark.parametrize("method", ["unknown", "fail"])
def test_a_failed_call_leaves_no_data_behind(start_gateway, method):
    gateway = start_gateway(TOOLBOX | {"timeout_ms": 60_000})
    memory, params = psutil.Process(gateway.popen.pid).memory_info, {"code": 1, "x": "a" * 10**7}
    before = memory().rss
    for _ in range(25):
        assert gateway.call(method, params).status_code in (404, 422)
    assert memory().rss - before < 150_000_000


def test_a_slow_pattern_is_matched_while_other_calls_go_on(fake_plugin, start_gateway):
    def taking(pattern):
        return {"type": "object", "properties": {"text": {"pattern": pattern}}}

    fitting = taking(r"^(?:(?!\.\.).)*$")
    path = fake_plugin(input_schema=fitting, output_schema=fitting)
    quadratic = fake_plugin(input_schema=taking(r"(?=.*\d)[a-z]"))
    gateway = start_gateway(path.entry("path"), quadratic.entry("quadratic"))
    long = {"text": "a" * 500_000}
    assert gateway.result(params=long, plugin="path") == long
    slow = in_background(gateway.call, params=long, plugin="quadratic")
    assert kind(gateway.call(params=long, plugin="quadratic", timeout_ms=300)) == "timeout"
    assert "too long to match" in slow.result().json()["error"]["message"]
    assert not quadratic.hits
