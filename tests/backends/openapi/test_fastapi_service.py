"""A real FastAPI service behind a real gateway."""

import base64
import sys

import pytest

from cordis_runtime.ports import free_port
from tests.support.gateway import Gateway, kind
from tests.support.processes import Process, listens, needs_module
from tests.support.upstreams import PEERS
from tests.support.ways_in import mcp_legacy

ODD_TEXT = "杭州 🌧 a+b&c=d?e#f%2F;g"
ORDER = """
nodes:
  - {id: place, capability: place_order, input_mapping: {}}
  - {id: each, capability: checkout, for_each: [1, 2], input_mapping: {}}
output:
  at: $.place.http.headers.location
  created: $.place.http.status == 201
  statuses: $.each.http.map(answer, answer.status)
"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, request):
    needs_module("fastapi")
    directory, port = tmp_path_factory.mktemp("shop"), free_port()
    command = [sys.executable, "-B", "-m", "uvicorn", "shop:app", "--port", port]
    service = Process(command, directory / "shop.log", cwd=PEERS)
    request.addfinalizer(service.stop)
    service.wait_until(lambda: listens(port))
    entry = {
        "name": "shop",
        "protocol": "openapi",
        "endpoint": f"http://127.0.0.1:{port}",
        "headers": {"X-API-Key": "upstream-key"},
        "exclude": ["tag:admin"],
    }
    env = {"HTTP_PROXY": f"http://127.0.0.1:{free_port()}", "NO_PROXY": ""}
    (directory / "order.yaml").write_text(ORDER)
    gateway = Gateway(directory, {"plugins": [entry], "pipelines": ["order.yaml"]}, env=env)
    request.addfinalizer(gateway.stop)
    gateway.wait_for("shop")
    return gateway


def test_each_place_gets_its_text_unchanged(gateway):
    params = {"item_id": ODD_TEXT, "q": ODD_TEXT, "sizes": [1, 2.0, 2**64 + 1], "fresh": True}
    got = gateway.result("get_item", params | {"x-tenant": "acme", "theme": "dark"})
    headers = got.pop("headers")
    assert got == {
        "id": ODD_TEXT,
        "q": ODD_TEXT,
        "sizes": [1, 2, 2**64 + 1],
        "fresh": True,
        "tenant": "acme",
        "theme": "dark",
        "key": "upstream-key",
    }
    assert "traceparent" in headers
    assert "cordis-context" not in headers


@pytest.mark.parametrize(
    "params",
    [
        *({"item_id": text} for text in ("..", ".", "", "1/secret", "../hits", "a\\b", "export")),
        {"item_id": "1", "x-tenant": "a\r\nx-api-key: mine"},
        {"item_id": "1", "x-api-key": "mine"},
        {"item_id": "1", "qq": "mistyped"},
    ],
)
def test_text_cannot_steer_the_request(gateway, params):
    assert kind(gateway.call("get_item", params)) == "invalid_params"
    assert gateway.result("get_hits") == []


def test_a_very_long_query_is_refused_before_it_is_sent(gateway):
    assert kind(gateway.call("get_item", {"item_id": "1", "q": "x" * 100_000})) == "too_large"


def test_a_bodys_fields_stand_beside_the_parameters(gateway):
    got = gateway.result("put_item", {"item_id": 7, "notify": True, "name": "tea", "price": 1.5})
    assert got == {"id": 7, "notify": True, "item": {"name": "tea", "price": 1.5, "tags": []}}


def test_values_are_unchanged(gateway):
    value = [2**53 + 3, 2**63 - 1, 2**64 + 1, {"杭州 🌧": "007"}, None]
    assert gateway.result("echo", {"body": value}) == value


def test_a_recursive_schema_is_enforced(gateway):
    def thread(text):
        return {"text": "a", "replies": [{"text": "b", "replies": [{"text": text, "replies": []}]}]}

    assert gateway.result("post_comment", thread("c")) == thread("c")
    error = gateway.call("post_comment", thread(3)).json()["error"]
    assert error["data"]["path"] == "/replies/0/replies/0/text"


def test_forms_and_files(gateway):
    form = {"user": ODD_TEXT, "scopes": ["a b", "c"]}
    assert gateway.result("login", form) == form
    data = base64.b64encode(b"\x00\xff\r\n--").decode()
    assert gateway.result("upload", {"file": data, "note": ODD_TEXT}) == {
        "name": "file",
        "type": "application/octet-stream",
        "hex": "00ff0d0a2d2d",
        "note": ODD_TEXT,
    }
    file = {"base64": data, "filename": '../雨"\r\n.png', "media_type": "image/png"}
    got = gateway.result("upload", {"file": file})
    assert (got["name"], got["type"]) == ("..%2F雨%22%0D%0A.png", "image/png")
    assert kind(gateway.call("upload", {"file": "not base64!"})) == "invalid_params"


def test_answers_that_are_not_json(gateway):
    assert gateway.result("delete_item", {"item_id": 1}) is None
    assert gateway.result("motd") == "杭州 🌧"
    assert gateway.result("read_file", {"path": "src/雨 1.py"}) == "This is src/雨 1.py"
    answer = gateway.call("logo").json()
    assert answer["result"] == {"media_type": "image/png", "base64": "iVBORw=="}
    assert answer["content"] == [{"type": "image", "mimeType": "image/png", "data": "iVBORw=="}]


def test_refusals_keep_their_words_and_open_no_breaker(gateway):
    for _ in range(8):
        response = gateway.call("delete_item", {"item_id": 2})
        assert (response.status_code, response.json()["error"]["message"]) == (422, "no such item")


def test_orders_are_placed_once_each_and_answers_that_drift_arrive(gateway):
    placed = [gateway.call("place_order").json() for _ in range(8)]
    first = placed[0]["result"]["id"]
    assert [answer["result"]["id"] for answer in placed] == list(range(first, first + 8))
    assert placed[0]["meta"]["http"] == {"status": 201, "headers": {"location": f"/orders/{first}"}}
    assert "contract_violation" not in placed[0]["meta"]
    for _ in range(8):
        answer = gateway.call("get_order", {"number": 1}).json()
        assert (answer["result"]["note"], answer["meta"]["attempts"]) == (None, 1)
        assert "/note" in answer["meta"]["contract_violation"]


def test_a_model_reads_that_a_redirected_write_was_done(gateway):
    call = {"id": "1", "type": "function", "function": {"name": "shop__checkout", "arguments": ""}}
    said = gateway.http.post("/v1/tools/execute", json={"tool_calls": [call]}).text
    assert "HTTP status 303\\nlocation: /orders/1" in said
    assert "plugin_error" not in said


def test_an_mcp_client_sees_the_verbs_hints_and_drift_as_a_success(gateway):
    listed = gateway.http.post("/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
    tools = {tool["name"]: tool for tool in listed.json()["result"]["tools"]}
    assert tools["shop__get_order"]["title"] == "Get Order"
    assert tools["shop__get_order"]["annotations"]["readOnlyHint"] is True
    assert tools["shop__delete_item"]["annotations"]["destructiveHint"] is True
    answer = mcp_legacy(gateway, "shop__get_order", {"number": 1})
    assert (answer.error, answer.meta["http"]["status"]) == (None, 200)


def test_a_pipeline_reads_the_status_and_headers(gateway):
    got = gateway.result("order")
    assert got.pop("at").startswith("/orders/")
    assert got == {"created": True, "statuses": [303, 303]}


def test_an_undeclared_redirect_is_a_violation(gateway):
    assert kind(gateway.call("moved")) == "contract_violation"
    assert kind(gateway.call("export_items")) == "not_found"
    assert gateway.result("get_hits") == []
