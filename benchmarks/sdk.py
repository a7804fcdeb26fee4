"""The same tool served by the SDK, by FastAPI and by the MCP SDK's server."""

import sys
import time
from pathlib import Path

from benchmarks import contenders, rig
from benchmarks.backend import Workload
from benchmarks.load import Contender, interleaved, print_samples
from cordis_protocol import rpc, token
from cordis_runtime.ports import free_port


def contender(
    name: str, on: rig.Rig, method: str, work: Workload, checkout: Path = rig.ROOT
) -> Contender:
    """This checkout's plugin, on the SDK of `checkout`."""
    # As long as a real one, and verified in full on every call.
    claims = {
        "trace_id": "0" * 32,
        "exp": int(time.time()) + 900,
        "caller": "bench",
        "capability": method,
    }
    claims |= {
        "user_intent_hash": "sha256:" + "0" * 64,
        "intent_trace": ["http", method],
        "required_output_format": "json",
    }
    port = free_port()
    env = {"CORDIS_PORT": str(port), "CORDIS_JWT_SECRET": rig.KEY * 2}
    env["PYTHONPATH"] = str(checkout / "src")
    plugin = on.start([sys.executable, rig.ROOT / "benchmarks/plugin.py"], port, env=env)
    params = {**work.params, "timeout_ms": 30_000}
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    headers = {rpc.CONTEXT_HEADER: token.hs256_signer(rig.KEY * 2)(claims)}
    return Contender(
        name, plugin.wait_ready(), "/", body, lambda a: a["result"] == work.result, headers
    )


def main() -> None:
    work = Workload.of()
    with rig.Rig() as on:
        field = [
            contender("Cordis SDK", on, "forecast", work),
            contenders.rest("FastAPI", on.peer("tool_server", "fastapi"), work),
            contenders.mcp("MCP SDK", on.peer("tool_server", "mcp"), work),
        ]
        print_samples(
            "As a tool server, 64 callers", interleaved(field, seconds=2), "FastAPI", "MCP SDK"
        )
