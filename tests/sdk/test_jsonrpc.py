"""The SDK's side of the wire, with a contract from plugin.yaml."""

import contextlib
import json
import socket
from pathlib import Path

import pytest

from tests.sdk.wire import SECRET, Http2, Plugin, request, token
from tests.support.gateway import TOOLBOX
from tests.support.processes import eventually

SCRIPT = Path(TOOLBOX["path"]) / "main.py"


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    with Plugin(SCRIPT, tmp_path_factory.mktemp("open")) as started:
        yield started


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    with Plugin(SCRIPT, tmp_path_factory.mktemp("keyed"), {"CORDIS_JWT_SECRET": SECRET}) as started:
        yield started


def counted(plugin, name):
    return plugin.call("inspect")["result"]["counts"].get(name, 0)


@pytest.mark.parametrize("request_id", [0, -1, 2**64 + 1, 1.5, "", "杭州", None])
def test_a_result_has_just_three_members_and_the_same_id(plugin, request_id):
    answer = plugin.http.post("/", json=request("add", {"a": 2**63, "b": 3}, request_id)).json()
    assert answer == {"jsonrpc": "2.0", "result": {"sum": 2**63 + 3}, "id": request_id}


@pytest.mark.parametrize(
    ("body", "code", "request_id"),
    [
        (b"", -32700, None),
        (b'{"jsonrpc": "2.0", "id": 1', -32700, None),
        (b'{"id": "\xff"}', -32700, None),
        (b"[" * 5000, -32700, None),
        (b"7", -32600, None),
        ([request("echo")], -32600, None),
        ({"jsonrpc": "2.0", "method": "echo"}, -32600, None),
        (request("echo", request_id=True), -32600, None),
        (request("echo") | {"jsonrpc": "1.0"}, -32600, 1),
        (request(7), -32600, 1),
        (request("echo", "text"), -32600, 1),
        (request("ecko"), -32601, 1),
        (request("echo", [1]), -32602, 1),
        (request("add", {"a": "1", "b": 2}), -32602, 1),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_gets_its_code(plugin, body, code, request_id):
    content = body if isinstance(body, bytes) else json.dumps(body)
    answer = plugin.http.post("/", content=content).json()
    assert answer.keys() == {"jsonrpc", "error", "id"}
    assert (answer["jsonrpc"], answer["error"]["code"], answer["id"]) == ("2.0", code, request_id)


def test_params_may_be_left_out_and_the_gateways_own_are_removed(plugin):
    bare = {"jsonrpc": "2.0", "id": 1, "method": "echo"}
    assert plugin.http.post("/", json=bare).json()["result"] == {}
    meta = {"timeout_ms": 60000, "retry_count": 1, "circuit_breaker_key": "k"}
    assert plugin.call("add", {"a": 1, "b": 2, **meta})["result"] == {"sum": 3}
    assert plugin.call("echo", {"杭州": "🌧", **meta})["result"] == {"杭州": "🌧"}


def test_invalid_params_name_the_place_and_a_remedy(plugin):
    assert plugin.call("add", {"a": 1})["error"]["data"] == {"path": "/b", "suggestion": "add 'b'"}


def test_a_result_that_breaks_the_contract_never_leaves(plugin):
    answer = plugin.call("total", {"result": {"total": "marker"}})
    assert (answer["error"]["code"], answer["error"]["data"]["path"]) == (-32090, "/total")
    assert "marker" not in str(answer)


def test_a_cordis_error_reaches_the_caller_and_any_other_only_the_log(plugin):
    error = {"code": 409, "message": "taken", "data": {"by": "杭州"}}
    assert plugin.call("fail", error)["error"] == error
    headers = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    assert plugin.call("fail", {}, headers)["error"] == {
        "code": -32603,
        "message": "Internal error",
    }
    [line] = eventually(lambda: plugin.lines(level="ERROR", trace_id="a" * 32))
    assert "a private detail" in line["traceback"]


def test_the_deadline_cancels_the_handler(plugin):
    answer = plugin.call("sleep", {"ms": 600_000, "tag": "late", "timeout_ms": 50})
    assert answer["error"]["code"] == -32091
    assert counted(plugin, "late.cancelled") == 1


def test_a_reset_stream_cancels_its_handler_and_no_other(plugin):
    with contextlib.closing(Http2(plugin.port)) as connection:
        doomed = connection.start(request("sleep", {"ms": 600_000, "tag": "reset"}))
        connection.start(request("sleep", {"ms": 600_000, "tag": "kept"}))
        eventually(lambda: counted(plugin, "reset.started") and counted(plugin, "kept.started"))
        connection.reset(doomed)
        eventually(lambda: counted(plugin, "reset.cancelled"))
        assert connection.answer(connection.start(request("echo", {"a": 1})))["result"] == {"a": 1}
        assert counted(plugin, "kept.cancelled") == 0


def test_a_closed_http1_connection_cancels_its_handler(plugin):
    body = json.dumps(request("sleep", {"ms": 600_000, "tag": "gone"}))
    with socket.create_connection(("127.0.0.1", plugin.port)) as connection:
        head = f"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        connection.sendall((head + body).encode())
        eventually(lambda: counted(plugin, "gone.started"))
    eventually(lambda: counted(plugin, "gone.cancelled"))


def test_the_other_endpoints(plugin):
    assert plugin.http.head("/").status_code == 200
    assert plugin.http.get("/elsewhere").status_code == 404
    described = plugin.http.get("/describe").json()
    assert (described["name"], described["protocol"]) == ("toolbox", "jsonrpc")
    assert "add" in [method["name"] for method in described["methods"]]


def test_with_no_key_no_claim_is_believed_and_no_web_page_may_call(plugin):
    headers = {"cordis-context": token("inspect", tenant="acme")}
    assert plugin.call("inspect", {}, headers)["result"]["claims"] == {}
    from_page = {"origin": "https://example.invalid"}
    assert plugin.http.post("/", json=request("echo"), headers=from_page).status_code == 403


def test_with_a_key_the_handler_gets_the_claims(keyed):
    headers = {"cordis-context": token("inspect", tenant="acme")}
    assert keyed.call("inspect", {}, headers)["result"]["claims"]["tenant"] == "acme"


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (lambda: "", "is missing"),
        (lambda: "not.a.token", "is not signed"),
        (lambda: token("sleep", "x" * 32), "is not signed"),
        (lambda: token("sleep", None, "none"), "is not signed"),
        (lambda: token("sleep", exp=None), "is not signed"),
        (lambda: token("sleep", exp=1), "has expired"),
        (lambda: token("echo"), "another method"),
    ],
)
def test_a_bad_token_is_refused_before_the_handler_runs(keyed, bad, reason):
    call = request("sleep", {"ms": 0})
    response = keyed.http.post("/", json=call, headers={"cordis-context": bad()})
    assert (response.status_code, response.json()["error"]["code"]) == (401, -32092)
    assert reason in response.json()["error"]["message"]
    assert keyed.call("inspect", {}, {"cordis-context": token("inspect")})["result"]["counts"] == {}


def test_the_error_hook_needs_a_token_and_health_does_not(keyed):
    query = {"error_code": "TIMEOUT"}
    assert keyed.http.post("/handle_error", params=query).status_code == 401
    response = keyed.http.post("/handle_error", params=query | {"context_token": token("echo")})
    assert response.json() == {"user_message": "toolbox took too long to answer."}
    assert keyed.http.get("/health").json()["status"] == "UP"
