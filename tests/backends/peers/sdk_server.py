"""A server on the official MCP SDK: `sdk_server.py [PORT [json]]`, else on stdio."""

import asyncio
import os
import sys
import time
from pathlib import Path
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field

server = MCPServer("sdk", version="1.2.3")


class Comment(BaseModel):
    text: str
    replies: list["Comment"] = []


@server.tool()
def echo(value: Any) -> dict[str, Any]:
    return {"value": value}


@server.tool(structured_output=False)
def say(text: str):
    return text


@server.tool()
def picture():
    return ["A picture", Image(data=b"\x89PNG", format="png")]


@server.tool()
def refuse(reason: str = "") -> str:
    raise ToolError(reason or f"the key {os.environ['SERVICE_KEY']} is out of credit")


@server.tool()
def post(comment: Comment) -> Comment:
    return comment


@server.tool()
def where(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    return region


@server.tool()
async def about(ctx: Context) -> dict[str, Any]:
    names = [name for name in os.environ if name.endswith("_KEY")]
    return {"pid": os.getpid(), "revision": ctx.protocol_version, "variables": names}


@server.tool()
async def count(ctx: Context) -> str:
    for step in (1, 2, 3):
        await ctx.report_progress(step, 3, f"step {step}")
    return "done"


@server.tool()
async def hang(diary: str) -> str:
    Path(diary).write_text("started")
    try:
        await asyncio.sleep(120)
    except asyncio.CancelledError:
        Path(diary).write_text("cancelled")
        raise
    return "woke"


@server.tool()
async def block(seconds: float) -> str:
    time.sleep(seconds)
    return "woke"


@server.tool()
def crash() -> str:
    os._exit(3)


@server.tool()
async def grow(name: str, ctx: Context) -> str:
    server.add_tool(lambda: name, name=name)
    await ctx.notify_tools_changed()
    return name


for alike in ("kb.get-doc", "kb_get.doc", "kb.get_doc"):
    server.add_tool((lambda name: lambda: name)(alike), name=alike)

if __name__ == "__main__":
    if len(sys.argv) > 1:
        server.run("streamable-http", port=int(sys.argv[1]), json_response="json" in sys.argv)
    else:
        server.run()
