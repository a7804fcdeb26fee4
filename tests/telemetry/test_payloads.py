import json

import pytest

from cordis_harness.core.redactor import REDACTED
from cordis_harness.telemetry.payloads import may_hold_secret, redacted
from cordis_protocol.schema import DRAFT_7
from tests.support.fake_plugin import FakePlugin, rpc_error
from tests.support.gateway import Gateway
from tests.support.processes import eventually

SECRET = {"type": "string", "writeOnly": True}
LOGIN = {"type": "object", "properties": {"user": {}, "password": SECRET}}
ANCHORED = {"$anchor": "s", **SECRET}
HOLDER = {"properties": {"a": SECRET}}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (HOLDER, {"a": "x"}),
        ({"properties": {"a": {"format": "password"}}}, {"a": "x"}),
        ({"properties": {"a": {"$ref": "#/$defs/a~1b"}}, "$defs": {"a/b": SECRET}}, {"a": "x"}),
        ({"properties": {"a": {"$ref": "#s"}}, "$defs": {"s": ANCHORED}}, {"a": "x"}),
        ({"properties": {"a": SECRET, "b": {"$ref": "#"}}}, {"b": {"b": {"a": "x"}}}),
        ({"properties": {"a": {"items": HOLDER}}}, {"a": [{"a": "x"}]}),
        ({"properties": {"a": {"prefixItems": [SECRET]}}}, {"a": ["x"]}),
        ({"properties": {"a": {"contentSchema": HOLDER}}}, {"a": "x"}),
        ({"allOf": [{"anyOf": [{}, {"oneOf": [HOLDER]}]}]}, {"a": "x"}),
        ({"$schema": DRAFT_7, "dependentSchemas": [], **HOLDER}, {"a": "x"}),
        ({"$schema": DRAFT_7, "dependentSchemas": {"b": HOLDER}}, {"a": "x"}),
        ({"$schema": DRAFT_7, "$ref": "#/$defs/o", "$defs": {"o": {}}, **HOLDER}, {"a": "x"}),
        ({"properties": {"a": {"items": [SECRET]}}}, {"a": ["x"]}),
        ({"properties": {"a": {"$dynamicRef": "#"}, "b": SECRET}}, {"a": "x"}),
        ({"if": {}, "else": HOLDER}, {"a": "x"}),
        ({"dependentSchemas": {"b": HOLDER}}, {"a": "x"}),
        ({"additionalProperties": SECRET, "properties": {"shown": {}}}, {"a": "x"}),
    ],
)
def test_a_secret_is_found_wherever_the_schema_puts_it(schema, value):
    shown = redacted({**value, "shown": 1}, schema, found := [])
    assert json.dumps(shown) == json.dumps({**value, "shown": 1}).replace('"x"', f'"{REDACTED}"')
    assert found == ["x"]


def test_which_breaker_keys_may_hold_a_secret():
    schema = {"properties": {"login": LOGIN, "city": {"type": "string"}}}
    paths = (["city"], ["login", "user"], ["login", "password"], ["login"])
    assert [may_hold_secret(path, schema) for path in paths] == [False, False, True, True]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, request):
    def sign_in(params):
        if params.get("user") == "nobody":
            return rpc_error(-32001, f"wrong: {params['password']}")
        return {"greeting": "hello", "echo": f"you said {params.get('password')}"}

    login = FakePlugin(sign_in, input_schema={**LOGIN, "additionalProperties": False})
    kept, plain = FakePlugin(data_retention_policy="72h"), FakePlugin()
    failing = FakePlugin(lambda params: rpc_error(-32001), idempotent=True)
    directory = tmp_path_factory.mktemp("payloads")
    node = {"id": "n", "capability": "login", "input_mapping": {"password": "$.word"}}
    (directory / "flow.yaml").write_text(json.dumps({"nodes": [node]}))
    entries = [
        login.entry("login", circuit_breaker={"key": "{password}", "failure_threshold": 1}),
        kept.entry("kept"),
        plain.entry("plain"),
        failing.entry("failing", retry_count=0, fallback=[{"plugin": "kept"}]),
    ]
    log = {"payloads": True, "level": "debug"}
    gateway = Gateway(directory, {"plugins": entries, "pipelines": ["flow.yaml"], "log": log})
    for started in (login, kept, plain, failing, gateway):
        request.addfinalizer(started.stop)
    for entry in entries:
        gateway.wait_for(entry["name"])
    return gateway


def logged(gateway, plugin, params):
    trace_id = gateway.call(plugin=plugin, params=params).json()["meta"]["trace_id"]
    wanted = {"trace_id": trace_id, "plugin": plugin, "message": "call"}.items()
    return eventually(lambda: [line for line in gateway.log_lines() if wanted <= line.items()])[0]


def test_payloads_are_logged_as_they_were(gateway):
    params = {"city": "杭州\n", "n": 2**64 + 1}
    line = logged(gateway, "plain", params)
    assert line["params"] == line["result"] == params


def test_a_large_payload_is_only_measured(gateway):
    assert logged(gateway, "plain", {"a": "x" * 20_000})["params"] == "[20008 bytes]"


def test_a_secret_is_hidden_and_so_is_its_echo(gateway):
    line = logged(gateway, "login", {"user": "ann", "password": "MARKER"})
    assert line["params"] == {"user": "ann", "password": REDACTED}
    assert line["result"] == {"greeting": "hello", "echo": f"you said {REDACTED}"}


def test_a_secret_that_overlaps_the_marker_is_replaced_only_once(gateway):
    line = logged(gateway, "login", {"user": "ann", "password": "\n".join(REDACTED)})
    assert f"{REDACTED}nn" in line["params"].values()


@pytest.mark.parametrize(
    ("plugin", "params"),
    [
        ("login", {"pasword": "MARKER"}),
        ("login", {"user": "nobody", "password": "MARKER, wrong"}),
        ("login", {"user": "x" * 20_000, "password": "MARKER"}),
        ("kept", {"note": "MARKER"}),
        ("failing", {"note": "MARKER"}),
        ("flow", {"word": "MARKER"}),
    ],
)
def test_nothing_secret_or_retained_is_logged_or_shown(gateway, plugin, params):
    logged(gateway, plugin, params)
    shown = [
        gateway.http.get(f"/api/v1/dashboard/{view}") for view in ("state", "errors", "traces")
    ]
    assert "MARKER" not in gateway.output + "".join(r.raise_for_status().text for r in shown)
