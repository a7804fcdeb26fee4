"""The official Python client, in both eras, over HTTP and through `cordis mcp`."""

import asyncio
import contextlib
import json

import httpx2
import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.support.processes import CORDIS
from tests.support.workshop import (
    APP_KEY,
    EXACT,
    LOOKALIKES,
    THREAD,
    bearer,
    thread,
    wait_for_count,
    workshop,  # noqa: F401
)

VERSIONS = {"auto": "2026-07-28", "legacy": "2025-11-25"}
pytestmark = [
    pytest.mark.parametrize("mode", VERSIONS),
    pytest.mark.parametrize("transport", ["http", "stdio"]),
]


@contextlib.asynccontextmanager
async def connect(gateway, transport, mode, key=APP_KEY, **options):
    async with httpx2.AsyncClient(
        headers=bearer(key) if key else {}, trust_env=False, timeout=60
    ) as http:
        if transport == "http":
            server = streamable_http_client(f"{gateway.url}/mcp", http_client=http)
        else:
            env = {"CORDIS_URL": gateway.url, "CORDIS_API_KEY": key or ""}
            server = StdioServerParameters(command=CORDIS[0], args=[*CORDIS[1:], "mcp"], env=env)
        async with Client(server, mode=mode, **options) as client:
            assert client.protocol_version == VERSIONS[mode]
            yield client


async def test_listing_and_calling(workshop, transport, mode):  # noqa: F811
    async with connect(workshop, transport, mode) as client:
        tools = {tool.title: tool for tool in (await client.list_tools()).tools}
        assert tools["odd/thread"].input_schema == THREAD
        assert tools["toolbox/add"].annotations.idempotent_hint
        assert not tools["toolbox/sleep"].annotations.idempotent_hint
        assert "odd/misrouted" in tools

        for name, arguments in (("toolbox__echo", EXACT), ("relay", {"value": EXACT})):
            echoed = await client.call_tool(name, arguments)
            assert echoed.structured_content == json.loads(echoed.content[0].text) == arguments
            assert "杭州 🌧" in echoed.content[0].text

        for method in LOOKALIKES:
            result = await client.call_tool(tools[f"odd/{method}"].name)
            assert result.structured_content == {"reached": method}

        assert not (await client.call_tool("odd__thread", thread("c"))).is_error
        refused = await client.call_tool("odd__thread", thread(5))
        assert refused.is_error
        assert "/comment/replies/0/replies/0/text" in refused.content[0].text

        listed = await client.call_tool("odd__list")
        assert listed.content[0].text == "[1,2]"
        assert listed.structured_content == ([1, 2] if mode == "auto" else None)

        routed = await client.call_tool("odd__routed", {"region": "华东"})
        assert routed.structured_content == {"region": "华东"}

        seen = await client.call_tool("toolbox__inspect", meta={"cordis/context": {"tenant": "a"}})
        claims = seen.structured_content["claims"]
        assert (claims["tenant"], claims["caller"], claims["intent_trace"][0]) == (
            "a",
            "app",
            "mcp",
        )

        with pytest.raises(MCPError, match="did you mean 'toolbox__add'"):
            await client.call_tool("toolbox_add")

        reports = []

        async def note(*report):
            reports.append(report)

        painted = await client.call_tool("studio__paint", progress_callback=note)
        assert [block.type for block in painted.content] == ["text", "image"]
        assert reports == [(n, 3, f"coat {n}") for n in (1, 2, 3)]

        reports.clear()
        ran = await client.call_tool("add-twice", {"a": 1, "b": 2}, progress_callback=note)
        assert ran.structured_content == {"sum": 5}
        assert reports[-2:] == [(1, 2, "first: success"), (2, 2, "second: success")]

        tag = f"{transport}-{mode}"
        sleeping = asyncio.create_task(
            client.call_tool("toolbox__sleep", {"ms": 25000, "tag": tag})
        )
        await asyncio.to_thread(wait_for_count, workshop, f"{tag}.started")
        sleeping.cancel()
        await asyncio.to_thread(wait_for_count, workshop, f"{tag}.cancelled")


async def test_a_reload_is_announced(start_gateway, fake_plugin, transport, mode):
    plugin = fake_plugin()
    gateway = start_gateway(plugin.entry("one"))
    announced = asyncio.Event()

    async def on_message(message):
        if getattr(message, "method", None) == "notifications/tools/list_changed":
            announced.set()

    async with (
        connect(gateway, transport, mode, key=None, message_handler=on_message) as client,
        contextlib.AsyncExitStack() as stack,
        asyncio.timeout(40),
    ):
        if mode == "auto":
            changes = await stack.enter_async_context(client.listen(tools_list_changed=True))
            waiting = asyncio.ensure_future(anext(changes))
        else:
            waiting = asyncio.ensure_future(announced.wait())
        count = 0
        while not waiting.done():  # a legacy client opens its stream in its own time
            count += 1
            await asyncio.to_thread(gateway.reload, {"plugins": [plugin.entry(f"new{count}")]})
            await asyncio.wait([waiting], timeout=1)
        await waiting
        assert [tool.name for tool in (await client.list_tools()).tools] == [f"new{count}__work"]
