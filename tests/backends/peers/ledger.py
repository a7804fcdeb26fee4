"""One tool, `work`, as a native plugin, an OpenAPI service and an MCP server, for uvicorn."""

import asyncio
from collections import Counter

from fastapi import BackgroundTasks, FastAPI, Request

app = FastAPI()
runs = Counter()
OBJECT = {"type": "object"}


async def fail(after_s=0):
    await asyncio.sleep(after_s)
    raise RuntimeError("as asked")


async def work(params, later):
    runs[params.get("id", "")] += 1
    await asyncio.sleep(params.get("ms", 0) / 1000)
    if params.get("fail") == "later":
        later.add_task(fail, 0.015)
    elif params.get("fail"):
        await fail()
    return {}


@app.post("/work", operation_id="work")
async def openapi(
    request: Request, later: BackgroundTasks, id: str = "", ms: int = 0, fail: str = ""
):
    await work({"id": id, "ms": ms, "fail": fail}, later)
    return {"port": request.client.port}


@app.post("/", include_in_schema=False)
async def native(request: Request, later: BackgroundTasks):
    return {
        "jsonrpc": "2.0",
        "id": 1,
        "result": await work((await request.json())["params"], later),
    }


@app.post("/mcp", include_in_schema=False)
async def mcp(request: Request, later: BackgroundTasks):
    message = await request.json()
    if message["method"] == "tools/call":
        await work(message["params"]["arguments"], later)
    result = {
        "supportedVersions": ["2026-07-28"],
        "capabilities": {},
        "tools": [{"name": "work", "inputSchema": OBJECT}],
        "content": [],
    }
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


@app.get("/describe", include_in_schema=False)
async def describe():
    return {"name": "work", "protocol": "jsonrpc", "input_schema": OBJECT, "output_schema": {}}


@app.get("/health", include_in_schema=False)
async def health():
    return {"status": "UP"}


@app.get("/runs", include_in_schema=False)
async def count_runs(prefix: str):
    return {id: count for id, count in runs.items() if id.startswith(prefix)}
