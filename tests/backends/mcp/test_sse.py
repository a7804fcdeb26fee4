"""Servers on the old HTTP+SSE transport."""

import asyncio
import json

import pytest

from cordis_harness.backends.mcp.sessions import RESTARTED_META
from cordis_harness.core.failure import Failure
from cordis_runtime.ports import free_port
from tests.support.fake_plugin import Raw
from tests.support.processes import cordis, listens, needs, needs_venv
from tests.support.upstream_fixtures import soon
from tests.support.upstreams import EVENT_STREAM, PEERS, Scripted


def test_the_typescript_sdks_server_from_import_to_call(start_process, start_gateway, tmp_path):
    port = free_port()
    command = ["node", "--require", PEERS / "on_loopback.cjs", needs("mcp-server-everything")]
    start_process([*command, "sse"], port=port, env={"PORT": str(port)})
    server = {"type": "sse", "url": f"http://127.0.0.1:{port}/sse", "includeTools": ["echo"]}
    (tmp_path / "client.json").write_text(json.dumps({"mcpServers": {"old": server}}))
    imported = cordis("import", tmp_path / "client.json")
    gateway = start_gateway(imported.stdout + "server: {port: 0}\n")
    gateway.wait_for("old")
    for name in ("杭州 🌧", "x" * 300_000):
        context = {"user_id": name[:5]}
        assert gateway.result("echo", {"message": name}, context=context) == f"Echo: {name}"


async def test_the_python_sdks_server_through_a_restart(drive, start_process):
    port = free_port()
    command = [needs_venv("mcp-1.10"), PEERS / "session_server.py", port, "sse"]
    server = start_process(command, port=port)
    up = await drive(protocol="mcp", endpoint=f"http://127.0.0.1:{port}/sse", limit=50_000)
    await up.backend.health()
    replies = await asyncio.gather(*(up.call("login", {"name": f"n{n}"}) for n in range(20)))
    assert [reply.value for reply in replies] == [f"n{n}" for n in range(20)]

    with pytest.raises(Failure, match="larger than 50000 bytes"):
        await up.call("login", {"name": "x" * 60_000})
    await up.call("login", {"name": "ann"})

    reports = []
    running = asyncio.create_task(up.call("count", {"pause": 60}, progress=reports.append))
    await soon(lambda: reports)
    assert reports == [{"progress": 1, "total": 2}]
    server.kill()
    with pytest.raises(Failure) as caught:
        await running
    assert (caught.value.kind, caught.value.maybe_executed) == ("unavailable", True)

    await soon(lambda: not listens(port))
    start_process(command, port=port)
    reply = await up.call("whoami")
    assert (reply.value, reply.result_meta) == ("nobody", {RESTARTED_META: True})


async def test_requests_never_go_to_another_origin(drive, serve):
    elsewhere = serve(Scripted())
    opening = f"event: endpoint\ndata: {elsewhere.url}/messages?id=1\n\n".encode()
    server = serve(
        Scripted(lambda seen: Raw(200, opening, EVENT_STREAM) if seen.verb == "GET" else Raw(405))
    )
    with pytest.raises(Failure):
        await drive(**server.entry(protocol="mcp", headers={"authorization": "Bearer secret"}))
    assert (server.seen[-1].target, elsewhere.seen) == ("/messages?id=1", [])
