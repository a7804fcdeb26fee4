"""`cordis mcp`."""

import sys
from contextlib import suppress
from urllib.parse import urlencode

import uvloop

from cordis_harness.cli.arguments import ContextOption, context_of
from cordis_harness.cli.common import DEFAULT_CONFIG, ConfigOption
from cordis_harness.cli.mcp_bridge import Bridge, BridgeClient
from cordis_harness.cli.remote import Remote, UrlOption
from cordis_harness.cli.selection import IncludeOption, ModeOption, selection_query


def mcp(
    include: IncludeOption = None,
    mode: ModeOption = None,
    context: ContextOption = None,
    url: UrlOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Serve a running gateway's tools over MCP on standard input and output."""
    remote = Remote(url, config)
    found_key = remote.key
    path = f"/mcp?{urlencode(selection_query(include, mode))}".removesuffix("?")
    client = BridgeClient(remote.url, remote.for_calls().key)
    client.spare_key = found_key
    # Not `sys.stdout`, whose flush at exit would complain of a client that has gone.
    with suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", closefd=False) as output:
        uvloop.run(Bridge(client, context_of(context), output, path).serve(sys.stdin.fileno()))
