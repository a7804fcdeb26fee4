"""The same call, through each way in of Cordis and through its peers."""

import dataclasses
import json
from typing import Any

from benchmarks import envoy, rig
from benchmarks.backend import Backend, Workload
from benchmarks.load import Contender
from cordis_harness.api.mcp import sessions
from cordis_runtime.ports import free_port

FASTMCP, ENVOY, NGINX = "FastMCP", "Envoy", "nginx"
_MCP_REVISION, _LEGACY_REVISION = "2026-07-28", "2025-11-25"


def direct(
    name: str,
    gateway: rig.Server,
    workload: Workload,
    plugin: str = "forecast",
    method: str = "forecast",
) -> Contender:
    body = {"plugin": plugin, "method": method, "params": workload.params}
    return Contender(
        name, gateway, "/v1/plugins/call", body, lambda a: a["result"] == workload.result, rig.AUTH
    )


def mcp(name: str, server: rig.Server, workload: Workload, tool: str = "forecast") -> Contender:
    meta: dict[str, Any] = {"protocolVersion": _MCP_REVISION, "clientCapabilities": {}}
    params = {
        "name": tool,
        "arguments": workload.params,
        "_meta": {f"io.modelcontextprotocol/{k}": v for k, v in meta.items()},
    }
    headers = {
        "accept": "application/json, text/event-stream",
        "mcp-protocol-version": _MCP_REVISION,
        "mcp-method": "tools/call",
        "mcp-name": tool,
    }
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    return Contender(
        name,
        server,
        "/mcp",
        body,
        lambda a: a["result"]["structuredContent"] == workload.result,
        headers | rig.AUTH,
    )


def legacy_mcp(name: str, gateway: rig.Server, workload: Workload) -> Contender:
    """As most clients call today: in a session of 2025-11-25, and able to answer questions."""
    modern = mcp(name, gateway, workload)
    headers = {
        "accept": modern.headers["accept"],
        "mcp-protocol-version": _LEGACY_REVISION,
        "mcp-session-id": sessions.new_id(_LEGACY_REVISION, ("form",)),
    }
    body = modern.body | {"params": {"name": "forecast", "arguments": workload.params}}
    return dataclasses.replace(modern, body=body, headers=headers | rig.AUTH)


def chat(name: str, gateway: rig.Server, workload: Workload) -> Contender:
    function = {"name": "forecast", "arguments": json.dumps(workload.params)}
    body = {"tool_calls": [{"id": "call_1", "type": "function", "function": function}]}
    return Contender(
        name,
        gateway,
        "/v1/tools/execute",
        body,
        lambda a: json.loads(a["messages"][0]["content"]) == workload.result,
        rig.AUTH,
    )


def fastmcp(on: rig.Rig, backend: Backend) -> Contender:
    return mcp(FASTMCP, on.peer("fastmcp_proxy", backend.url), backend.workload)


def envoy_bridge(on: rig.Rig, backend: Backend) -> Contender:
    """It gives a result only as text."""
    port = free_port()
    server = envoy.start(on, port, backend.server.port)
    return dataclasses.replace(
        mcp(ENVOY, server, backend.workload),
        is_right=lambda a: json.loads(a["result"]["content"][0]["text"]) == backend.workload.result,
    )


def nginx_proxy(on: rig.Rig, backend: Backend) -> Contender:
    port = free_port()
    server = on.nginx(
        f"""upstream tool {{ server {backend.url.removeprefix("http://")};
        keepalive 1024; keepalive_requests 1000000000; }}
        server {{ listen 127.0.0.1:{port} backlog=4096; location / {{ proxy_pass http://tool;
        proxy_http_version 1.1; proxy_set_header Connection ""; }} }}""",
        port,
        rig.TESTED_CORE,
    )
    return rest(NGINX, server, backend.workload)


def rest(name: str, server: rig.Server, workload: Workload) -> Contender:
    return Contender(name, server, "/forecast", workload.params, lambda a: a == workload.result)
