"""A gateway with tools of every sort, for the tests of the ways in for models."""

import contextlib
import json

import pytest

from cordis_protocol import mcp, sse
from tests.support.fake_plugin import FakePlugin, Raw, rpc_error
from tests.support.gateway import TOOLBOX, Gateway
from tests.support.upstreams import ScriptedMcp, events, tool

ADMIN_KEY, APP_KEY, ADDER_KEY = "admin-key-0123456789", "app-key-0123456789", "adder-key-0123456789"
EXACT = {"杭州 🌧": ["杭州 🌧", 2**53 + 3, 2**63 - 1, 2**64 + 1]}
IMAGE = {"type": "image", "mimeType": "image/png", "data": "iVBORw=="}
LOOKALIKES = ["kb.get-doc", "kb_get.doc", "kb.get_doc"]
COMMENT = {
    "type": "object",
    "required": ["text"],
    "properties": {
        "text": {"type": "string"},
        "replies": {"type": "array", "items": {"$ref": "#/properties/comment"}},
    },
}
THREAD = {"type": "object", "required": ["comment"], "properties": {"comment": COMMENT}}
MARKUP = '<img src=x onerror="document.title=1"> rows where a > b | c'
TOTAL = {"type": "object", "required": ["total"], "properties": {"total": {"type": "number"}}}
PIPELINE = """
pipeline_id: add-twice
description: Adds b to a, twice.
nodes:
  - {id: first, capability: toolbox/add, input_mapping: {a: $.a, b: $.b}}
  - {id: second, capability: toolbox/add, input_mapping: {a: $.first.output.sum, b: $.b}}
"""
RELAY = """
nodes: [{id: echo, capability: toolbox/echo, input_mapping: {value: $.value}}]
"""


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def thread(deepest):
    return {"comment": {"text": "a", "replies": [{"text": "b", "replies": [{"text": deepest}]}]}}


def method(name, input_schema=None, output_schema=None, **fields):
    schemas = {
        "input_schema": input_schema or {"type": "object"},
        "output_schema": output_schema or {},
    }
    return {"name": name, "idempotent": True, **schemas, **fields}


def _odd_plugin():
    def answer(params):
        name = plugin.hits[-1].method
        if name in LOOKALIKES:
            return {"reached": name}
        if name.startswith("down"):
            return Raw(500)
        if name == "quota":
            return rpc_error(-32001, "quota used", {"user_message": "Come back tomorrow."})
        return {"list": [1, 2], "prose": "two\nlines", "lax": {"total": "many"}}.get(name, params)

    region = {"type": "string", "x-mcp-header": "Region"}
    plugin = FakePlugin(
        answer,
        methods=[
            *map(method, LOOKALIKES),
            method("thread", THREAD, THREAD, description=MARKUP),
            method("list", output_schema={"type": "array"}),
            method("prose"),
            method("quota", output_schema=TOTAL),
            *(method(name, output_schema=TOTAL) for name in ("lax", "down-fits", "down-unfit")),
            method("mine", required_context_fields=["tenant"]),
            method("routed", {"type": "object", "properties": {"region": region}}),
            method(
                "misrouted", {"type": "object", "properties": {"r": region | {"type": "array"}}}
            ),
            method(
                "loose", {"anyOf": [{"required": ["a"]}], "properties": {"a": True, "b": False}}
            ),
        ],
    )
    return plugin


def with_progress(message, steps, content):
    """An upstream server's answer, with progress if that was asked for."""
    token = message["params"].get("_meta", {}).get("progressToken")
    reports = [
        mcp.notification("notifications/progress", {"progressToken": token, **step})
        for step in steps
        if token is not None
    ]
    return events(*reports, {"id": message["id"], "result": {"content": content}})


def _paint(message):
    steps = [{"progress": n, "total": 3, "message": f"coat {n}"} for n in (1, 2, 1, 3)]
    return with_progress(message, steps, [{"type": "text", "text": "A picture"}, IMAGE])


@pytest.fixture(scope="module")
def workshop(tmp_path_factory, request):
    """Shared, so no test may change it. Its own client has the key that allows everything."""
    directory = tmp_path_factory.mktemp("workshop")
    (directory / "add-twice.yaml").write_text(PIPELINE)
    (directory / "relay.yaml").write_text(RELAY)
    odd, studio = _odd_plugin(), ScriptedMcp(_paint, tools=[tool("paint")])
    request.addfinalizer(odd.stop)
    request.addfinalizer(studio.stop)
    methods = {
        "down-fits": {"fallback": [{"value": {"total": 0}}]},
        "down-unfit": {"fallback": ["empty"]},
        "lax": {"on_violation": "warn"},
    }
    never_opens = {"circuit_breaker": {"failure_threshold": 1_000_000}, "retry_count": 0}
    keys = [
        {"name": "admin", "key": ADMIN_KEY, "admin": True},
        {"name": "app", "key": APP_KEY},
        {"name": "adder", "key": ADDER_KEY, "allow": ["toolbox/add"]},
    ]
    config = {
        "auth": {"keys": keys},
        "plugins": [
            TOOLBOX | never_opens,
            odd.entry("odd", methods=methods, **never_opens),
            studio.entry("studio"),
        ],
        "pipelines": ["add-twice.yaml", "relay.yaml"],
    }
    gateway = Gateway(directory, config, key=APP_KEY)
    request.addfinalizer(gateway.stop)
    for name in ("toolbox", "odd", "studio"):
        gateway.wait_for(name)
    gateway.odd = odd
    return gateway


def wait_for_count(gateway, name):
    """Until the toolbox has counted a `sleep` as `TAG.started`, `.finished` or `.cancelled`."""
    gateway.wait_until(lambda: gateway.result("inspect")["counts"].get(name))


def legacy(method_name, request_id=1, **params):
    return {"jsonrpc": "2.0", "id": request_id, "method": method_name, "params": params}


def modern(method_name, request_id=1, **params):
    """As the `json` and `headers` of a request."""
    meta = {mcp.META_VERSION: mcp.MODERN, mcp.META_CLIENT_CAPABILITIES: {}}
    params["_meta"] = meta | params.get("_meta", {})
    headers = {mcp.VERSION_HEADER: mcp.MODERN, mcp.METHOD_HEADER: method_name, "accept": mcp.ACCEPT}
    if "name" in params:
        headers[mcp.NAME_HEADER] = params["name"]
    return {"json": legacy(method_name, request_id, **params), "headers": headers}


@contextlib.contextmanager
def messages_of(gateway, verb, **request):
    """The JSON-RPC messages of a streamed answer from `/mcp`, as they come."""
    with gateway.http.stream(verb, "/mcp", **request) as response:
        assert response.headers["content-type"] == sse.CONTENT_TYPE, response.read()
        parser = sse.Parser(1 << 20)
        yield (json.loads(e.data) for chunk in response.iter_bytes() for e in parser.feed(chunk))
