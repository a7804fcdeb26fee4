"""Settings for logs and traces."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta

from cordis_protocol.contract import Settings
from cordis_runtime.spans import ENDPOINT_VARIABLE


class LogSettings(Settings, frozen=True, kw_only=True):
    level: Literal["debug", "info", "warning", "error"] = "info"
    """The least that is logged. At `warning`, only calls that fail or fall back get a line."""
    payloads: bool = False
    """Adds `params` and `result` to the lines of direct calls, less every `writeOnly` field."""


class TracingSettings(Settings, frozen=True, kw_only=True):
    endpoint: str | None = None
    """An OTLP/HTTP collector, such as `http://127.0.0.1:4318`. Needs the `otlp` extra."""
    headers: dict[str, str] = {}
    """Sent to the collector with every export, and never given to plugins."""
    service_name: str = "cordis"
    """The gateway's `service.name`, unless `OTEL_SERVICE_NAME` is set."""
    sample_ratio: Annotated[float, Meta(ge=0, le=1)] = 1.0
    """The share of new traces that is exported. A caller's `traceparent` decides for its own."""

    def __post_init__(self) -> None:
        if self.endpoint:
            url = urlsplit(self.endpoint)
            if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
                raise ValueError("`endpoint` is a URL such as http://127.0.0.1:4318")
            if url.username or url.password or url.query:
                raise ValueError("`endpoint` may be logged, so put credentials in `headers`")
        for name, value in self.headers.items():
            if not ((name + value).isascii() and (name + value).isprintable()):
                raise ValueError(f"the header {name!r} holds a character that HTTP does not allow")

    @property
    def url(self) -> str | None:
        if self.endpoint and not urlsplit(self.endpoint).path.strip("/"):
            return self.endpoint.rstrip("/") + "/v1/traces"
        return self.endpoint

    def plugin_environment(self) -> dict[str, str]:
        """The OTLP variables for local plugins. Empty if the collector needs credentials."""
        return {ENDPOINT_VARIABLE: self.url} if self.url and not self.headers else {}
