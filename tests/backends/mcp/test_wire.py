"""What the backend sends, and what it makes of each answer."""

import asyncio
import contextlib
import gzip
import sys

import pytest

from cordis_harness.backends.mcp import stdio_link
from cordis_harness.core.failure import Blame, Failure
from cordis_protocol.contract import Contract
from cordis_protocol.findings import ConfigError
from cordis_runtime.ports import free_port
from tests.support.fake_plugin import DROP, Raw, rpc_error
from tests.support.upstream_fixtures import soon
from tests.support.upstreams import EVENT_STREAM, PEERS, Scripted, ScriptedMcp, events, tool


def says(*texts, **fields):
    return {"content": [{"type": "text", "text": text} for text in texts], **fields}


async def failure_of(work):
    with pytest.raises(Failure) as caught:
        await work
    return caught.value


async def test_a_call_is_one_request(drive, serve):
    server = serve(ScriptedMcp(lambda message: says("a", "b")))
    up = await drive(**server.entry(headers={"Authorization": "Bearer upstream"}))
    server.seen.clear()
    assert (await up.call("work", {"x": 1})).value == "a\nb"
    [seen] = server.seen
    assert (seen.headers["mcp-method"], seen.headers["mcp-name"]) == ("tools/call", "work")
    assert seen.headers["authorization"] == "Bearer upstream"
    assert seen.json["params"]["arguments"] == {"x": 1}
    assert "traceparent" in seen.json["params"]["_meta"]
    assert "cordis/token" not in seen.json["params"]["_meta"]
    await up.call("work", token="signed")
    assert server.seen[-1].json["params"]["_meta"]["cordis/token"] == "signed"


BOMB = gzip.compress(b" " * 5_000_000)
VIOLATION = ("contract_violation", Blame.PLUGIN, True)
REFUSAL = ("plugin_error", Blame.REQUEST, True)
FAULT = ("plugin_error", Blame.PLUGIN, True)
LOST = ("unavailable", Blame.TRANSPORT, True)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (says("no", isError=True), REFUSAL),
        ({"resultType": "input_required", "inputRequests": {"a": {}}}, REFUSAL),
        ({"resultType": "task", "taskId": "t"}, VIOLATION),
        (rpc_error(-32602), REFUSAL),
        (rpc_error(-32021), REFUSAL),
        (Raw(400, rpc_error(-32000, "no such session").body), REFUSAL),
        (Raw(403), REFUSAL),
        (rpc_error(-32603), REFUSAL),
        (Raw(500, rpc_error(-32603).body | {"id": None}), FAULT),
        (Raw(503, rpc_error(-32603).body), FAULT),
        (Raw(429), ("rate_limited", Blame.NOBODY, False)),
        (DROP, LOST),
        (events({"method": "notifications/message"}), LOST),
        (Raw(307, headers={"location": "http://127.0.0.1:1/elsewhere"}), VIOLATION),
        (Raw(200, BOMB, {"content-encoding": "gzip"}), VIOLATION),
        (Raw(200, b"data: " + b"x" * 1_100_000, EVENT_STREAM), VIOLATION),
        (Raw(200, b'data: {"jsonrpc"\n\n', EVENT_STREAM), VIOLATION),
        (Raw(200, {"jsonrpc": "2.0", "id": 999, "result": {}}), VIOLATION),
        (Raw(200, [1]), VIOLATION),
        ({"content": [{"type": "text"}]}, VIOLATION),
        ({"content": "text"}, VIOLATION),
    ],
)
async def test_whose_fault(drive, serve, answer, expected):
    server = serve(ScriptedMcp(lambda message: answer))
    up = await drive(**server.entry())
    server.seen.clear()
    failure = await failure_of(up.call("work"))
    assert (failure.kind, failure.blame, failure.sent) == expected
    assert len(server.seen) == 1


async def test_echoed_credentials_are_hidden(drive, serve):
    server = serve(ScriptedMcp(lambda m: rpc_error(-32602, "bad s3cret-key", {"k": "s3cret-key"})))
    up = await drive(**server.entry(headers={"authorization": "Bearer s3cret-key"}))
    assert "s3cret" not in str((await failure_of(up.call("work"))).as_error())


async def test_text_is_parsed_only_where_the_operator_says(drive, serve):
    tools = [tool("search"), tool("read")]
    server = serve(ScriptedMcp(lambda m: says(m["params"]["arguments"]["text"]), tools=tools))
    up = await drive(**server.entry(json_text=["sea*"]))
    assert (await up.call("search", {"text": f"[{2**64 + 1}]"})).value == [2**64 + 1]
    assert (await up.call("read", {"text": "[1]"})).value == "[1]"
    assert (await failure_of(up.call("search", {"text": "none"}))).kind == "contract_violation"


async def test_a_slip_in_a_schema_costs_only_its_keyword(drive, serve):
    def properties(**named):
        return {"type": "object", "properties": named}

    slips = [
        tool("remote", inputSchema=properties(a={"$ref": "file:///nowhere.json"})),
        tool("typo", outputSchema={"type": "text"}),
        tool("flag", inputSchema=properties(a={"type": "string", "required": True})),
        tool("php", inputSchema={"type": "object", "properties": []}),
        tool("dialect", inputSchema=properties(a={"type": "string", "pattern": "(["})),
    ]
    harmless = [
        tool("null", inputSchema=None),
        {"name": "bare"},
        tool("twice", inputSchema={"type": "object", "required": ["a", "a"]}),
    ]
    server = serve(ScriptedMcp(tools=[*slips, *harmless, tool("has space"), tool("typo"), 7]))
    server.page_size = 2
    up = await drive(**server.entry())
    assert list(up.methods) == [*(one["name"] for one in slips + harmless), "has_space"]
    for one in slips:
        assert up.methods[one["name"]].input.notes or up.methods[one["name"]].output.notes
    assert up.methods["flag"].input.problem({"a": 1})
    for name in up.methods:
        await up.call(name, {"a": "x"})
    assert server.seen[-1].json["params"]["name"] == "has space"


async def test_include_exclude_and_idempotence(drive, serve):
    tools = [
        tool("read_file", annotations={"readOnlyHint": True}),
        tool("write_file", annotations={"idempotentHint": True}),
        tool("delete_file"),
        tool("shell"),
    ]
    up = await drive(
        **serve(ScriptedMcp(tools=tools)).entry(include=["*_file"], exclude=["del*", "shel"])
    )
    idempotent = {name: method.spec.idempotent for name, method in up.methods.items()}
    assert idempotent == {"read_file": True, "write_file": False}
    assert up.backend.notes == (
        "`exclude` has 'shel', which matches nothing; did you mean 'shell'?",
    )


async def test_the_operators_contract_outranks_the_listing(drive, serve):
    def pinned(name):
        schemas = {"input_schema": {"type": "object"}, "output_schema": {"type": "string"}}
        return Contract.from_description({"name": name, **schemas})

    server = serve(ScriptedMcp(tools=[tool("work"), tool("other")]))
    assert list((await drive(**server.entry(), contract=pinned("work"))).methods) == ["work"]
    with pytest.raises(ConfigError, match="did you mean 'work'"):
        await drive(**server.entry(), contract=pinned("wrok"))


async def test_the_contract_follows_the_listing(drive, serve):
    server = serve(ScriptedMcp())
    up = await drive(**server.entry(health_check={"timeout_ms": 60_000}))
    assert await up.describe() is await up.describe()
    server.tools = [tool("next")]
    assert list((await up.describe()).methods) == ["next"]
    server.tools = []
    with pytest.raises(ConfigError, match="offers nothing"):
        await up.describe()


async def test_a_slow_listing_does_not_fail_a_check(drive, serve):
    server = serve(ScriptedMcp())
    up = await drive(**server.entry(health_check={"timeout_ms": 20}))
    server.tools, usual = [tool("next")], server.answer
    server.answer = lambda seen: (server.hang(), usual(seen))[1]
    assert list((await up.describe()).methods) == ["work"]
    server.release.set()
    await soon(lambda: up.stale)
    assert list((await up.describe()).methods) == ["next"]


async def test_a_lost_session_is_renewed_once_for_all_callers(drive, serve):
    ran = []
    server = serve(ScriptedMcp(lambda m: ran.append(m["id"]) or says("ok"), session="one"))
    up = await drive(**server.entry(), session="shared")
    server.session = "two"
    await asyncio.gather(*(up.call("work") for _ in range(5)))
    assert len(ran) == len(set(ran)) == 5
    assert len(server.sent("initialize")) == 2
    await up.backend.close()
    assert (server.seen[-1].verb, server.seen[-1].headers["mcp-session-id"]) == ("DELETE", "two")


async def test_a_server_that_changes_era_is_followed(drive, serve):
    server = serve(ScriptedMcp())
    up = await drive(**server.entry())
    server.session = "now legacy"
    await failure_of(up.backend.health())
    await up.call("work")
    assert server.seen[-1].headers["mcp-protocol-version"] == "2025-06-18"


async def test_a_legacy_server_is_told_of_a_cancellation(drive, serve):
    server = serve(ScriptedMcp(session="one"))
    server.on_call = server.hang
    up = await drive(**server.entry())
    call = asyncio.create_task(up.call("work"))
    await soon(lambda: server.sent("tools/call"))
    call.cancel()
    await soon(lambda: server.sent("notifications/cancelled"))
    notice, request = server.sent("notifications/cancelled")[0], server.sent("tools/call")[0]
    assert notice.json["params"]["requestId"] == request.json["id"]


async def test_a_servers_own_requests_are_answered(drive, serve):
    def chatty(message):
        return events(
            {"id": "p", "method": "ping"},
            {"id": message["id"], "method": "sampling/createMessage"},
            {"method": "notifications/tools/list_changed"},
            {"id": message["id"], "result": says("ok")},
        )

    server = serve(ScriptedMcp(chatty, session="one"))
    up = await drive(**server.entry())
    assert (await up.call("work")).value == "ok"
    pong, refusal = (seen.json for seen in server.seen[-2:])
    assert (pong["id"], pong["result"], refusal["error"]["code"]) == ("p", {}, -32601)
    assert up.stale == 1


@pytest.mark.parametrize(
    ("status", "advice"), [(401, "`headers`"), (404, "/mcp"), (405, "SSE"), (302, "`endpoint`")]
)
async def test_a_failed_handshake_says_what_to_check(drive, serve, status, advice):
    server = serve(Scripted(lambda seen: Raw(status)))
    failure = await failure_of(drive(protocol="mcp", endpoint=server.url))
    assert advice in failure.message
    assert not failure.sent


def test_a_proxy_is_ignored_and_a_tool_error_is_no_success(start_gateway, serve):
    proxy, server = serve(Scripted()), serve(ScriptedMcp(lambda m: says("no", isError=True)))
    down = {"name": "down", "protocol": "mcp", "endpoint": f"http://127.0.0.1:{free_port()}"}
    gateway = start_gateway(server.entry(), down, env={"HTTP_PROXY": proxy.url, "NO_PROXY": ""})
    gateway.wait_for("up")
    assert gateway.call("work", plugin="up").json()["meta"]["status"] == "error"
    assert not proxy.seen
    metrics = gateway.http.get("/metrics", headers=gateway.admin).text
    assert 'calls_total{method="work",plugin="up",status="error"} 1' in metrics
    audit = "".join(file.read_text() for file in gateway.data_dir.glob("audit/*.jsonl"))
    [record] = [line for line in audit.splitlines() if '"method":"work"' in line]
    assert '"status":"DECLINED"' in record


def test_a_pipeline_reads_a_tools_result(start_gateway, serve, tmp_path):
    server = serve(ScriptedMcp(tools=[tool("find"), tool("use")]))
    server.on_call = lambda message: says(f'{{"id": {2**63 - 1}}}')
    (tmp_path / "chain.yaml").write_text("""
nodes:
  - {id: find, capability: up/find}
  - {id: use, capability: up/use, input_mapping: {id: $.find.output.id}}
""")
    gateway = start_gateway(server.entry(json_text=["find"]), pipelines=["chain.yaml"])
    gateway.wait_for("up")
    assert gateway.http.post("/api/v1/pipelines/chain/run", json={}).status_code == 200
    assert server.sent("tools/call")[1].json["params"]["arguments"] == {"id": 2**63 - 1}


def line_server(era):
    return {"protocol": "mcp", "command": [sys.executable, str(PEERS / "line_server.py"), era]}


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_stdio_servers_of_one_era_only(drive, era):
    up = await drive(**line_server(era), health_check={"timeout_ms": 60_000})
    await up.backend.health()
    replies = await asyncio.gather(*(up.call("repeat", {"json": f'"{n}"'}) for n in range(50)))
    assert [reply.value for reply in replies] == [str(n) for n in range(50)]


@pytest.mark.parametrize("id_first", [True, False])
@pytest.mark.parametrize(
    "asked", [{"json": '"x"', "times": 3_000_000}, {"json": "[" * 200 + "]" * 200}]
)
async def test_an_unreadable_line_fails_its_own_call_only(drive, asked, id_first):
    up = await drive(**line_server("legacy"))
    failure, reply = await asyncio.gather(
        failure_of(up.call("repeat", asked | {"id_first": id_first})),
        up.call("repeat", {"json": '"fine"'}),
    )
    assert (failure.kind, reply.value) == ("contract_violation", "fine")


async def test_a_process_that_keeps_ending_is_started_ever_less_often(drive, tmp_path):
    command = ["/bin/sh", "-c", "echo >> starts; exit 7"]
    up = await drive(protocol="mcp", command=command, described=False)
    for _ in range(12):
        failure = await failure_of(up.describe())
        assert failure.message == "Its process ended with status 7"
    assert 1 < len((tmp_path / "starts").read_text()) < 8


async def test_a_hung_process_is_replaced(drive, monkeypatch):
    monkeypatch.setattr(stdio_link, "_HUNG_AFTER_S", 0.1)
    up = await drive(**line_server("legacy"), health_check={"timeout_ms": 100})
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(up.call("repeat", {"sleep": 120}), 0.2)
    while not up.stale:
        with contextlib.suppress(TimeoutError, Failure):
            await up.backend.health()
        await asyncio.sleep(0.02)
    assert (await up.call("repeat", {"json": '"back"'})).value == "back"


async def test_a_command_written_as_one_string(drive):
    failure = await failure_of(drive(protocol="mcp", command=["npx -y server"]))
    assert "as a list" in failure.message
