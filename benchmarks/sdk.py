"""The same tool served by the SDK, by FastAPI and by the MCP SDK's server."""

import sys
import time

from benchmarks import contenders, rig
from benchmarks.backend import Workload
from benchmarks.load import Contender, interleaved, print_samples
from cordis_protocol import rpc, token
from cordis_runtime.serving import free_port


def main() -> None:
    work, port = Workload.of(), free_port()
    # As long as a real one, and verified in full on every call.
    claims = {
        "trace_id": "0" * 32,
        "exp": int(time.time()) + 900,
        "caller": "bench",
        "capability": "forecast",
    }
    claims |= {
        "user_intent_hash": "sha256:" + "0" * 64,
        "intent_trace": ["http", "forecast"],
        "required_output_format": "json",
    }
    with rig.Rig() as on:
        env = {"CORDIS_PORT": str(port), "CORDIS_JWT_SECRET": rig.KEY * 2}
        plugin = on.start(
            [sys.executable, rig.ROOT / "benchmarks/plugin.py"], port, env=env
        ).wait_ready()
        body = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "forecast",
            "params": {**work.params, "timeout_ms": 30_000},
        }
        headers = {rpc.CONTEXT_HEADER: token.hs256_signer(rig.KEY * 2)(claims)}
        field = [
            Contender(
                "Cordis SDK", plugin, "/", body, lambda a: a["result"] == work.result, headers
            ),
            contenders.rest("FastAPI", on.peer("tool_server", "fastapi"), work),
            contenders.mcp("MCP SDK", on.peer("tool_server", "mcp"), work),
        ]
        print_samples(
            "As a tool server, 64 callers", interleaved(field, seconds=2), "FastAPI", "MCP SDK"
        )
