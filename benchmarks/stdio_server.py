"""The benchmark's tool as an MCP server on stdio, which answers at once."""

import json
import sys

from benchmarks.backend import INPUT, OUTPUT, Workload

_RESULT = Workload.of().result
_RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "weather", "version": "1"},
    },
    "ping": {},
    "tools/list": {"tools": [{"name": "forecast", "inputSchema": INPUT, "outputSchema": OUTPUT}]},
    "tools/call": {
        "content": [{"type": "text", "text": json.dumps(_RESULT)}],
        "structuredContent": _RESULT,
    },
}
_ANSWERS = {method: f'"result":{json.dumps(result)}' for method, result in _RESULTS.items()}
_UNKNOWN = '"error":{"code":-32601,"message":"Method not found"}'

if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            answer = _ANSWERS.get(request["method"], _UNKNOWN)
            sys.stdout.write(f'{{"jsonrpc":"2.0","id":{json.dumps(request["id"])},{answer}}}\n')
            sys.stdout.flush()
