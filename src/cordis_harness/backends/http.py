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
from cordis_harness.core.failure import Blame, Failure, violation
from cordis_protocol import json_codec, large_json, rpc
from cordis_protocol.findings import ConfigError
from cordis_protocol.names import shorten
from cordis_runtime.http import HttpError, inflate_aside, too_large
from cordis_runtime.transport import TRANSPORT_ERRORS, new_transport

_MAX_MESSAGE = 2000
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
        self._headers = {name.lower(): value for name, value in source.config.headers.items()}
        self._large_reads = asyncio.Semaphore(_LARGE_READS_AT_ONCE)
        self.url = url
        self._parts = urlsplit(url)
        self.is_tls = self._parts.scheme == "https"
        self.connect(source.config.http_version)

    def connect(self, version: str | None = None) -> None:
        """Starts afresh: a connection to a frozen peer would otherwise be used for ever."""
        self.version: str = version or self.version
        self._transport = self._new_transport()
        self._hurried_transport: pyqwest.HTTPTransport | None = None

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
        *,
        hurried: bool = False,
    ) -> pyqwest.Response:
        """The caller reads or closes it, and passes its own read errors to `lost`.

        HTTP/2 servers take a burst of early resets for an attack and drop the whole connection,
        so `hurried` requests, which are apt to be reset, have one of their own.
        """
        transport = self._transport
        if hurried:
            transport = self._hurried_transport = self._hurried_transport or self._new_transport()
        try:
            return await transport.execute(self._request(method, url, headers, body))
        except TRANSPORT_ERRORS as error:
            failure = lost(error)
            if hurried and failure.sent:
                failure.blame = Blame.NOBODY
            raise failure from None

    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
    ) -> HttpReply:
        response = await self.open(method, url, headers, body)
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
                raise lost(error, answered=True) from None
            raise
        finally:
            if has_turn:
                self._large_reads.release()

    def rpc_failure(self, error: Any) -> Failure:
        """From the `error` member of a JSON-RPC answer."""
        code, message = (
            (error.get("code"), error.get("message")) if isinstance(error, dict) else (None, None)
        )
        if type(code) is not int or not isinstance(message, str):
            return violation("its error has no integer `code` and string `message`")
        details = error.get("data")
        named = details if isinstance(details, dict) else {}
        if code == rpc.OUTPUT_VIOLATION:
            return violation(self.quote(message), _text(named.get("path")))
        return Failure(
            "plugin_error",
            self.quote(message),
            blame=Blame.PLUGIN if rpc.is_failure(code) else Blame.REQUEST,
            sent=code != rpc.TOKEN_REFUSED,
            maybe_executed=(rpc.is_failure(code) and code != rpc.TOKEN_REFUSED) or None,
            code=code,
            details=self._without_secrets(details),
            error_code=self._error_code(error, named),
            user_message=self._user_message(named),
        )

    def http_failure(self, reply: HttpReply) -> Failure:
        """From any status but 2xx."""
        status, body = reply.status, reply.json_object()
        if status == 429:
            wait = reply.headers.get("retry-after", "")
            retry_after_s = min(int(wait), 3600) if wait.isdecimal() and len(wait) < 9 else None
            return Failure(
                "rate_limited", "The plugin asks for fewer calls", retry_after_s=retry_after_s
            )
        if status < 400:
            return violation(f"it answered HTTP {status}, and redirects are never followed")
        detail = body.get("detail", body.get("error"))
        nested = detail if isinstance(detail, dict) else {}
        said = _text(detail) or _text(nested.get("message")) or _text(body.get("message"))
        codes = [code for code in (body.get("code"), nested.get("code")) if type(code) is int]
        refused = status < 500
        return Failure(
            "plugin_error",
            self.quote(said or _validation_summary(detail) or f"The plugin answered HTTP {status}"),
            blame=Blame.REQUEST if refused else Blame.PLUGIN,
            sent=True,
            code=codes[0] if codes else rpc.INVALID_PARAMS if refused else rpc.SERVER_ERROR,
            http_status=status,
            error_code=self._error_code(body, nested),
            user_message=self._user_message(body) or self._user_message(nested),
            maybe_executed=None if refused else True,
        )

    def quote(self, text: str) -> str:
        """A plugin's words, less any of our credentials that it echoed."""
        for secret in self._secrets():
            text = text.replace(secret, "[redacted]")
        return shorten(text, _MAX_MESSAGE)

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

    def _secrets(self) -> list[str]:
        values = [*self._headers.values(), self._parts.password or ""]
        values += [pair.partition("=")[2] for pair in self._parts.query.split("&")]
        return [secret for value in values if len(secret := value.rpartition(" ")[2]) >= 6]

    def _without_secrets(self, details: Any) -> Any:
        encoded = json_codec.encode(details)
        return None if any(secret.encode() in encoded for secret in self._secrets()) else details

    def _error_code(self, *holders: dict[str, Any]) -> str | None:
        codes = [h["error_code"] for h in holders if type(h.get("error_code")) in (str, int)]
        return shorten(self.quote(str(codes[0]))) if codes else None

    def _user_message(self, holder: dict[str, Any]) -> str | None:
        text = _text(holder.get("user_message"))
        return text and self.quote(text)

    def _request(
        self, method: str, url: str, headers: Mapping[str, str] | None, body: bytes | None
    ) -> pyqwest.Request:
        if self._headers:
            headers = {**(headers or {}), **self._headers}
        return pyqwest.Request(method, url, pyqwest.Headers(headers), body)  # type: ignore[arg-type]


def lost(error: BaseException, *, answered: bool = False) -> Failure:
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
    return Failure("unavailable", message, blame=Blame.TRANSPORT, sent=True, maybe_executed=True)


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def _validation_summary(detail: Any) -> str:
    """FastAPI's list of refused fields, without the values that it echoes."""
    items = detail[:5] if isinstance(detail, list) else []
    return "; ".join(
        f"{'.'.join(map(str, item['loc']))}: {item['msg']}"
        for item in items
        if isinstance(item, dict) and isinstance(item.get("loc"), list) and "msg" in item
    )
