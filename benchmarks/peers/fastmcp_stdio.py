"""FastMCP where stdio is involved, at its fastest.

`PORT COMMAND...` proxies that stdio server over HTTP; `URL` serves that OpenAPI service on stdio.
"""

import asyncio
import sys

import httpx2
import uvicorn
import uvloop
from fastmcp import Client, FastMCP
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


async def proxy(port: int, program: str, *arguments: str) -> None:
    # A client that is already connected is used for every call, which spares each a handshake.
    async with Client(StdioTransport(program, list(arguments))) as client:
        app = create_proxy(client).http_app(json_response=True, stateless_http=True)
        config = uvicorn.Config(app, port=port, log_level="error", http="httptools")
        await uvicorn.Server(config).serve()


async def on_stdio(backend: str) -> None:
    server = FastMCP.from_openapi(
        httpx2.get(f"{backend}/openapi.json", trust_env=False).json(),
        httpx2.AsyncClient(base_url=backend, trust_env=False),
        validate_output=False,
        forward_client_headers=False,
    )
    await server.run_stdio_async(show_banner=False, log_level="error")


first, *rest = sys.argv[1:]
asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
asyncio.run(proxy(int(first), *rest) if rest else on_stdio(first))
