"""Both plugin protocols on the wire, with plugins that answer well and badly."""

import gzip
import json
import ssl
from decimal import Decimal

import jwt
import pytest
import trustme

from tests.support.fake_plugin import DROP, FakePlugin, Raw, rpc_error
from tests.support.gateway import Gateway, kind

TOTAL = {"type": "object", "required": ["total"], "properties": {"at": {"format": "date-time"}}}
COUNT = {"type": "object", "properties": {"n": {"type": "integer", "default": 1}}}
LIMIT = 1_000_000


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    plugins = {
        protocol: FakePlugin(protocol=protocol, input_schema=COUNT, output_schema=TOTAL)
        for protocol in ("jsonrpc", "capability")
    }
    bystander = FakePlugin()
    patient = {"circuit_breaker": {"failure_threshold": 1000}}
    config = {
        "server": {"max_body_bytes": LIMIT},
        "plugins": [plugin.entry(name, **patient) for name, plugin in plugins.items()],
    }
    proxies = dict.fromkeys(("HTTP_PROXY", "http_proxy", "ALL_PROXY"), bystander.url)
    env = {**proxies, "NO_PROXY": "", "no_proxy": "", "CORDIS_JWT_SECRET": "s" * 32}
    gateway = Gateway(tmp_path_factory.mktemp("native"), config, env=env)
    for name in plugins:
        gateway.wait_for(name)
    yield gateway, plugins, bystander
    gateway.stop()
    for plugin in (*plugins.values(), bystander):
        plugin.stop()
    assert bystander.connections == [], "a call went through the proxy, or followed a redirect"


class Line:
    def __init__(self, stage, protocol):
        self.gateway, plugins, self.bystander = stage
        self.plugin, self.name = plugins[protocol], protocol
        self.plugin.hits.clear()
        self.plugin.explain = None

    def call(self, answer, params=None, **fields):
        self.plugin.answer = lambda _: answer
        return self.gateway.call(params=params, plugin=self.name, **fields)


@pytest.fixture(params=["jsonrpc", "capability"])
def either(stage, request):
    return Line(stage, request.param)


@pytest.fixture
def jsonrpc(stage):
    return Line(stage, "jsonrpc")


def test_the_protocol_is_told_from_describe_and_a_call_carries_its_token(either):
    answer = either.call({"total": 1}, headers={"cookie": "mine"}).json()
    [hit] = either.plugin.hits
    assert either.gateway.capability(either.name)["protocol"] == either.name
    assert (answer["result"], hit.params) == ({"total": 1}, {})
    assert (
        jwt.decode(hit.token, "s" * 32, algorithms=["HS256"])["trace_id"]
        == answer["meta"]["trace_id"]
    )
    assert answer["meta"]["trace_id"] in hit.headers["traceparent"]
    assert "cookie" not in hit.headers


def test_jsonrpc_params_carry_the_bounds_which_a_caller_can_only_lower(jsonrpc):
    jsonrpc.call({"total": 1}, {"timeout_ms": 5000, "retry_count": 1, "circuit_breaker_key": "k"})
    jsonrpc.call({"total": 1}, timeout_ms=10**9, retry_count=50)
    lowered, raised = (json.loads(hit.body)["params"] for hit in jsonrpc.plugin.hits)
    assert (
        lowered["timeout_ms"] <= 5000,
        lowered["retry_count"],
        lowered["circuit_breaker_key"],
    ) == (True, 1, "k")
    assert (5000 < raised["timeout_ms"] <= 30_000, raised["retry_count"]) == (True, 2)


def test_a_capability_plugin_keeps_a_param_named_timeout_ms(stage):
    line = Line(stage, "capability")
    line.call({"total": 1}, {"timeout_ms": "mine"})
    assert line.plugin.hits[0].params == {"timeout_ms": "mine"}


def test_bad_input_never_reaches_the_plugin_even_behind_a_duplicate_key(either):
    assert kind(either.call({"total": 1}, {"n": "1"})) == "invalid_params"
    body = f'{{"plugin": "{either.name}", "params": {{"n": "evil", "n": 2}}}}'
    either.gateway.http.post("/v1/plugins/call", content=body)
    [hit] = either.plugin.hits
    assert b"evil" not in hit.body


def test_long_fractions_pass_both_ways_unrounded(stage):
    line, number = Line(stage, "capability"), "0.1234567890123456789012345"
    line.plugin.answer = lambda _: Raw(200, line.plugin.hits[0].body)
    body = f'{{"plugin": "capability", "params": {{"total": {number}}}}}'
    answer = line.gateway.http.post("/v1/plugins/call", content=body).json(parse_float=Decimal)
    assert answer["result"] == {"total": Decimal(number)}


@pytest.mark.parametrize(
    "answer",
    [
        {"subtotal": "private"},
        {"total": 1, "at": "private"},
        {"total": 1, "at": "2025-03-01T10:00:00"},
        Raw(200, b"<html>private</html>"),
        Raw(200, b""),
        Raw(200, b'{"total": "\xff"}'),
        Raw(200, b"[" * 5000 + b"]" * 5000),
        Raw(200, b" " * (LIMIT + 1)),
        Raw(200, gzip.compress(b" " * 200 * LIMIT), {"content-encoding": "gzip"}),
    ],
    ids=["missing", "format", "no zone", "html", "empty", "bytes", "deep", "large", "gzip bomb"],
)
def test_bad_output_never_reaches_the_caller(either, answer):
    response = either.call(answer)
    assert (response.status_code, kind(response)) == (502, "contract_violation")
    assert "private" not in response.text
    assert either.call({"total": 1, "at": "2025-03-01T10:00:00Z"}).status_code == 200


@pytest.mark.parametrize(
    "message",
    [
        {"total": 1},
        [],
        {"jsonrpc": "2.0", "id": 1},
        {"jsonrpc": "2.0", "id": 7, "result": {"total": 1}},
        {"jsonrpc": "2.0", "id": 1, "error": "oops"},
    ],
)
def test_a_broken_envelope_is_a_violation(jsonrpc, message):
    assert kind(jsonrpc.call(Raw(200, message))) == "contract_violation"


def test_a_redirect_is_not_followed(either):
    response = either.call(Raw(307, b"", {"location": either.bystander.url}))
    assert "redirects are never followed" in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("code", "status"), [(-32001, 502), (-32603, 502), (-32602, 422), (17, 422)]
)
def test_a_plugins_error_keeps_its_code_and_message(jsonrpc, code, status):
    response = jsonrpc.call(rpc_error(code, "quota used", {"kind": "mine"}))
    data = {"kind": "plugin_error", "details": {"kind": "mine"}}
    data |= {"maybe_executed": True} if status == 502 else {}
    assert response.json()["error"] == {"code": code, "message": "quota used", "data": data}
    assert response.status_code == status


@pytest.mark.parametrize(("theirs", "ours", "hits"), [(400, 422, 1), (500, 502, 1), (429, 429, 3)])
def test_an_http_status_says_whose_fault_it_is(either, theirs, ours, hits):
    assert either.call(Raw(theirs, {"detail": "no"})).status_code == ours
    assert len(either.plugin.hits) == hits


def test_a_write_whose_connection_drops_runs_once_and_says_it_may_have(either):
    data = either.call(DROP).json()["error"]["data"]
    assert (data["kind"], data["maybe_executed"], len(either.plugin.hits)) == (
        "unavailable",
        True,
        1,
    )


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"error_code": "TOP"}, "TOP"),
        ({"detail": {"error_code": "NESTED"}}, "NESTED"),
        ({}, "PLUGIN_ERROR"),
    ],
)
def test_handle_error_words_the_error_for_the_user(fake_plugin, start_gateway, body, code):
    plugin = fake_plugin(lambda _: Raw(400, body), protocol="capability")
    plugin.explain = lambda error_code: {"user_message": f"无法识别 {error_code}"}
    gateway = start_gateway(plugin.entry())
    assert gateway.call("work").json()["error"]["data"]["user_message"] == f"无法识别 {code}"


def test_a_broken_handle_error_never_hides_the_real_error(fake_plugin, start_gateway):
    plugin = fake_plugin(lambda _: rpc_error(5, "real"))
    gateway = start_gateway(plugin.entry())
    for explain in (plugin.hang, lambda _: DROP, lambda _: {"user_message": 7}, lambda _: Raw(500)):
        plugin.explain = explain
        assert gateway.call("work").json()["error"] == {
            "code": 5,
            "message": "real",
            "data": {"kind": "plugin_error"},
        }


def test_a_promised_text_format_arrives_as_text(fake_plugin, start_gateway):
    plugin = fake_plugin(
        lambda params: Raw(200, params["say"].encode(), {"content-type": "text/markdown"}),
        protocol="capability",
        output_format="markdown",
    )
    gateway = start_gateway(plugin.entry())
    assert gateway.result("work", {"say": "# 标题"}) == "# 标题"
    assert kind(gateway.call("work", {"say": "<!doctype html>"})) == "contract_violation"


def test_tls_trusts_only_the_given_authority(fake_plugin, start_gateway, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ours.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    plugin = fake_plugin(tls=context)
    gateway = start_gateway(
        plugin.entry("trusted", ca_cert="ours.pem"),
        plugin.entry("other", ca_cert="other.pem"),
        plugin.entry("none"),
    )
    gateway.wait_for("trusted")
    assert gateway.result(params={"a": 1}, plugin="trusted") == {"a": 1}
    for name in ("other", "none"):
        gateway.wait_until(lambda name=name: "certificate" in gateway.capability(name)["reason"])
        assert kind(gateway.call(plugin=name)) == "unavailable"
    assert len(plugin.hits) == 1
