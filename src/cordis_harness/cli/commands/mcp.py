"""`cordis mcp`."""

import asyncio
import sys

from cordis_client import AsyncClient
from cordis_harness.cli.arguments import ContextOption, context_of
from cordis_harness.cli.common import DEFAULT_CONFIG, ConfigOption
from cordis_harness.cli.mcp_bridge import Bridge
from cordis_harness.cli.remote import Remote, UrlOption


def mcp(
    context: ContextOption = None, url: UrlOption = None, config: ConfigOption = DEFAULT_CONFIG
) -> None:
    """Serve a running gateway's tools over MCP on standard input and output."""
    remote = Remote(url, config)
    bridge = Bridge(AsyncClient(remote.url, remote.key), context_of(context), sys.stdout.buffer)
    asyncio.run(bridge.serve(sys.stdin.fileno()))
