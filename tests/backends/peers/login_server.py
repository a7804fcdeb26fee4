"""An MCP server on stdio that remembers who logged in. It has no SDK, so it starts at once.

It writes its pid to `starts`, and waits for as long as the file `slow` exists.
"""

import json
import os
import sys
import time

with open("starts", "a") as starts:
    print(os.getpid(), file=starts)
while os.path.exists("slow"):
    time.sleep(0.01)

name = "nobody"


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def tools():
    whoami = {"name": "whoami", "description": name, "annotations": {"readOnlyHint": True}}
    listed = [whoami, *({"name": n} for n in ("login", "crash", "wait"))]
    return [{**tool, "inputSchema": {"type": "object"}} for tool in listed]


for line in sys.stdin:
    request = json.loads(line)
    method, params, result = request["method"], request.get("params", {}), {}
    if method == "initialize":
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {"listChanged": True}}}
        if "--prompts" in sys.argv:
            result["capabilities"]["prompts"] = {}
    elif method == "prompts/list":
        result = {"prompts": [{"name": name}]}
        if "cursor" not in params and os.path.exists("paged"):
            open("listing", "w").close()
            while os.path.exists("paged"):
                time.sleep(0.01)
            result = {"prompts": [], "nextCursor": "next"}
    elif method == "tools/list":
        result = {"tools": tools()}
    elif method == "tools/call":
        tool, given = params["name"], params["arguments"]
        if tool == "login":
            name = given["name"]
            send(method="notifications/tools/list_changed")
        elif tool == "crash":
            sys.exit(3)
        while tool == "wait" and not os.path.exists(given["file"]):
            time.sleep(0.01)
        result = {"content": [{"type": "text", "text": name}]}
    if "id" in request:
        send(id=request["id"], result=result)
