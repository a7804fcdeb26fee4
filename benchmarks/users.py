"""A chaos scene: 1,000 users in turn log in to MCP servers that keep a session for each."""

import os
import sys
from pathlib import Path
from typing import Any

from benchmarks import rig
from benchmarks.callers import Callers
from benchmarks.load import print_table
from cordis_harness.backends.mcp.sessions import MAX_HTTP_SESSIONS, MAX_PROCESSES
from cordis_runtime.ports import free_port

USERS = 1000
_PEERS = rig.ROOT / "tests/backends/peers"
_SDK_PYTHON = Path(os.environ.get("TOOLS", rig.ROOT / ".tools")) / "mcp-1.10/bin/python"
_OWN_FILES = 60  # the gateway's, with no session
_FILES_PER_PROCESS = 8
_MAX_GROWTH_MB = 5


async def scene() -> bool:
    if not _SDK_PYTHON.exists():
        sys.exit("this scene needs the servers that .ci/run installs")
    outcomes = [await _run(transport) for transport in ("stdio", "streamable-http", "sse")]
    heads = ["", "wrong or failed", "most processes", "most open files", "MB half way", "MB at end"]
    print_table(f"{USERS:,} users in turn", heads, [row for row, _ in outcomes])
    return all(held for _, held in outcomes)


async def _run(transport: str) -> tuple[list[str], bool]:
    with rig.Rig() as on:
        gateway = on.gateway([{"name": "tool", "protocol": "mcp", **_server(on, transport)}])
        callers = Callers(gateway)
        await callers.until_ready("tool", 1)
        wrong = processes = files = 0
        memory_mb = []
        for number in range(USERS):
            name = f"user {number}"
            steps = (
                ("whoami", {}, "nobody"),
                ("login", {"name": name}, name),
                ("whoami", {}, name),
            )
            for step in steps:
                wrong += await callers.call(*step, context={"user_id": name}) != "success"
            processes = max(processes, len(gateway.process.children()))
            files = max(files, gateway.process.num_fds())
            memory_mb.append(gateway.memory_mb())
    half, end = memory_mb[USERS // 2], memory_mb[-1]
    is_local = transport == "stdio"
    held = (
        not wrong
        and processes <= (2 * MAX_PROCESSES if is_local else 0)  # each has its guard
        and files - _OWN_FILES
        <= (_FILES_PER_PROCESS * MAX_PROCESSES if is_local else MAX_HTTP_SESSIONS)
        and end - half <= _MAX_GROWTH_MB
    )
    return [transport, *map(str, (wrong, processes, files)), f"{half:.0f}", f"{end:.0f}"], held


def _server(on: rig.Rig, transport: str) -> dict[str, Any]:
    if transport == "stdio":
        return {"command": [sys.executable, "-S", str(_PEERS / "login_server.py")]}
    port = free_port()
    command = [_SDK_PYTHON, _PEERS / "session_server.py", port, transport]
    server = on.start(command, port, rig.LOAD_CORE).wait_ready()
    return {"endpoint": server.url + ("/sse" if transport == "sse" else "/mcp")}
