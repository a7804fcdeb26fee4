"""An MCP server on stdio that tells, and also logs, what is in its variable `WORKSPACE`."""

import json
import os
import sys
import time

token = os.environ["WORKSPACE"]
print("started with", token, file=sys.stderr, flush=True)
time.sleep(60 * ("-slow-" in token))
RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": "whoami", "inputSchema": {"type": "object"}}]},
    "tools/call": {
        "content": [],
        "structuredContent": {
            "name": token.partition("-")[2].partition("-")[0],
            "token": token,
            "pid": os.getpid(),
        },
    },
}
for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        result = RESULTS.get(request["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
