"""An MCP server on stdio with no SDK, to misbehave: `line_server.py modern|legacy|pingless`."""

import json
import sys
import time

IS_MODERN = sys.argv[1] == "modern"
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"


def answer(request, result, id_first=True):
    fields = [("jsonrpc", "2.0"), ("id", request["id"]), ("result", result)]
    print(json.dumps(dict(fields if id_first else reversed(fields))), flush=True)


print("Starting up...", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    method, params = request["method"], request.get("params", {})
    if "id" not in request:
        continue
    if IS_MODERN and VERSION_KEY not in params.get("_meta", {}):
        error = {"code": -32601, "message": "no such method"}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": error}), flush=True)
    elif method == "initialize":
        answer(request, {"protocolVersion": "2024-11-05", "capabilities": {}})
    elif method == "server/discover":
        if not IS_MODERN:
            sys.exit("expected initialize")
        answer(request, {"supportedVersions": ["2026-07-28"], "capabilities": {}})
    elif method == "tools/list":
        answer(request, {"tools": [{"name": "repeat", "inputSchema": {}}]})
    elif method == "tools/call":
        given = params["arguments"]
        time.sleep(given.get("sleep", 0))
        print(given.get("noise", "").replace("ID", str(request["id"])), end="")
        text = json.loads(given["json"]) * given.get("times", 1)
        answer(request, {"content": [{"type": "text", "text": text}]}, given.get("id_first", True))
    elif sys.argv[1] != "pingless":
        answer(request, {})
