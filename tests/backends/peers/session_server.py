"""On `mcp` 1.10, with a login for each session: `session_server.py PORT streamable-http|sse`."""

import asyncio
import sys
import weakref

from mcp.server.fastmcp import Context, FastMCP

server = FastMCP("sessions", host="127.0.0.1", port=int(sys.argv[1]), log_level="WARNING")
names = weakref.WeakKeyDictionary()


@server.tool(structured_output=False)
def login(name: str, ctx: Context):
    names[ctx.session] = name
    return name


@server.tool(structured_output=False, annotations={"readOnlyHint": True})
def whoami(ctx: Context):
    return names.get(ctx.session, "nobody")


@server.tool(structured_output=False)
async def count(ctx: Context, pause: float = 0):
    for step in (1, 2):
        await ctx.report_progress(step, 2)
        await asyncio.sleep(pause)
    return "done"


server.run(sys.argv[2])
