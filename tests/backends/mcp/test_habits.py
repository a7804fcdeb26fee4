"""What real servers do that the protocol does not expect, and that their clients put up with."""

import asyncio
import contextlib
import itertools
import json

import pytest

from cordis_harness.backends.mcp import stdio_link
from cordis_harness.backends.mcp.http_link import HttpLink
from cordis_harness.backends.mcp.pace import Pace
from cordis_harness.core.failure import Blame, Failure
from cordis_runtime.ports import free_port
from tests.backends.mcp.test_wire import failure_of, line_server, says
from tests.support.fake_plugin import Raw, rpc_error
from tests.support.processes import listens, needs_venv
from tests.support.upstream_fixtures import soon
from tests.support.upstreams import EVENT_STREAM, PEERS, Scripted, ScriptedMcp, events, tool

OK = says("ok")


def answering(message, before=b""):
    return Raw(200, before + events({"id": message["id"], "result": OK}).body, EVENT_STREAM)


def intercept(server, first):
    """`first(seen)` may answer in the server's place."""
    usual = server.answer
    server.answer = lambda seen: first(seen) or usual(seen)


@pytest.mark.parametrize(
    ("status", "code", "maybe_executed"),
    [
        *((200, code, True) for code in (-32603, -32000, 404, -32602, -32601, -32600)),
        (400, -32602, True),
        (404, -32601, True),
        (200, -32042, False),
        (400, -32020, False),
    ],
)
@pytest.mark.parametrize("session", [None, "s1"])
async def test_a_json_rpc_error_is_the_tools_answer(
    drive, serve, session, status, code, maybe_executed
):
    def fail(message):
        return Raw(status, rpc_error(code).body | {"id": message["id"]})

    server = serve(ScriptedMcp(fail, session=session))
    up = await drive(**server.entry())
    failure = await failure_of(up.call("work"))
    assert (failure.blame, failure.code) == (Blame.REQUEST, code)
    assert (failure.maybe_executed, len(server.sent("tools/call"))) == (maybe_executed, 1)


async def test_a_4xx_that_names_no_request_has_run_nothing(drive, serve):
    refusal = Raw(400, rpc_error(-32000).body | {"id": None})
    up = await drive(**serve(ScriptedMcp(lambda message: refusal)).entry())
    assert not (await failure_of(up.call("work"))).maybe_executed


async def test_a_lost_session_is_renewed_though_its_404_names_the_request(drive, serve):
    server = serve(ScriptedMcp(lambda message: OK, session="s1"))
    up = await drive(**server.entry(), session="shared")

    def refuse_the_old(seen):
        if seen.body and seen.headers.get("mcp-session-id") == "s1":
            return Raw(404, rpc_error(-32001).body | {"id": seen.json.get("id")})
        return None

    server.session = "s2"
    intercept(server, refuse_the_old)
    assert (await up.call("work")).value == "ok"


async def test_a_process_that_never_answers_a_ping_is_alive(drive):
    up = await drive(**line_server("pingless"), health_check={"timeout_ms": 4000})
    for _ in range(3):
        await up.backend.health()
    assert (await up.call("repeat", {"json": '"ok"'})).value == "ok"


@pytest.mark.parametrize(
    "noise", ["10% done\r50% done\r", '{"step": 1}\r', '{"id": ID, "level": "info"}\n', "\x1b[2K\r"]
)
async def test_noise_on_stdout_is_skipped(drive, noise):
    up = await drive(**line_server("legacy"))
    assert (await up.call("repeat", {"json": '"ok"', "noise": noise})).value == "ok"


async def test_a_process_that_hangs_is_replaced_though_callers_keep_coming(drive, monkeypatch):
    monkeypatch.setattr(stdio_link, "_HUNG_AFTER_S", 0.1)
    up = await drive(**line_server("legacy"), health_check={"timeout_ms": 100})
    first = asyncio.create_task(up.call("repeat", {"sleep": 120}))
    await asyncio.sleep(0)
    await up.backend.health()
    later = asyncio.create_task(up.call("repeat", {"json": '"never"'}))
    await asyncio.sleep(0.2)
    await up.backend.health()  # the first caller still has time, and so has the server
    first.cancel()
    async with asyncio.timeout(30):
        while not up.stale:
            with contextlib.suppress(TimeoutError, Failure):
                await up.backend.health()
            await asyncio.sleep(0.02)
    assert (await failure_of(later)).maybe_executed
    assert (await up.call("repeat", {"json": '"back"'})).value == "back"


@pytest.mark.parametrize(
    "beat",
    [b"data: ping", b"data: {}", b'data: {"type":"heartbeat","id":1}', b"event: ping\ndata: {"],
)
async def test_a_heartbeat_event_is_skipped(drive, serve, beat):
    server = serve(ScriptedMcp(lambda message: answering(message, beat + b"\n\n")))
    assert (await (await drive(**server.entry())).call("work")).value == "ok"


@pytest.mark.parametrize(
    "form",
    [
        lambda answer: Raw(201, answer),
        lambda answer: Raw(200, answer | {"id": str(answer["id"])}),
        lambda answer: Raw(200, [{"jsonrpc": "2.0", "method": "notifications/message"}, answer]),
        lambda answer: Raw(200, f"data: {json.dumps([answer])}\n\n".encode(), EVENT_STREAM),
    ],
)
async def test_an_answer_in_a_looser_form_is_taken(drive, serve, form):
    server = serve(ScriptedMcp(lambda m: form({"jsonrpc": "2.0", "id": m["id"], "result": OK})))
    assert (await (await drive(**server.entry())).call("work")).value == "ok"


async def test_a_legacy_server_may_ignore_what_it_does_not_know(drive, serve, monkeypatch):
    monkeypatch.setattr(HttpLink, "handshake_timeout_s", 3)
    server = serve(ScriptedMcp(session="one"))
    unknown = ("server/discover", "ping")
    intercept(server, lambda seen: seen.body and seen.json["method"] in unknown and server.hang())
    up = await drive(**server.entry(), health_check={"timeout_ms": 1000})
    for _ in range(2):
        await up.backend.health()
    assert len(server.sent("ping")) == 1


async def test_a_400_costs_the_session_only_if_the_session_is_its_cause(drive, serve):
    server = serve(ScriptedMcp(lambda message: Raw(400, b"Bad Request"), session="one"))
    up = await drive(**server.entry())
    assert (await failure_of(up.call("work"))).blame is Blame.REQUEST
    assert (len(server.sent("initialize")), len(server.sent("tools/call"))) == (2, 1)

    server.session, server.on_call = "two", lambda message: OK
    intercept(server, lambda seen: seen.headers.get("mcp-session-id") == "one" and Raw(400, b"?"))
    assert (await up.call("work")).value == "ok"


async def test_a_server_on_an_old_sdk_redirects_and_forgets(drive, start_process):
    port = free_port()
    command = [needs_venv("mcp-1.10"), PEERS / "old_sdk_server.py", port]
    server = start_process(command, port=port)
    up = await drive(protocol="mcp", endpoint=f"http://127.0.0.1:{port}/mcp")
    server.kill()
    await soon(lambda: not listens(port))
    start_process(command, port=port)
    assert (await up.call("add", {"a": 1, "b": 2})).value == {"result": 3}


@pytest.mark.parametrize(
    ("status", "location", "path"),
    [
        (307, "/mcp/", "/mcp/?k=1"),
        (308, "/v2/mcp?k=2", "/v2/mcp?k=2"),
        (301, "https://127.0.0.1:1/mcp/", "/mcp/?k=1"),  # as a server behind a proxy names it
    ],
)
async def test_a_redirect_within_the_origin_is_followed_once(drive, serve, status, location, path):
    server = serve(ScriptedMcp(lambda message: OK))
    moved = Raw(status, headers={"location": location})
    intercept(server, lambda seen: seen.target == "/mcp?k=1" and moved)
    up = await drive(protocol="mcp", endpoint=f"{server.url}/mcp?k=1")
    assert (await up.call("work")).value == "ok"
    assert {seen.target for seen in server.seen[1:]} == {path}


async def test_a_redirect_to_another_origin_is_not_followed(drive, serve):
    other = serve(ScriptedMcp())
    server = serve(Scripted(lambda seen: Raw(307, headers={"location": f"{other.url}/mcp"})))
    await failure_of(drive(protocol="mcp", endpoint=server.url))
    assert not other.seen


async def test_a_call_is_repeated_with_the_state_that_the_server_gave(drive, serve):
    def in_rounds(message):
        state = message["params"].get("requestState", "")
        return (
            OK if state == "xx" else {"resultType": "input_required", "requestState": state + "x"}
        )

    server = serve(ScriptedMcp(in_rounds))
    assert (await (await drive(**server.entry())).call("work", {"a": 1})).value == "ok"
    assert [seen.json["params"]["arguments"] for seen in server.sent("tools/call")] == [
        {"a": 1}
    ] * 3


@pytest.mark.parametrize("resumes", [True, False])
async def test_a_stream_that_was_closed_is_resumed(drive, serve, resumes):
    server = serve(ScriptedMcp(session="one"))
    server.on_call = lambda message: Raw(200, b"id: e1\nretry: 10\ndata:\n\n", EVENT_STREAM)

    def replay(seen):
        match seen.headers.get("last-event-id"):
            case "e1":
                return Raw(200, b"id: e2\ndata:\n\n", EVENT_STREAM)
            case "e2":
                return answering(server.sent("tools/call")[0].json) if resumes else Raw(404)
        return None

    intercept(server, replay)
    up = await drive(**server.entry())
    if resumes:
        assert (await up.call("work")).value == "ok"
    else:
        assert (await failure_of(up.call("work"))).maybe_executed
    assert len(server.sent("tools/call")) == 1


@pytest.mark.parametrize(
    ("session", "pages", "names"),
    [
        ("legacy", {None: ("a", "2"), "2": ("b", "")}, ["a", "b"]),
        (None, {None: ("a", ""), "": ("b", None)}, ["a", "b"]),
        (None, {None: ("a", "2"), "2": ("b", ""), "": ("a", "2")}, ["a", "b"]),
    ],
)
async def test_a_list_ends_however_its_last_cursor_is_written(drive, serve, session, pages, names):
    def page(seen):
        if seen.body and seen.json["method"] == "tools/list":
            name, cursor = pages[seen.json["params"].get("cursor")]
            result = {"tools": [tool(name)], "nextCursor": cursor}
            return {"jsonrpc": "2.0", "id": seen.json["id"], "result": result}
        return None

    server = serve(ScriptedMcp(session=session))
    intercept(server, page)
    up = await drive(**server.entry())
    assert (list(up.methods), up.backend.notes) == (names, ())


async def test_calls_at_once_have_ids_of_their_own(drive, serve):
    server = serve(ScriptedMcp())
    up = await drive(**server.entry())
    await asyncio.gather(*(up.call("work") for _ in range(3)))
    assert len({seen.json["id"] for seen in server.sent("tools/call")}) == 3


@pytest.mark.parametrize(("session", "names"), [(None, ["good"]), ("legacy", ["good", "bad"])])
async def test_a_misused_header_keyword_counts_only_where_it_is_used(drive, serve, session, names):
    schema = {"type": "object", "properties": {"a": {"type": "array", "x-mcp-header": "A"}}}
    server = serve(ScriptedMcp(tools=[tool("good"), tool("bad", inputSchema=schema)]))
    server.session = session
    assert list((await drive(**server.entry())).methods) == names


def test_an_unchanged_answer_is_asked_for_ever_less_often():
    now, asked = 0, []
    pace = Pace(2, lambda: now)
    for now in range(0, 86_400, 2):
        if pace.is_due:
            asked.append(now)
            pace.record("same")
    assert 1300 < len(asked) < 1600
    assert len({b - a for a, b in itertools.pairwise(asked[20:])}) > 5
    pace.record("other")
    assert pace.is_due


async def check_many_times(up):
    for _ in range(50):
        with contextlib.suppress(Failure):
            await up.describe()
            await up.backend.health()


SLOW_CHECKS = {"health_check": {"interval_ms": 60_000, "timeout_ms": 60_000}}


async def test_an_idle_server_is_let_be_until_a_call_fails(drive, serve):
    server = serve(ScriptedMcp())
    up = await drive(**server.entry(**SLOW_CHECKS))
    await check_many_times(up)
    assert len(server.seen) < 12
    server.answer = lambda seen: Raw(503)
    await failure_of(up.call("work"))
    await failure_of(up.backend.health())


@pytest.mark.parametrize("at_first", [True, False])
async def test_a_server_that_turns_the_gateway_away_is_let_be(drive, serve, at_first):
    server = serve(ScriptedMcp())
    up = await drive(**server.entry(**SLOW_CHECKS), described=not at_first)
    server.answer = lambda seen: Raw(401)
    await check_many_times(up)
    assert len(server.seen) < 12
    assert "401" in (await failure_of(up.backend.health())).message


async def test_a_list_is_kept_for_its_ttl_or_until_a_change_is_announced(drive, serve):
    def with_ttl(seen):
        result = {"tools": server.tools, "ttlMs": 600_000}
        is_list = seen.json["method"] == "tools/list"
        return is_list and {"jsonrpc": "2.0", "id": seen.json["id"], "result": result}

    notice = json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
    server = serve(ScriptedMcp(lambda message: answering(message, f"data: {notice}\n\n".encode())))
    intercept(server, with_ttl)
    up = await drive(**server.entry(**SLOW_CHECKS))
    server.tools = [tool("next")]
    assert list((await up.describe()).methods) == ["work"]
    await up.call("work")
    assert list((await up.describe()).methods) == ["next"]
