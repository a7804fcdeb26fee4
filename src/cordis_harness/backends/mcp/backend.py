"""The `mcp` backend: one call is one `tools/call`."""

import asyncio
from collections.abc import Mapping
from typing import Any

import msgspec

from cordis_harness.backends import errors
from cordis_harness.backends.base import Health
from cordis_harness.backends.existing import FETCH_TIMEOUT_S, ExistingBackend
from cordis_harness.backends.http import HttpClient
from cordis_harness.backends.mcp.http_link import HttpLink
from cordis_harness.backends.mcp.link import CALL, Link, Message
from cordis_harness.backends.mcp.stdio_link import StdioLink
from cordis_harness.backends.mcp.tools import Tool, offer_of
from cordis_harness.backends.offer import Offer
from cordis_harness.config.harness import PluginSource
from cordis_harness.core.call import Call, Reply
from cordis_harness.core.credentials import Credentials
from cordis_harness.core.failure import Failure, violation
from cordis_protocol import json_codec, rpc
from cordis_protocol.contract import Method
from cordis_protocol.findings import ConfigError

TOKEN_META = "cordis/token"
_MAX_PAGES = 1000


class McpBackend(ExistingBackend[Tool]):
    protocol = "mcp"

    def __init__(
        self, source: PluginSource, url: str, max_reply_bytes: int, environ: Mapping[str, str]
    ) -> None:
        super().__init__(source)
        self._is_http = bool(url)
        self._max_reply_bytes = max_reply_bytes
        self._listed: object = None  # what the offer was made from
        self._link: Link = (
            HttpLink(HttpClient(source, url, max_reply_bytes), max_reply_bytes, self._changed)
            if url
            else StdioLink(source, environ, max_reply_bytes, self._changed)
        )
        self.credentials = self._link.credentials

    async def health(self) -> Health:
        await self._link.check(self._timeout_s)
        return Health()

    async def call(
        self, method: Method, call: Call, credentials: Credentials, time_left_s: float
    ) -> Reply:
        tool = self._route(method)
        headers = tool.headers_for(call.request.params)  # the credentials' own go with the session
        meta = call.trace_headers(self._source.gets_baggage)
        if credentials.token:
            meta[TOKEN_META] = credentials.token
        arguments = msgspec.Raw(json_codec.encode(call.request.params))
        call.input_size = len(arguments)
        params = {"name": method.name, "arguments": arguments, "_meta": meta}
        result, size = await self._link.request(CALL, params, headers, call)
        return self._reply(tool, result, size)

    async def close(self) -> None:
        await super().close()
        await self._link.close()

    def _changed(self) -> None:
        self.on_stale()

    def _reply(self, tool: Tool, result: Message, size: int) -> Reply:
        if result.get("resultType", "complete") != "complete":
            raise _refusal("The tool asks its client for more input, which the gateway cannot give")
        content = result.get("content") or []
        if type(content) is not list or not all(map(_is_block, content)):
            raise violation("its `content` is not a list of content blocks")
        value = result.get("structuredContent")
        if result.get("isError"):
            raise _refusal(_text(content) or "The tool reported an error", value)
        # Some servers write null for "none", so it is a value only where a schema allows it.
        if value is None and not (tool.has_output_schema and "structuredContent" in result):
            value = _text(content)
            if tool.text_is_json:
                try:
                    value = json_codec.decode(value.encode())
                except json_codec.JsonError as error:
                    raise violation(f"its text is not JSON ({error})") from None
        return Reply(value, size, content or None)

    async def _read_offer(self) -> Offer[Tool]:
        await self._link.connect()
        try:
            async with asyncio.timeout(FETCH_TIMEOUT_S):
                tools = await self._list_tools()
        except TimeoutError:
            raise Failure("timeout", "The MCP server does not list its tools in time") from None
        session = await self._link.connect()
        uses_headers = self._is_http and session.is_modern
        listed = (json_codec.encode(tools), session.greeting, uses_headers)
        if self._offer and listed == self._listed:
            return self._offer
        offer = await asyncio.to_thread(
            offer_of, self._source, tools, session.greeting, uses_headers=uses_headers
        )
        self._listed = listed
        return offer

    async def _list_tools(self) -> list[Any]:
        tools: list[Any] = []
        params: Message = {}
        total_size = 0
        for _ in range(_MAX_PAGES):
            page, size = await self._link.request("tools/list", params)
            total_size += size
            if not isinstance(page.get("tools"), list):
                raise ConfigError("its answer to tools/list has no list of `tools`")
            if total_size > self._max_reply_bytes:
                raise ConfigError(f"its list of tools is over {self._max_reply_bytes} bytes")
            tools += page["tools"]
            cursor = page.get("nextCursor")
            if cursor is None or cursor == params.get("cursor"):
                return tools
            params = {"cursor": cursor}
        raise ConfigError(f"its list of tools has more than {_MAX_PAGES} pages")


def _is_block(block: Any) -> bool:
    kind = block.get("type") if type(block) is dict else None
    return type(block.get("text")) is str if kind == "text" else type(kind) is str


def _text(content: list[Message]) -> str:
    return "\n".join([block["text"] for block in content if block["type"] == "text"])


def _refusal(message: str, details: Any = None) -> Failure:
    return errors.plugin_error(message, refused=True, code=rpc.INVALID_PARAMS, details=details)
