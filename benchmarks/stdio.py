"""Stdio on either side, beside FastMCP: a server behind the gateway, and a client before it."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import Any

from benchmarks import contenders, rig
from benchmarks.backend import Backend, Workload
from benchmarks.contenders import FASTMCP
from benchmarks.load import interleaved, print_samples, print_table

_SECONDS, _ROUNDS = 2, 3


def main() -> None:
    _server_behind()
    _client_before()


def _server_behind() -> None:
    program = ["env", f"PYTHONPATH={rig.ROOT}:{rig.ROOT / 'src'}", sys.executable]
    command = rig.pinned(rig.LOAD_CORE, [*program, "-m", "benchmarks.stdio_server"])
    with rig.Rig() as on:
        gateway = on.gateway([{"name": "forecast", "protocol": "mcp", "command": command}])
        field = [
            contenders.mcp("Cordis", gateway, Workload.of()),
            contenders.mcp(FASTMCP, on.peer("fastmcp_stdio", *command), Workload.of()),
        ]
        print_samples("MCP to a stdio server, 64 callers", interleaved(field, seconds=2), FASTMCP)


def _client_before() -> None:
    """`cordis mcp` and its gateway share the one core that FastMCP has to itself."""
    with rig.Rig() as on:
        backend = Backend(on)
        gateway = on.gateway([backend.plugin("openapi")])
        peer = [rig.peers_python(), rig.ROOT / "benchmarks/peers/fastmcp_stdio.py", backend.url]
        clients = [
            _Client(on, command, backend.workload)
            for command in ([*rig.CORDIS, "mcp", "--url", gateway.url], peer)
        ]
        rows = []
        for at_once in (1, 16):
            runs = [[client.run(at_once) for client in clients] for _ in range(1 + _ROUNDS)]
            ours, theirs = map(statistics.median, zip(*runs[1:], strict=True))
            rows.append([str(at_once), f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}"])
    heads = ["calls at once", "cordis mcp", FASTMCP, f"x {FASTMCP}"]
    print_table("A stdio client's calls a second to an OpenAPI service", heads, rows)


class _Client:
    """A desktop client of the legacy era. It checks every answer."""

    def __init__(self, on: rig.Rig, command: Sequence[object], workload: Workload) -> None:
        self._workload, self._sent = workload, 0
        self._server = on.enter_context(
            subprocess.Popen(
                rig.pinned(rig.TESTED_CORE, command),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=os.environ | {"CORDIS_API_KEY": rig.KEY, "PYTHONPATH": str(rig.ROOT / "src")},
            )
        )
        on.callback(self._server.terminate)
        client = {"name": "bench", "version": "1"}
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
        self._send(id=0, method="initialize", params=hello)
        self._server.stdout.readline()
        self._send(method="notifications/initialized")

    def run(self, at_once: int) -> float:
        began, before = time.monotonic(), self._sent
        for _ in range(at_once):
            self._call()
        while time.monotonic() - began < _SECONDS:
            self._read_answer()
            self._call()
        for _ in range(at_once):
            self._read_answer()
        return (self._sent - before) / (time.monotonic() - began)

    def _call(self) -> None:
        self._sent += 1
        params = {"name": "forecast", "arguments": self._workload.params}
        self._send(id=self._sent, method="tools/call", params=params)

    def _send(self, **message: Any) -> None:
        self._server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self._server.stdin.flush()

    def _read_answer(self) -> None:
        answer = json.loads(self._server.stdout.readline())
        if answer.get("result", {}).get("structuredContent") != self._workload.result:
            sys.exit(f"a wrong answer on stdio: {answer}")
