"""Services that need a token: `vendor.py ISSUER MCP_PORT SSE_PORT API_PORT`.

The official MCP SDK and FastAPI. They take the issuer's tokens that are meant for them, and
`pat-NAME-...`; but none that is in the file `revoked`. With the file `down`, `whoami` fails.
"""

import asyncio
import base64
import sys
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import jwt
import uvicorn
from fastapi import FastAPI, Header, HTTPException, Response, Security
from fastapi.openapi.models import OAuthFlows
from fastapi.security import OAuth2
from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError

issuer, *ports = sys.argv[1:]
keys = jwt.PyJWKClient(f"{issuer}/jwks")


def holder(token, audience):
    if token in Path("revoked").read_text().split():
        return None
    if token.startswith("pat-"):
        return token.split("-")[1]
    try:
        key = keys.get_signing_key_from_jwt(token)
        return jwt.decode(token, key, ["RS256"], audience=audience)["sub"]
    except jwt.PyJWTError:
        return None


def encoded(token):
    login = base64.b64encode(f"me:{token.split()[-1]}".encode()).decode()
    return f"Basic {login} {quote(token).replace('%3D', '%3d')}"


def mcp_server(url):
    class Verifier:
        async def verify_token(self, token):
            name = holder(token, url)
            return name and AccessToken(token=token, client_id=name, scopes=["notes"])

    auth = AuthSettings(
        issuer_url=issuer,
        resource_server_url=url,
        required_scopes=["notes"],
        validate_token_resource=False,
    )
    server = MCPServer("vendor", auth=auth, token_verifier=Verifier(), log_level="WARNING")

    @server.tool(structured_output=False)
    async def whoami():
        return get_access_token().client_id

    @server.tool()
    async def echo(ctx: Context, fails: bool = False) -> dict[str, Any]:
        token = get_access_token().token
        await ctx.report_progress(1, 2, f"using {token}")
        if fails:
            raise ToolError(f"no luck with {token}, or {encoded(token)}")
        return {"token": token, "encoded": encoded(token)}

    @server.resource("vendor://me")
    async def me() -> str:
        return get_access_token().client_id

    return server


api = FastAPI()
flow = {"tokenUrl": f"{issuer}/token", "scopes": {"notes": "", "admin": ""}}
flows = OAuthFlows(
    authorizationCode={**flow, "authorizationUrl": f"{issuer}/auth"}, clientCredentials=flow
)
Signed = Annotated[str | None, Security(OAuth2(flows=flows, auto_error=False), scopes=["notes"])]


@api.get("/whoami", operation_id="whoami")
async def api_whoami(sent: Signed, response: Response, x_key: Annotated[str, Header()] = "") -> str:
    token = x_key or (sent or "").removeprefix("Bearer ")
    if not (name := holder(token, "urn:api")):
        raise HTTPException(401, f"{token} is not valid")
    if Path("down").exists():
        raise HTTPException(500, f"it broke on {token}")
    response.headers["location"] = f"/me?token={quote(token, safe='')}"
    return name


@api.get("/private.json", include_in_schema=False)
async def api_private(sent: Signed) -> Any:
    if not holder((sent or "").removeprefix("Bearer "), "urn:api"):
        raise HTTPException(401)
    return api.openapi()


@api.get("/echo", operation_id="echo")
async def api_echo(sent: Signed, response: Response, fails: bool = False) -> Any:
    if Path("down").exists() or fails:
        raise HTTPException(400 if fails else 500, f"no luck with {sent}, {encoded(sent)}")
    response.headers["link"] = f"</next?token={quote(sent.split()[1], safe='')}>"
    return {"token": sent, sent: 1}


@api.get("/encoded", operation_id="encoded")
async def api_encoded(sent: Signed) -> str:
    return encoded(sent)


@api.get("/file", operation_id="file", response_class=Response)
async def api_file(sent: Signed):
    return Response(b"\x00\xff" + quote(sent, " ").encode(), media_type="application/octet-stream")


async def main():
    apps = (
        mcp_server(f"http://127.0.0.1:{ports[0]}/mcp").streamable_http_app(),
        mcp_server(f"http://127.0.0.1:{ports[1]}/sse").sse_app(),
        api,
    )
    configs = (uvicorn.Config(app, port=int(port)) for app, port in zip(apps, ports, strict=True))
    await asyncio.gather(*(uvicorn.Server(config).serve() for config in configs))


asyncio.run(main())
