"""One entry under `plugins:`, and what may be changed about it at run time."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from cordis_harness.config.credentials import CredentialSettings
from cordis_harness.config.curation import MethodSettings
from cordis_harness.config.fleet import Scaling
from cordis_harness.config.policy import Count, Policy, without
from cordis_protocol.contract import Milliseconds, Settings
from cordis_runtime.cluster.access import is_url

PLUGIN_NAME = re.compile(r"\w[\w.-]{0,127}")
HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


class HealthCheck(Settings, frozen=True, kw_only=True):
    interval_ms: Milliseconds = 2000
    """Time between checks, in milliseconds."""
    timeout_ms: Milliseconds = 2000
    """How long one check may take, in milliseconds."""
    unhealthy_after: Count = 3
    """Failed checks in a row that take a replica out."""
    healthy_after: Count = 2
    """Passed checks in a row that bring it back."""
    path: str | None = None
    """`openapi` only: a path below the endpoint that must answer GET with 2xx."""

    def __post_init__(self) -> None:
        if self.path is not None and not re.fullmatch(r"/[^\s?#]*", self.path):
            raise ValueError("`path` starts with a slash and has no query, like /health")


class Tuning(Policy, frozen=True, kw_only=True):
    """The settings that PATCH may change. None is an endpoint, a command or a secret."""

    scaling: Scaling | None = None
    """Adds and removes processes of a plugin that the gateway runs."""
    methods: dict[str, Policy] = {}
    """Policy for single methods, by name. It outranks the plugin's."""


class PluginConfig(Tuning, frozen=True, kw_only=True):
    name: str
    """What callers and `allow` lists call it: letters, digits, `.`, `_` and `-`."""
    require: str | None = None
    """An expression of `$.params`, `$.context` and `$.caller` that must be true of each call."""
    approval: bool | str | None = None
    """Whether calls wait for a person: `true`, `writes` or an expression as for `require`."""
    endpoint: str | None = None
    """The URL of a running plugin, an MCP server, or the base of an OpenAPI service."""
    endpoints: tuple[str, ...] = ()
    """The URLs of several replicas, in place of `endpoint`."""
    path: Path | None = None
    """A script or a directory with `main.py` for the gateway to run, or where `command` runs."""
    command: tuple[str, ...] = ()
    """A program and its arguments for the gateway to run, with no shell."""
    env: dict[str, str] = {}
    """Environment variables for the process that the gateway runs."""
    isolate: bool = True
    """Whether that process runs in namespaces that hide `data_dir` and the config from it."""
    replicas: Annotated[int, Meta(ge=1, le=256)] = 1
    """How many processes the gateway runs."""
    protocol: Literal["jsonrpc", "capability", "mcp", "openapi"] | None = None
    """What it speaks. Unless set, `jsonrpc` and `capability` are told from `/describe`."""
    contract: Path | None = None
    """A contract file to enforce in place of the plugin's own description."""
    spec: str | None = None
    """`openapi` only: the document's file or URL; by default `/openapi.json` below the endpoint."""
    include: tuple[str, ...] = ()
    """`mcp` and `openapi`: patterns of the tools or operations to serve; by default, all."""
    exclude: tuple[str, ...] = ()
    """`mcp` and `openapi`: patterns of those to leave out, even if included."""
    json_text: tuple[str, ...] = ()
    """`mcp` only: patterns of the tools whose text is JSON, to be parsed into the result."""
    era: Literal["legacy", "modern"] | None = None
    """`mcp` only: for a server that speaks both; by default modern at a URL, legacy on stdio."""
    session: Literal["per_user", "shared"] | None = None
    """`mcp` only: a session or process for each user, as by default, or one for all."""
    max_sessions: Count | None = None
    """`mcp` only: how many users may have one; by default 16 processes, or 256 at a URL."""
    session_idle_ms: Milliseconds | None = None
    """`mcp` only: how long a user's session lasts with no call; by default 30 minutes."""
    multi_segment_params: tuple[str, ...] = ()
    """`openapi` only: path parameters that take `/`, though the document does not show it."""
    allow_encoded_slashes: bool = False
    """`openapi` only: lets any path parameter hold `/`, which is sent as `%2F`."""
    coerce: bool = False
    """Accepts text such as `"5"` where the input schema wants the value that it spells."""
    send_token: bool | None = None
    """Whether calls carry a context token; by default, all but `mcp` and `openapi` do."""
    send_baggage: bool | None = None
    """Whether it gets a caller's W3C `baggage`; by default, all but `mcp` and `openapi` do."""
    http_version: Literal["auto", "1.1", "2"] = "auto"
    """The HTTP version to speak to it. Without TLS, `auto` is 1.1, but 2 for a native plugin's
    `endpoint` that speaks it."""
    headers: dict[str, str] = {}
    """HTTP headers for every request to its endpoint, such as its credentials."""
    credentials: CredentialSettings | None = None
    """`mcp` and `openapi`: OAuth tokens for it, or each user's own credential."""
    ca_cert: Path | None = None
    """A PEM file of the authorities to trust for it, in place of the system's."""
    client_cert: Path | None = None
    """A PEM certificate that the gateway shows to it."""
    client_key: Path | None = None
    """The PEM key of `client_cert`."""
    jwt_secret: str | None = None
    """The secret that signs its tokens, in place of the derived one."""
    health_check: HealthCheck = HealthCheck()
    """How its replicas are watched."""
    image: str | None = None
    """Its container image, for `cordis k8s render`."""
    methods: dict[str, MethodSettings] = {}  # type: ignore[assignment]
    """Settings for single methods, by name. Their policy outranks the plugin's."""

    def __post_init__(self) -> None:
        if not PLUGIN_NAME.fullmatch(self.name):
            raise ValueError("`name` takes letters, digits, '.', '_' and '-'")
        if self.endpoint and self.endpoints:
            raise ValueError("give `endpoint` or `endpoints`, not both")
        if self.urls and self.is_local:
            raise ValueError("give an endpoint, or a `path` or `command` to run, not both")
        if not all(map(is_http_url, self.urls)):
            raise ValueError("an endpoint is a URL such as http://127.0.0.1:8000")
        if bool(self.client_cert) != bool(self.client_key):
            raise ValueError("`client_cert` and `client_key` go together")
        if self.jwt_secret == "":
            raise ValueError("`jwt_secret` is empty")
        for name, value in self.headers.items():
            if not (HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
                raise ValueError(f"the header {name!r} holds a character that HTTP does not allow")
        if any("\0" in text for text in (*self.command, *self.env, *self.env.values())):
            raise ValueError("`command` and `env` cannot hold a NUL character")
        if any("=" in name or not name for name in self.env):
            raise ValueError("write `env` as a mapping, like {NAME: value}")
        self._check_protocol()
        if self.credentials:
            self._check_credentials(self.credentials)

    def _check_protocol(self) -> None:
        for key, given, protocols in (
            ("spec", self.spec, ("openapi",)),
            ("multi_segment_params", self.multi_segment_params, ("openapi",)),
            ("allow_encoded_slashes", self.allow_encoded_slashes, ("openapi",)),
            ("health_check.path", self.health_check.path, ("openapi",)),
            ("json_text", self.json_text, ("mcp",)),
            ("era", self.era, ("mcp",)),
            ("session", self.session, ("mcp",)),
            ("max_sessions", self.max_sessions, ("mcp",)),
            ("session_idle_ms", self.session_idle_ms, ("mcp",)),
            ("credentials", self.credentials, ("mcp", "openapi")),
            ("include", self.include, ("mcp", "openapi")),
            ("exclude", self.exclude, ("mcp", "openapi")),
        ):
            if given and self.protocol not in protocols:
                raise ValueError(f"`{key}` needs `protocol: {'` or `'.join(protocols)}`")
        if not self.is_native and (self.scaling or self.replicas != 1):
            raise ValueError(f"`replicas` and `scaling` do not apply to `{self.protocol}`")
        if self.protocol == "mcp" and not self.urls:
            if not self.command:
                raise ValueError("an MCP server needs `endpoint`, or a `command` to run")
            if self.headers:
                raise ValueError("a `command` gets its credentials from `env`, not `headers`")
        if self.protocol == "openapi":
            if self.is_local:
                raise ValueError("the gateway does not run an OpenAPI service; give its `endpoint`")
            if self.spec and "://" in self.spec and not is_http_url(self.spec):
                raise ValueError("`spec` is a file, or a URL that starts with http:// or https://")
            if not (self.urls or is_http_url(self.spec or "")):
                raise ValueError(
                    "an OpenAPI service needs `endpoint`, unless `spec` is its own URL"
                )

    def _check_credentials(self, credentials: CredentialSettings) -> None:
        if self.command:
            credentials.check_for_command()
        elif credentials.env:
            raise ValueError("`credentials.env` is for a `command`")
        if credentials.list_as and self.protocol != "mcp":
            raise ValueError("`credentials.list_as` needs `protocol: mcp`")
        if credentials.is_personal and self.session == "shared":
            raise ValueError("with `session: shared`, one user's credential would serve another")
        if any("@" in url.split("/")[2] for url in self.urls):
            raise ValueError("give a login in the endpoint, or `credentials`, not both")

    @property
    def urls(self) -> tuple[str, ...]:
        return (self.endpoint,) if self.endpoint else self.endpoints

    @property
    def is_native(self) -> bool:
        return self.protocol not in ("mcp", "openapi")

    @property
    def is_local(self) -> bool:
        """Whether the gateway runs its process."""
        return bool(self.path or self.command)

    @property
    def connection(self) -> "PluginConfig":
        """The settings that replicas are built from. If only others change, replicas stay."""
        return without(
            self, *Tuning.__struct_fields__, "require", "approval", "coerce", "image", "replicas"
        )


def is_http_url(url: str) -> bool:
    return url.split() == [url] and is_url(url, "http", "https")
