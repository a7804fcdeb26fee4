"""How a service's answers are read, and whose fault its errors are."""

import gzip
import time
from email.utils import formatdate

import pytest

from cordis_harness.backends.errors import MAX_ERROR_BODY
from cordis_harness.core.failure import Blame, Failure
from tests.backends.openapi.documents import content, document, operation
from tests.support.fake_plugin import DROP, Raw
from tests.support.gateway import kind

OBJECT = content({"type": "object"})
KEY = {"x-key": "s3cret-key"}


def labelled(media_type, body, status=200):
    return Raw(status, body, {"content-type": media_type})


@pytest.fixture
def answered(load, server):
    async def answered(answer, verb="get", responses=None, **fields):
        paths = operation(verb=verb, responses=responses or {"200": OBJECT}, **fields)
        up = await load(document(paths), "?key=s3cret-in-url", headers=KEY)
        server.answer = lambda seen: answer
        try:
            return await up.call("op"), up.methods["op"]
        except Failure as failure:
            return failure, up.methods["op"]

    return answered


@pytest.mark.parametrize(
    ("answer", "value", "fits"),
    [
        (Raw(204), None, False),
        (labelled("text/plain", b"123"), "123", True),
        (labelled("text/plain; charset=gbk", "雨".encode("gbk")), "雨", True),
        (labelled("text/html", b'{"a": 1}'), {"a": 1}, True),
        (labelled("application/json", b'{"a": "\\ud83d"}'), {"a": "\ufffd"}, True),
        (labelled("image/png", b"1"), {"media_type": "image/png", "base64": "MQ=="}, True),
        (labelled("text/csv", b"\xff"), {"media_type": "text/csv", "base64": "/w=="}, True),
    ],
)
async def test_the_status_and_content_type_decide(answered, answer, value, fits):
    both = {"content": {**OBJECT["content"], "text/plain": {}, "image/png": {}}}
    reply, method = await answered(answer, responses={"200": both})
    assert (reply.value, method.output.accepts(reply.value)) == (value, fits)
    assert reply.http["status"] == answer.status


@pytest.mark.parametrize(
    ("schema", "body", "value"),
    [
        ({}, b"1.10", "1.10"),
        ({}, b"true", "true"),
        ({}, b" [1]", [1]),
        ({"type": "string"}, b"123", "123"),
        ({"type": "string"}, b'"a"', "a"),
        ({"type": "integer"}, b"123", 123),
    ],
)
async def test_text_is_no_number_unless_one_is_promised(answered, schema, body, value):
    reply, _ = await answered(labelled("text/plain", body), responses={"200": content(schema)})
    assert reply.value == value


@pytest.mark.parametrize(("description", "fits"), [("Default error", True), ("A list", False)])
async def test_the_default_answer_is_no_result_if_it_is_an_error(answered, description, fits):
    default = content({"type": "array"}) | {"description": description}
    reply, method = await answered(Raw(200, {"a": 1}), responses={"default": default})
    assert method.output.accepts(reply.value) == fits


async def test_a_redirect_that_is_not_declared_says_where_to(answered):
    failure, _ = await answered(Raw(301, headers={"location": "/y?key=s3cret-in-url"}))
    assert failure.data["details"] == {"location": "/y?key=[redacted]"}


async def test_broken_json_arrives_as_marked_text(answered):
    reply, _ = await answered(labelled("application/json", b'{"a": '))
    assert reply.value == '{"a": '
    assert "JSON" in reply.violation


async def test_only_declared_headers_and_links_are_passed_on(answered):
    link = '</x?page=2&key=s3cret-in-url>; rel="next"'
    sent = {"link": link, "x-total": "7", "x-other": "1", "set-cookie": "a=b"}
    declared = {"200": OBJECT | {"headers": {"X-Total": {}, "Set-Cookie": {}}}}
    reply, _ = await answered(Raw(200, {}, sent), responses=declared)
    expected = {"link": '</x?page=2&key=[redacted]>; rel="next"', "x-total": "7"}
    assert reply.http == {"status": 200, "headers": expected}


@pytest.mark.parametrize(
    ("verb", "status", "declared"), [("get", 302, "302"), ("post", 303, "400")]
)
async def test_a_redirect_as_a_result(answered, server, verb, status, declared):
    answer = Raw(status, b"Redirecting", {"location": "/y", "content-type": "text/html"})
    reply, _ = await answered(answer, verb, {"200": OBJECT, declared: {}})
    assert (reply.value, reply.http) == (None, {"status": status, "headers": {"location": "/y"}})
    assert len(server.seen) == 1


@pytest.mark.parametrize(
    ("answer", "kind", "blame", "sent", "words"),
    [
        (
            labelled("text/plain", b"too s3cret-key", 400),
            "plugin_error",
            Blame.REQUEST,
            True,
            "too [red",
        ),
        (Raw(401), "unavailable", Blame.PLUGIN, False, "gateway's credentials"),
        (Raw(403, headers={"retry-after": "9"}), "rate_limited", Blame.NOBODY, False, "fewer"),
        (Raw(408), "plugin_error", Blame.PLUGIN, True, "408"),
        (Raw(500, b"a stack trace"), "plugin_error", Blame.PLUGIN, True, "500"),
        (Raw(429), "rate_limited", Blame.NOBODY, False, "fewer"),
        (DROP, "unavailable", Blame.TRANSPORT, True, "lost"),
        (Raw(307, headers={"location": "/y"}), "contract_violation", Blame.NOBODY, True, "307"),
        (
            Raw(200, gzip.compress(b" " * 5_000_000), {"content-encoding": "gzip"}),
            *("contract_violation", Blame.PLUGIN, True, "limit"),
        ),
    ],
)
async def test_whose_fault(answered, server, answer, kind, blame, sent, words):
    failure, _ = await answered(answer)
    assert (failure.kind, failure.blame, failure.sent) == (kind, blame, sent)
    assert words in failure.message
    assert len(server.seen) == 1


@pytest.mark.parametrize(
    "fields", [{"security": []}, {"parameters": [{"name": "password", "in": "query"}]}]
)
async def test_a_sign_ins_401_is_the_callers(answered, fields):
    failure, _ = await answered(Raw(401, {"detail": "wrong password"}), "post", **fields)
    assert (failure.blame, failure.message) == (Blame.REQUEST, "wrong password")


@pytest.mark.parametrize(("as_date", "status"), [(False, 503), (True, 503), (True, 429)])
async def test_retry_after(answered, as_date, status):
    wait = formatdate(time.time() + 600, usegmt=True) if as_date else "600"
    failure, _ = await answered(Raw(status, headers={"retry-after": wait}))
    assert 500 < failure.retry_after_s <= 600


async def test_a_long_error_is_cut_without_showing_half_a_secret(answered):
    body = b"x" * (MAX_ERROR_BODY - 8) + b"s3cret-key" + b"y" * 100
    failure, _ = await answered(Raw(500, body))
    details = failure.data["details"]
    assert (len(details["text"]), details["truncated"]) == (MAX_ERROR_BODY, True)
    assert "s3cret" not in details["text"]


def test_errors_reach_callers_models_and_operators(server, start_gateway):
    server.answer = lambda seen: document(operation(verb="post"))
    gateway = start_gateway({"plugins": [server.entry("up", protocol="openapi", headers=KEY)]})
    gateway.wait_for("up")
    body = {"message": "Invalid", "errors": [{"x": "x" * 5000}, {"message": "name is taken"}]}
    server.answer = lambda seen: Raw(422, body) if seen.verb == "POST" else Raw(503)
    error = gateway.call("op").json()["error"]
    assert (error["message"], error["data"]["details"]) == ("Invalid", body)
    call = {"id": "1", "type": "function", "function": {"name": "up__op", "arguments": "{}"}}
    assert (
        "name is taken" in gateway.http.post("/v1/tools/execute", json={"tool_calls": [call]}).text
    )

    server.answer = lambda seen: Raw(401 if seen.verb == "POST" else 503)
    assert kind(gateway.call("op")) == "unavailable"
    assert "gateway's credentials" in str(gateway.wait_for("up", "DEGRADED"))
    server.answer = lambda seen: {} if seen.verb == "POST" else Raw(503)
    assert gateway.result("op") == {}
    gateway.wait_for("up")


async def test_a_head_has_no_result_whatever_its_get_would_send(answered):
    reply, method = await answered(labelled("text/html", b""), verb="head")
    assert reply.value is None
    assert method.output.accepts(reply.value)


async def test_a_header_that_is_not_ascii_does_not_cost_the_answer(answered):
    reply, _ = await answered(Raw(201, {"id": 1}, {"location": "/caf\xe9"}), verb="post")
    assert reply.value == {"id": 1}


@pytest.mark.parametrize("written", ["c2Vj/cmV0==", "c2Vj%2FcmV0%3D%3D"])
@pytest.mark.parametrize("echoed", ["c2Vj/cmV0==", "c2Vj%2FcmV0%3D%3D"])
async def test_a_key_in_the_query_is_redacted_in_either_spelling(load, server, written, echoed):
    up = await load(document(operation()), f"?key={written}")
    server.answer = lambda seen: Raw(200, {}, {"link": f"</x?key={echoed}>"})
    assert (await up.call("op")).http["headers"] == {"link": "</x?key=[redacted]>"}
