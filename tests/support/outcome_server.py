"""An MCP server on stdio whose one tool ends as its `outcome` says."""

import json
import sys

TOOL = json.loads(sys.argv[1])
ANSWERS = {
    "success": {"result": {"content": [], "structuredContent": {"ok": True}}},
    "violation": {"result": {"content": [], "structuredContent": {"ok": "no"}}},
    "declined": {"result": {"content": [{"type": "text", "text": "no"}], "isError": True}},
    "failed": {"error": {"code": -32603, "message": "failed"}},
}
RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}},
    "tools/list": {"tools": [TOOL]},
}

for message in map(json.loads, sys.stdin):
    answer = {"result": RESULTS.get(message["method"], {})}
    if message["method"] == "tools/call":
        if (outcome := message["params"]["arguments"]["outcome"]) == "lost":
            sys.exit(1)
        answer = ANSWERS.get(outcome)
    if answer and "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
