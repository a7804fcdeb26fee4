"""How commands reach a running gateway."""

import contextlib
import os
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import pyqwest
import typer

from cordis_client import Client, GatewayError
from cordis_harness.cli.common import DEFAULT_CONFIG, print_lines
from cordis_harness.config.plugin import is_http_url
from cordis_harness.config.server import ServerSettings
from cordis_protocol import json_codec
from cordis_protocol.contract import Settings
from cordis_protocol.findings import ConfigError
from cordis_runtime.http import is_loopback, url_of
from cordis_runtime.yaml_file import YamlFile

_PROBE, _PROBE_S = "/v1/runs?limit=1", 5

UrlOption = Annotated[
    str | None,
    typer.Option("--url", envvar="CORDIS_URL", help="The gateway. Default: from the config."),
]


class ConnectionSettings(Settings, frozen=True, kw_only=True):
    """The settings that locate the gateway, read alone so that no secret need be set here."""

    server: ServerSettings = ServerSettings()
    data_dir: Path | None = None


class Remote:
    """A gateway client. It uses CORDIS_API_KEY, else (on this machine only) the admin key."""

    def __init__(self, url: str | None, config: Path) -> None:
        own_url, data_dir = "http://127.0.0.1:8080", config.parent / ".cordis"
        try:
            found = YamlFile(config, os.environ).read(ConnectionSettings, ignore_others=True)
            server, data_dir = found.server, found.data_dir or data_dir
            host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(server.host, server.host)
            own_url = url_of(host, server.port, "https" if server.tls_cert else "http")
        except ConfigError as error:
            if not url and (config.exists() or config != DEFAULT_CONFIG):  # never guess a gateway
                raise ConfigError(*error.findings, "fix that, or give --url") from None
        if not url and own_url.endswith(":0"):
            raise ConfigError("`server.port` is 0, so give --url the address in the gateway's log")
        url = url or own_url
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        if not is_http_url(self.url):
            raise ConfigError("--url takes a URL such as http://127.0.0.1:8080")
        self.key = os.environ.get("CORDIS_API_KEY")
        if not self.key and (self.url == own_url or is_loopback(urlsplit(self.url).hostname or "")):
            with contextlib.suppress(OSError):
                self.key = (data_dir / "admin.key").read_text("utf-8-sig", "replace")
        self._is_key_found = bool(self.key) and not os.environ.get("CORDIS_API_KEY")
        source = "CORDIS_API_KEY" if os.environ.get("CORDIS_API_KEY") else "admin.key"
        try:
            self.client = Client(self.url, self.key)
        except (OSError, ValueError, RuntimeError) as error:
            raise ConfigError(f"{source} or CORDIS_CA_CERT is not usable: {error}") from None

    def for_calls(self) -> "Remote":
        """Drops the admin key if calls need none. It could not approve a call of its own."""
        if self._is_key_found:
            keyless = Client(self.url, timeout_s=_PROBE_S)
            with contextlib.suppress(GatewayError), keyless.stream("GET", _PROBE) as response:
                if response.status == 200:
                    self.key, self.client = None, Client(self.url)
        return self

    @contextlib.contextmanager
    def stream(
        self, method: str, path: str, content: Any = None, headers: dict[str, str] | None = None
    ) -> Iterator[pyqwest.SyncResponse]:
        # The client waits in Rust, where Python's own handling of Ctrl-C cannot reach it.
        before = signal.signal(signal.SIGINT, signal.SIG_DFL)
        try:
            with self.client.stream(method, path, headers, content) as response:
                yield response
        except GatewayError as error:
            raise ConfigError(error.message) from None
        finally:
            signal.signal(signal.SIGINT, before)

    def json(
        self, method: str, path: str, content: Any = None, headers: dict[str, str] | None = None
    ) -> tuple[int, Any]:
        with self.stream(method, path, content, headers) as response:
            return response.status, self.read_json(response)

    def read_json(self, response: pyqwest.SyncResponse) -> Any:
        try:
            return json_codec.decode_trusted(b"".join(response.content))
        except ValueError:
            raise ConfigError(
                f"{self.url} answered HTTP {response.status}, and not as a gateway does"
            ) from None

    def expect(self, method: str, path: str) -> Any:
        status, body = self.json(method, path)
        if status != 200:
            print_error(body)
            raise typer.Exit(1)
        return body


def print_error(body: Any) -> None:
    error = body.get("error") if isinstance(body, dict) else None
    data = error.get("data") if isinstance(error, dict) else None
    if not (error and isinstance(data, dict)):
        raise ConfigError("the server's answer is not a gateway's")
    lines = [f"error ({data.get('kind')}): {error.get('message')}"]
    lines += [f"  {data[key]}" for key in ("suggestion", "user_message") if key in data]
    if data.get("maybe_executed"):
        lines.append("  The call may have run.")
    # What a plugin or an approver wrote is indented, so that it cannot pass for a line of ours.
    said = ("\n    ".join(line.splitlines()) for line in lines)
    print_lines("\n".join(said), to_stderr=True)
