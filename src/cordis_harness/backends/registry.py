"""Which backend speaks which protocol. One that no plugin needs is never imported."""

from collections.abc import Mapping

from cordis_harness.backends.accounts import Accounts
from cordis_harness.backends.base import Backend
from cordis_harness.backends.native import NativeBackend
from cordis_harness.config.harness import PluginSource


def new_backend(
    source: PluginSource,
    url: str,
    max_reply_bytes: int,
    environ: Mapping[str, str],
    accounts: Accounts | None = None,
) -> Backend:
    """`url` is empty for a plugin that has no endpoint. `environ` is for any child process."""
    if accounts and source.config.protocol == "mcp":
        from cordis_harness.backends.mcp.authorized import AuthorizedMcpBackend

        return AuthorizedMcpBackend(source, url, max_reply_bytes, environ, accounts)
    if accounts:
        from cordis_harness.backends.openapi.authorized import AuthorizedOpenApiBackend

        return AuthorizedOpenApiBackend(source, url, max_reply_bytes, accounts)
    if source.config.protocol == "mcp":
        from cordis_harness.backends.mcp.backend import McpBackend

        return McpBackend(source, url, max_reply_bytes, environ)
    if source.config.protocol == "openapi":
        from cordis_harness.backends.openapi.backend import OpenApiBackend

        return OpenApiBackend(source, url, max_reply_bytes)
    return NativeBackend(source, url, max_reply_bytes)
