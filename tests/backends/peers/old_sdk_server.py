"""A server on `mcp` 1.10, which redirects /mcp and answers an unknown session with a plain 400."""

import sys

from mcp.server.fastmcp import FastMCP

server = FastMCP("old", host="127.0.0.1", port=int(sys.argv[1]))


@server.tool()
def add(a: int, b: int) -> int:
    return a + b


server.run("streamable-http")
