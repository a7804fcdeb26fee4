"""An MCP server on stdio that ignores cancellation: it asks for one call when the next comes.

It makes the file `called` at the first, and answers the second with the reply to its question.
"""

import json
import sys
from pathlib import Path

RESULTS = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": "work", "inputSchema": {"type": "object"}}]},
}
calls = []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for message in map(json.loads, sys.stdin):
    method = message.get("method")
    if method is None:
        send(id=calls[-1]["id"], result={"structuredContent": message})
    elif method == "tools/call":
        Path("called").touch()
        if calls:
            question = {"message": calls[-1]["params"]["arguments"]["ask"], "requestedSchema": {}}
            send(id="q", method="elicitation/create", params=question)
        calls.append(message)
    elif "id" in message:
        send(id=message["id"], result=RESULTS.get(method, {}))
