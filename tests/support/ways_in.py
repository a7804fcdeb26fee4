"""Makes the same call through each way in, and reads each one's answer the same way."""

from dataclasses import dataclass

from cordis_protocol import mcp


@dataclass
class Answer:
    meta: dict
    error: dict | None

    @property
    def kind(self):
        return self.error and self.error["data"]["kind"]

    @property
    def maybe_executed(self):
        return bool(self.error and self.error["data"].get("maybe_executed"))


def _plain(response):
    return Answer(response.json()["meta"], response.json().get("error"))


def http(gateway, tool, params, **bounds):
    return _plain(gateway.call(params=params, target=tool.replace("__", "/"), **bounds))


def tool_route(gateway, tool, params, **bounds):
    return _plain(gateway.http.post(f"/v1/tools/{tool}/call", json={"params": params, **bounds}))


def node(gateway, tool, params, **bounds):
    """Through the pipeline `via-TOOL`."""
    path = f"/api/v1/pipelines/via-{tool}/run"
    return _plain(gateway.http.post(path, json={"input": params, **bounds}))


def chat(gateway, tool, params, **bounds):
    wanted = {"id": "1", "function": {"name": tool, "arguments": params}}
    answer = gateway.http.post("/v1/tools/execute", json={"tool_calls": [wanted], **bounds})
    [meta] = answer.json()["meta"]["calls"]
    return Answer(meta, meta.get("error"))


def mcp_legacy(gateway, tool, params, meta=None, headers=None, **bounds):
    meta = (meta or {}) | {f"cordis/{name}": value for name, value in bounds.items()}
    asked = {"name": tool, "arguments": params, "_meta": meta}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": asked}
    answer = gateway.http.post("/mcp", json=message, headers=headers).json()
    if "error" in answer:
        return Answer({}, answer["error"])
    told = answer["result"]["_meta"]
    assert answer["result"]["isError"] == ("cordis/error" in told)
    return Answer(told["cordis/meta"], told.get("cordis/error"))


def mcp_modern(gateway, tool, params, **bounds):
    meta = {mcp.META_VERSION: mcp.MODERN, mcp.META_CLIENT_CAPABILITIES: {}}
    headers = {mcp.VERSION_HEADER: mcp.MODERN, mcp.METHOD_HEADER: "tools/call"}
    return mcp_legacy(gateway, tool, params, meta, headers | {mcp.NAME_HEADER: tool}, **bounds)


WAYS_IN = [http, tool_route, chat, mcp_legacy, mcp_modern, node]
