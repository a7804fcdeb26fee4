"""Settings for the listening socket and its limits."""

import re
from pathlib import Path
from typing import Annotated, ClassVar

from msgspec import Meta

from cordis_harness.config.policy import Count
from cordis_protocol.contract import Settings
from cordis_runtime.http import MAX_BODY_BYTES

_PUBLIC_URL = re.compile(
    r"(?!.*//.*/mcp/?$)https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d+)?(/[\w.~%-]+)*/?", re.ASCII
)


class ServerSettings(Settings, frozen=True, kw_only=True):
    FIXED_UNTIL_RESTART: ClassVar = ("host", "port", "max_body_bytes", "tls_cert", "tls_key")

    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    """The address to listen on. Off loopback, every request needs a key."""
    port: Annotated[int, Meta(ge=0, le=65535)] = 8080
    """The port; 0 takes a free one."""
    public_url: str | None = None
    """The URL by which clients reach the gateway, without `/mcp`. MCP clients sign in by it."""
    cors_allowed_origins: tuple[str, ...] = ()
    """Origins of web pages that may call, such as `https://app.example`."""
    max_body_bytes: Count = MAX_BODY_BYTES
    """The largest request, and the largest plugin's answer, after decompression."""
    max_bytes_in_flight: Count = 8 * MAX_BODY_BYTES
    """The memory for decoded input, results and unread answers, shared by callers and plugins."""
    max_requests_in_flight: Count = 10_000
    """Requests being served, and at most a third of the hard limit on open files. Up to 37% more is
    kept for callers and plugins that have few."""
    shutdown_grace_s: Annotated[float, Meta(ge=0)] = 300
    """How long calls in flight get to finish after SIGTERM, in seconds."""
    tls_cert: Path | None = None
    """A PEM certificate chain. With it the gateway serves HTTPS."""
    tls_key: Path | None = None
    """The certificate's PEM key."""

    @property
    def base_url(self) -> str | None:
        """`public_url` as clients write it: a lower-case host, no usual port, no last slash."""
        if self.public_url is None:
            return None
        scheme, _, host, *path = self.public_url.rstrip("/").split("/")
        host = host.lower().removesuffix(":443" if scheme == "https:" else ":80")
        return "/".join((scheme, "", host, *path))

    def __post_init__(self) -> None:
        if self.public_url is not None and not _PUBLIC_URL.fullmatch(self.public_url):
            raise ValueError("write `public_url` like https://tools.example.com, without /mcp")
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("`tls_cert` and `tls_key` go together")
        if self.max_bytes_in_flight < self.max_body_bytes:
            raise ValueError("`max_bytes_in_flight` is below `max_body_bytes`")
