"""The HTTP client that every backend uses: direct, bounded, and exact about what was sent."""

import asyncio
import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import pyqwest

from cordis_harness.config.harness import PluginSource
from cordis_harness.core.credentials import Credentials
from cordis_harness.core.failure import Blame, Delivery, Failure, violation
from cordis_harness.core.secrets import secrets_of_requests
from cordis_protocol import json_codec, large_json
from cordis_protocol.findings import ConfigError
from cordis_runtime.http import HttpError, inflate_aside, too_large
from cordis_runtime.transport import TRANSPORT_ERRORS, new_transport

_LARGE_READS_AT_ONCE = 4  # the others wait at the plugin, not in our memory
_CERTIFICATE_REFUSED = re.compile(r"fatal alert: (\w*Certificate\w*|UnknownCA)$")


@dataclass(slots=True)
class HttpReply:
    status: int
    headers: pyqwest.Headers
    body: bytes
    decoded: Any = None  # a large body's JSON, which was read in pieces

    def json(self) -> Any:
        """Raises `contract_violation` for anything else."""
        try:
            return json_codec.decode(self.body) if self.decoded is None else self.decoded
        except json_codec.JsonError as error:
            raise violation(f"its answer is not JSON ({error})") from None

    def json_object(self) -> dict[str, Any]:
        """Empty unless the body is a JSON object."""
        try:
            value = json_codec.decode(self.body)
        except json_codec.JsonError:
            return {}
        return value if isinstance(value, dict) else {}


class HttpClient:
    def __init__(self, source: PluginSource, url: str, max_reply_bytes: int) -> None:
        self._source = source
        self._max_reply_bytes = max_reply_bytes
        headers = {name.lower(): value for name, value in source.config.headers.items()}
        self.credentials = Credentials(headers, tuple(secrets_of_requests(headers, [url])))
        self._large_reads = asyncio.Semaphore(_LARGE_READS_AT_ONCE)
        self.url = url
        self._parts = urlsplit(url)
        self.is_tls = self._parts.scheme == "https"
        self.connect(source.config.http_version)

    def connect(self, version: str | None = None) -> None:
        """Starts afresh: a connection to a frozen peer would otherwise be used for ever."""
        self.version: str = version or self.version
        self._transport = self._new_transport()
        self._short_transport: pyqwest.HTTPTransport | None = None

    def url_for(self, path: str, query: str = "") -> str:
        """Below the endpoint's own path, and keeping its query."""
        query = "&".join(filter(None, (self._parts.query, query)))
        return self._parts._replace(path=self._parts.path.rstrip("/") + path, query=query).geturl()

    async def open(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        credentials: Credentials | None = None,
        short_deadline: bool = False,
    ) -> pyqwest.Response:
        """The caller reads or closes it, and passes its own read errors to `connection_failure`.

        HTTP/2 servers take a burst of early resets for an attack and drop the whole connection,
        so requests with a `short_deadline`, which are apt to be reset, have one of their own.
        """
        transport = self._transport
        if short_deadline:
            transport = self._short_transport = self._short_transport or self._new_transport()
        if own := (credentials or self.credentials).headers:
            headers = {**(headers or {}), **own}
        try:
            request = pyqwest.Request(method, url, pyqwest.Headers(headers), body)  # type: ignore[arg-type]
            return await transport.execute(request)
        except TRANSPORT_ERRORS as error:
            failure = connection_failure(error)
        raise failure.replace(blame=Blame.NOBODY) if short_deadline and failure.sent else failure

    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        credentials: Credentials | None = None,
    ) -> HttpReply:
        response = await self.open(method, url, headers, body, credentials)
        if method == "HEAD":
            return HttpReply(response.status, response.headers, b"")
        return await self.read(response)

    async def read(self, response: pyqwest.Response) -> HttpReply:
        limit, headers = self._max_reply_bytes, response.headers
        declared = headers.get("content-length", "")
        expected = int(declared) if declared.isdecimal() else -1
        chunks: list[Any] = []
        size, has_turn = 0, False
        try:
            if expected <= limit:
                async for chunk in response.content:
                    chunks.append(chunk)
                    size += len(chunk)
                    if size == expected or size > limit:  # spares a wait for the end of the stream
                        break
                    if size >= large_json.LARGE and not has_turn:
                        has_turn = await self._large_reads.acquire()
            if expected > limit or size > limit:
                raise too_large(limit)
            reply = HttpReply(response.status, headers, b"".join(chunks))
            if encoding := headers.get("content-encoding"):
                reply.body = await inflate_aside(reply.body, encoding, limit)
            if len(reply.body) >= large_json.LARGE:
                chunks.clear()
                with contextlib.suppress(json_codec.JsonError):  # it need not be JSON
                    reply.decoded = await large_json.decode(reply.body)
            return reply
        except BaseException as error:
            await response.aclose()
            if isinstance(error, HttpError):
                raise violation(f"its answer was refused: {error}") from None
            if isinstance(error, TRANSPORT_ERRORS):
                raise connection_failure(error, answered=True) from None
            raise
        finally:
            if has_turn:
                self._large_reads.release()

    def _new_transport(self) -> pyqwest.HTTPTransport:
        source = self._source
        try:
            return new_transport(
                self.version,
                tls_ca_cert=source.ca_cert,
                tls_include_system_certs=self.is_tls and source.ca_cert is None,
                tls_cert=source.client_cert,
                tls_key=source.client_key,
            )
        except (ValueError, RuntimeError):
            message = f"{source.config.name}: a TLS certificate or key is not usable"
            raise ConfigError(message) from None


def connection_failure(error: BaseException, *, answered: bool = False) -> Failure:
    """The client's own text is never passed on: it holds the URL, and so perhaps a secret."""
    if not answered and _CERTIFICATE_REFUSED.search(str(error)):
        message = "The plugin refuses the gateway's client certificate; see `client_cert`"
        return Failure("unavailable", message, blame=Blame.TRANSPORT)
    refused_stream = (
        isinstance(error, pyqwest.StreamError)
        and error.code == pyqwest.StreamErrorCode.REFUSED_STREAM
    )
    if not answered and (isinstance(error, ConnectionError) or refused_stream):
        untrusted = "certificate" in str(error).lower()
        cause = (
            "its TLS certificate is not trusted" if untrusted else "it does not accept connections"
        )
        return Failure(
            "unavailable", f"The plugin cannot be reached: {cause}", blame=Blame.TRANSPORT
        )
    message = "The connection to the plugin was lost"
    return Failure("unavailable", message, blame=Blame.TRANSPORT, delivery=Delivery.UNKNOWN)
