"""Servers of both eras, with features that work in one: `two_eras_server.py [PORT]`."""

import sys

import fastmcp
from mcp.server.mcpserver import Context, MCPServer

remote, local = fastmcp.FastMCP("remote"), MCPServer("local")


@remote.tool
async def login(ctx: fastmcp.Context) -> None:
    answer = await ctx.elicit("Who are you?", str)
    await ctx.set_state("user", answer.data)


@remote.tool
async def whoami(ctx: fastmcp.Context) -> str:
    return await ctx.get_state("user") or "nobody"


@local.resource("local://note")
def note() -> str:
    return "a note"


@local.tool()
async def touch(ctx: Context) -> None:
    await ctx.notify_resource_updated("local://note")


if len(sys.argv) > 1:
    remote.run("http", host="127.0.0.1", port=int(sys.argv[1]), show_banner=False)
else:
    local.run()
