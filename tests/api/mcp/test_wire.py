# ruff: noqa: F811
"""`/mcp` as seen on the wire, where the official client would hide the details."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cordis_harness.api.mcp.exchange import principal_of
from cordis_harness.core.principal import Caller
from cordis_protocol import mcp
from cordis_runtime.ports import free_port
from tests.support.audit_log import audit_records
from tests.support.workshop import (
    ADDER_KEY,
    ADMIN_KEY,
    APP_KEY,
    bearer,
    legacy,
    messages_of,
    modern,
    wait_for_count,
    workshop,  # noqa: F401
)

STREAM = {"accept": "text/event-stream"}


def call(gateway, name, arguments=None, headers=None, **meta):
    request = modern("tools/call", name=name, arguments=arguments, _meta=meta)
    request["headers"] |= headers or {}
    return gateway.http.post("/mcp", **request).json()


def text(answer):
    return "\n".join(block["text"] for block in answer["result"]["content"])


def start_session(gateway):
    response = gateway.http.post("/mcp", json=legacy("initialize", protocolVersion="2025-06-18"))
    assert response.json()["result"]["protocolVersion"] == "2025-06-18"
    return {mcp.SESSION_HEADER: response.headers[mcp.SESSION_HEADER]}


def sleep(tag, ms=25_000):
    return legacy("tools/call", 7, name="toolbox__sleep", arguments={"ms": ms, "tag": tag})


def cancel(gateway, headers):
    message = mcp.notification("notifications/cancelled", {"requestId": 7})
    assert gateway.http.post("/mcp", json=message, headers=headers).status_code == 202


def test_a_caller_sees_and_calls_only_what_it_may(workshop):
    request = modern("tools/list")
    request["headers"] |= bearer(ADDER_KEY)
    listed = workshop.http.post("/mcp", **request).json()["result"]
    assert [tool["name"] for tool in listed["tools"]] == ["toolbox__add"]
    assert listed["cacheScope"] == "private"
    hidden, absent = (
        json.dumps(call(workshop, name, headers=bearer(ADDER_KEY))).replace(name, "NAME")
        for name in ("toolbox__echo", "toolbox__ecko")
    )
    assert hidden == absent
    assert "echo" not in absent
    assert len(audit_records(workshop.data_dir, caller="adder")) == 2


def test_no_key_and_a_foreign_origin_are_turned_away(workshop):
    for headers, status in (({"authorization": ""}, 401), ({"origin": "http://a.test"}, 403)):
        assert (
            workshop.http.post("/mcp", json=legacy("ping"), headers=headers).status_code == status
        )


def test_schemas_that_would_cost_a_client_its_whole_list_are_respelt(workshop):
    listed = workshop.http.post("/mcp", json=legacy("tools/list")).json()["result"]["tools"]
    tools = {tool["name"]: tool for tool in listed}
    assert tools["odd__loose"]["inputSchema"] == {
        "type": "object",
        "description": 'Also: {"anyOf":[{"required":["a"]}]}',
        "required": ["a"],
        "properties": {"a": {}, "b": {"not": {}}},
    }
    assert tools["odd__misrouted"]["inputSchema"]["properties"] == {
        "r": {"type": "array", "items": {}}
    }
    assert {tool["outputSchema"]["type"] for tool in listed if "outputSchema" in tool} == {"object"}


def test_a_plugins_error_is_a_result_that_no_record_calls_a_success(workshop):
    answer = call(workshop, "odd__quota")
    assert answer["result"]["isError"]
    assert "structuredContent" not in answer["result"]
    assert "quota used (plugin_error, code -32001)" in text(answer)
    assert "Come back tomorrow." in text(answer)
    trace_id = answer["result"]["_meta"]["cordis/meta"]["trace_id"]
    [record] = audit_records(workshop.data_dir, trace_id=trace_id)
    assert record["status"] != "SUCCESS"
    metrics = workshop.http.get("/metrics", headers=bearer(ADMIN_KEY)).text.splitlines()
    counted = [
        line
        for line in metrics
        if line.startswith("cordis_plugin_calls_total")
        and '"quota"' in line
        and float(line.split()[-1])
    ]
    assert counted and not any("success" in line for line in counted)


@pytest.mark.parametrize(
    ("name", "says", "structure"),
    [
        ("odd__down-fits", "is a fallback", {"total": 0}),
        ("odd__down-unfit", "is a fallback", None),
        ("odd__lax", "breaks the tool's contract", {"total": "many"}),
    ],
)
def test_the_model_is_told_of_any_doubt(workshop, name, says, structure):
    answer = call(workshop, name)
    assert says in answer["result"]["content"][0]["text"]
    assert answer["result"].get("structuredContent") == structure
    assert answer["result"]["isError"] == (structure is None)


def test_text_stays_text(workshop):
    assert text(call(workshop, "odd__prose")) == "two\nlines"


def test_context_in_a_header_outranks_context_in_meta(workshop):
    assert "application supplies the context" in text(call(workshop, "odd__mine"))
    headers = {mcp.CONTEXT_HEADER: mcp.encode_header('{"tenant": "杭州"}')}
    answer = call(workshop, "toolbox__inspect", {}, headers, **{"cordis/context": {"tenant": "b"}})
    assert answer["result"]["structuredContent"]["claims"]["tenant"] == "杭州"
    refused = call(workshop, "toolbox__inspect", {}, {mcp.CONTEXT_HEADER: "tenant=a"})
    assert "must be a JSON object" in refused["error"]["message"]


def test_a_deadline_and_a_trace_travel_in_meta(workshop):
    meta = {"cordis/timeout_ms": 300, "traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    answer = call(workshop, "toolbox__sleep", {"ms": 25_000}, **meta)
    assert answer["result"]["_meta"]["cordis/error"]["data"]["kind"] == "timeout"
    assert answer["result"]["_meta"]["cordis/meta"]["trace_id"] == "a" * 32
    assert "may have run" in text(answer)


@pytest.mark.parametrize(
    ("arguments", "header"), [({"region": "eu"}, None), ({"region": "eu"}, "us"), ({}, "eu")]
)
def test_a_mirrored_argument_must_agree_with_its_header(workshop, arguments, header):
    answer = call(workshop, "odd__routed", arguments, header and {"mcp-param-region": header})
    assert answer["error"]["code"] == mcp.HEADER_MISMATCH


def test_only_the_same_caller_in_the_same_session_can_cancel(workshop):
    session, other = start_session(workshop), start_session(workshop)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(workshop.http.post, "/mcp", json=sleep("own"), headers=session)
        wait_for_count(workshop, "own.started")
        for stranger in ({}, other, session | bearer(ADMIN_KEY)):
            cancel(workshop, stranger)
        assert workshop.http.delete("/mcp", headers=session | bearer(ADMIN_KEY)).is_success
        assert "own.cancelled" not in workshop.result("inspect")["counts"]
        assert not running.done()
        cancel(workshop, session)
        assert running.result().content == b""
    wait_for_count(workshop, "own.cancelled")


def test_ending_a_session_cancels_its_calls(workshop):
    session = start_session(workshop)
    with ThreadPoolExecutor() as pool:
        pool.submit(workshop.http.post, "/mcp", json=sleep("ended"), headers=session)
        wait_for_count(workshop, "ended.started")
        workshop.http.delete("/mcp", headers=session)
        wait_for_count(workshop, "ended.cancelled")
    assert workshop.http.post("/mcp", json=legacy("ping"), headers=session).status_code == 404


@pytest.mark.parametrize(("in_session", "outcome"), [(True, "finished"), (False, "cancelled")])
def test_leaving_cancels_a_call_unless_it_is_in_a_session(workshop, in_session, outcome):
    headers = start_session(workshop) if in_session else {}
    with pytest.raises(httpx.ReadTimeout):
        message = sleep(outcome, 1500 if in_session else 25_000)
        workshop.http.post("/mcp", json=message, headers=headers, timeout=httpx.Timeout(9, read=1))
    wait_for_count(workshop, f"{outcome}.{outcome}")


def test_a_batch_is_served_only_in_the_revision_that_has_them(workshop):
    adding = legacy("tools/call", "a", name="toolbox__add", arguments={"a": 1, "b": 2})
    batch = [adding, mcp.notification("notifications/initialized", {}), 5, legacy("ping", 2)]
    added, refused, pong = workshop.http.post("/mcp", json=batch).json()
    assert (added["id"], text(added)) == ("a", '{"sum":3}')
    assert (refused["error"]["code"], pong["result"]) == (-32600, {})
    newer = {mcp.VERSION_HEADER: "2025-06-18"}
    assert workshop.http.post("/mcp", json=batch, headers=newer).status_code == 400
    assert workshop.http.post("/mcp", json=batch * 100).status_code == 400


def test_a_call_that_reports_no_progress_is_answered_as_plain_json(workshop):
    assert text(call(workshop, "toolbox__echo", progressToken="t")) == "{}"


ANYTHING = st.sampled_from([None, True, 0, 1.5, "", "x", [], [{}], {}, {"a": []}, mcp.MODERN])


def perhaps(**usual):
    return st.fixed_dictionaries({}, optional={k: v | ANYTHING for k, v in usual.items()})


@settings(max_examples=300)
@given(
    st.sampled_from(["tools/call", "tools/list", "initialize", "notifications/cancelled", "", 5]),
    perhaps(
        name=st.just("toolbox__echo"),
        **dict.fromkeys(("arguments", "cursor", "protocolVersion", "requestId"), ANYTHING),
        _meta=perhaps(
            **dict.fromkeys(
                ("progressToken", "traceparent", "cordis/context", "cordis/timeout_ms"), ANYTHING
            )
        ),
    )
    | ANYTHING,
    perhaps(id=st.just(1)),
    st.sampled_from([{}, {mcp.SESSION_HEADER: "s"}, {mcp.VERSION_HEADER: mcp.MODERN}]),
)
def test_no_message_is_an_internal_error(workshop, method, params, identity, headers):
    message = {"jsonrpc": "2.0", "method": method, "params": params, **identity}
    response = workshop.http.post("/mcp", json=message, headers=headers)
    assert response.status_code in (200, 202, 400)
    assert response.status_code == 202 or response.json()["jsonrpc"] == "2.0"


def listen(gateway, key, wanted=True):
    request = modern("subscriptions/listen", "s", notifications={"toolsListChanged": wanted})
    request["headers"] |= bearer(key)
    return messages_of(gateway, "POST", **request)


def test_notices_follow_what_each_caller_may_see(start_gateway, fake_plugin):
    plugin = fake_plugin()

    def config(names, keys):
        listed = [{"name": "admin", "key": ADMIN_KEY, "admin": True}]
        listed += [{"name": f"k{n}", "key": key, "allow": ["one"]} for n, key in enumerate(keys)]
        return {"plugins": list(map(plugin.entry, names)), "auth": {"keys": listed}}

    gateway = start_gateway(config(["one"], [APP_KEY]), key=ADMIN_KEY)
    with (
        listen(gateway, ADMIN_KEY) as everything,
        listen(gateway, ADMIN_KEY, wanted=False) as unasked,
        listen(gateway, APP_KEY) as narrow,
    ):
        for stream in (everything, unasked, narrow):
            assert next(stream)["method"] == "notifications/subscriptions/acknowledged"
        gateway.reload(config(["one", "two"], [APP_KEY]))
        assert next(everything) == mcp.notification(
            mcp.LIST_CHANGED, {"_meta": {mcp.META_SUBSCRIPTION: "s"}}
        )
        gateway.reload(config(["one", "two"], []))
        assert [message.get("id") for message in narrow] == ["s"]  # no notice; its key has gone
        gateway.popen.terminate()
        for stream in (everything, unasked):
            assert [message.get("id") for message in stream] == ["s"]
    assert gateway.popen.wait(30) == 0


def test_streams_are_bounded_and_leave_room_for_calls(start_gateway, fake_plugin):
    gateway = start_gateway(fake_plugin().entry(), server={"max_requests_in_flight": 16})

    def status_of_one_more(headers=None):
        with gateway.http.stream("GET", "/mcp", headers=STREAM | (headers or {})) as response:
            return response.status_code

    with contextlib.ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(messages_of(gateway, "GET", headers=STREAM))
        assert status_of_one_more() == 503
        assert status_of_one_more(gateway.admin) == 200
        assert text(call(gateway, "fake__work")) == "{}"
    gateway.wait_until(lambda: status_of_one_more() == 200)


def test_a_sessions_new_stream_ends_its_old_one(workshop):
    headers = STREAM | start_session(workshop)
    with (
        messages_of(workshop, "GET", headers=headers) as old,
        messages_of(workshop, "GET", headers=headers),
    ):
        assert list(old) == []


def test_a_tool_of_a_plugin_that_is_not_up_yet_is_unavailable_and_not_unknown(start_gateway):
    gateway = start_gateway({"name": "late", "endpoint": f"http://127.0.0.1:{free_port()}"})
    assert "'late' is not up (unavailable)" in text(call(gateway, "late__work"))


def test_a_token_names_the_user_of_requests_that_make_no_call():
    caller = Caller("service", claims={"user_id": "ada"})
    request = SimpleNamespace(headers={})
    assert principal_of(request, caller, {"cordis/context": {"user_id": "lin"}}).user == "ada"
