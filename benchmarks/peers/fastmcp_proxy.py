"""FastMCP's OpenAPI proxy at its fastest: stateless, JSON answers, no key, checks or log."""

import sys

import httpx2
import uvicorn
from fastmcp import FastMCP

port, backend = int(sys.argv[1]), sys.argv[2]
server = FastMCP.from_openapi(
    httpx2.get(f"{backend}/openapi.json", trust_env=False).json(),
    httpx2.AsyncClient(base_url=backend, trust_env=False, timeout=120),
    validate_output=False,
    forward_client_headers=False,
)
app = server.http_app(json_response=True, stateless_http=True, max_request_body_size=64 << 20)
uvicorn.run(app, port=port, log_level="error", access_log=False, loop="uvloop", http="httptools")
