"""One entry under `plugins:`, and what may be changed about it at run time."""

import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta

from cordis_harness.config.fleet import Scaling
from cordis_harness.config.policy import Count, Policy, without
from cordis_protocol.contract import Milliseconds, Settings

PLUGIN_NAME = re.compile(r"\w[\w.-]{0,127}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


class HealthCheck(Settings, frozen=True, kw_only=True):
    interval_ms: Milliseconds = 2000
    timeout_ms: Milliseconds = 2000
    unhealthy_after: Count = 3
    healthy_after: Count = 2


class Tuning(Policy, frozen=True, kw_only=True):
    """What PATCH may change. Nothing here names an endpoint, a command or a secret."""

    scaling: Scaling | None = None
    methods: dict[str, Policy] = {}


class PluginConfig(Tuning, frozen=True, kw_only=True):
    name: str
    endpoint: str | None = None
    endpoints: tuple[str, ...] = ()
    path: Path | None = None
    command: tuple[str, ...] = ()
    env: dict[str, str] = {}
    replicas: Annotated[int, Meta(ge=1, le=256)] = 1
    protocol: Literal["jsonrpc", "capability", "mcp", "openapi"] | None = None
    contract: Path | None = None
    spec: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    coerce: bool = False
    send_token: bool | None = None
    http_version: Literal["auto", "1.1", "2"] = "auto"
    headers: dict[str, str] = {}
    ca_cert: Path | None = None
    client_cert: Path | None = None
    client_key: Path | None = None
    jwt_secret: str | None = None
    health_check: HealthCheck = HealthCheck()
    image: str | None = None

    def __post_init__(self) -> None:
        if not PLUGIN_NAME.fullmatch(self.name):
            raise ValueError("`name` takes letters, digits, '.', '_' and '-'")
        if self.endpoint and self.endpoints:
            raise ValueError("give `endpoint` or `endpoints`, not both")
        if self.urls and (self.path or self.command):
            raise ValueError("give an endpoint, or a `path` or `command` to run, not both")
        if not all(map(_is_http_url, self.urls)):
            raise ValueError("an endpoint is a URL such as http://127.0.0.1:8000")
        if bool(self.client_cert) != bool(self.client_key):
            raise ValueError("`client_cert` and `client_key` go together")
        if self.jwt_secret == "":
            raise ValueError("`jwt_secret` is empty")
        for name, value in self.headers.items():
            if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                raise ValueError(f"the header {name!r} holds a character that HTTP does not allow")

    @property
    def urls(self) -> tuple[str, ...]:
        return (self.endpoint,) if self.endpoint else self.endpoints

    @property
    def is_native(self) -> bool:
        return self.protocol not in ("mcp", "openapi")

    @property
    def connection(self) -> "PluginConfig":
        """The settings that replicas are built from. If only others change, replicas stay."""
        return without(self, *Tuning.__struct_fields__, "coerce", "image", "replicas")


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
