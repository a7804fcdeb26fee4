"""The HTTP client that every backend uses: direct, bounded, and exact about what was sent."""

import asyncio
import contextlib
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import msgspec
import pyqwest

from cordis_harness.backends.connections import Connections, Http1Connections, Http2Connections
from cordis_harness.backends.http_response import (
    ConnectionLostError,
    NoHttp2Error,
    StreamRefusedError,
)
from cordis_harness.backends.name_watch import NameWatch
from cordis_harness.backends.reading import Reading
from cordis_harness.backends.senders import Headers, Response, Send, is_http2, new_sender
from cordis_harness.config.harness import PluginSource
from cordis_harness.core.call import Call
from cordis_harness.core.credentials import Credentials
from cordis_harness.core.failure import Blame, Delivery, Failure, violation
from cordis_harness.core.room import wait_for_room
from cordis_harness.core.secrets import secrets_of_requests
from cordis_protocol import json_codec, large_json
from cordis_protocol.findings import ConfigError
from cordis_runtime.http import HttpError, inflate_aside, too_large
from cordis_runtime.memory import ALLOWANCE, SMALL
from cordis_runtime.outgoing import USER_AGENT, split_login
from cordis_runtime.transport import (
    RESEND_WAITS_S,
    TRANSPORT_ERRORS,
    connect_problem,
    is_out_of_resources,
    refuses_client_certificate,
    was_turned_back,
)


class HttpReply(msgspec.Struct):
    status: int
    headers: Headers
    body: bytes
    decoded: Any = None  # a large body's JSON, which was read in pieces

    def json(self, *, repair: bool = False) -> Any:
        """Raises `contract_violation` for anything else."""
        try:
            return self.decoded or json_codec.decode(self.body, repair=repair)
        except json_codec.JsonError as error:
            raise violation(f"its answer is not JSON ({error})") from None

    def json_object(self) -> dict[str, Any]:
        """Empty unless the body is a JSON object."""
        try:
            value = json_codec.decode(self.body)
        except json_codec.JsonError:
            return {}
        return value if isinstance(value, dict) else {}


class UnreachableError(Failure):
    """No connection could be made."""

    def __init__(self, cause: str) -> None:
        message = f"The plugin cannot be reached: {cause}"
        super().__init__("unavailable", message, blame=Blame.TRANSPORT)
        self.cause = cause


class NoSocketError(Failure):
    """The gateway is out of files or memory, which says nothing of the plugin."""

    def __init__(self) -> None:
        super().__init__("overloaded", "The gateway cannot open another connection")


class HttpClient:
    """Speaks to one replica. `url` is its endpoint without the login, which is sent as a header."""

    def __init__(self, source: PluginSource, url: str, max_reply_bytes: int) -> None:
        self._source, self.plugin = source, source.config.name
        self.max_reply_bytes = max_reply_bytes
        self.url, login = split_login(url)
        login = login or _login_at(self.url, source.config.urls)
        given = source.config.headers.items()
        headers = login | {name.lower(): value.strip(" \t") for name, value in given}
        for name in ("content-length", "transfer-encoding"):  # a wrong one would split a request
            headers.pop(name, None)
        self._reuses = headers.get("connection", "").lower() != "close"
        self.credentials = Credentials(headers, tuple(secrets_of_requests(headers, [url])))
        self._parts = urlsplit(self.url)
        self.is_tls = self._parts.scheme == "https"
        self._trusts_system = self.is_tls and source.ca_cert is None
        self._name = NameWatch(self._parts.hostname or "")
        self._awaited = 0  # requests whose answer has not begun
        self.connect(source.config.http_version)

    def connect(self, version: str | None = None) -> None:
        """Starts afresh: a connection to a frozen peer would otherwise be used for ever."""
        if version:
            self._version = "1.1" if version == "auto" and not self.is_tls else version
        new = partial(_new_transport, self._source, self.url, self._version, self._trusts_system)
        self._connections: Connections = (
            Http1Connections(partial(new, reuses=self._reuses), is_costly=self._trusts_system)
            if self._version == "1.1"
            else Http2Connections(new)
        )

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
        call: Call | None = None,
    ) -> Response:
        """The caller reads or closes it, and passes its own read errors to `connection_failure`.

        A request that certainly did not run is sent again. `call` is the one that it is made for,
        by which callers are kept from breaking each other's connections.
        """
        if call and body and len(body) > ALLOWANCE and not call.request.is_root:
            await wait_for_room(2 * len(body))  # a way in has done so for its own call
        if self._name.is_due:
            self._name.look_up(on_move=self.connect)
        headers = {**USER_AGENT, **(headers or {}), **(credentials or self.credentials).headers}
        resends = 0
        while True:
            connections = self._connections
            transport = connections.take(call, self._awaited)
            self._awaited += 1
            try:
                response = await transport(method, url, headers, body)
            except asyncio.CancelledError:
                connections.abandoned(call)
                raise
            except TRANSPORT_ERRORS as error:
                if resends == len(RESEND_WAITS_S) or not was_turned_back(error):
                    failure = connection_failure(error)
                    break
            else:
                connections.answered(transport, response)
                if self._version == "auto" and not is_http2(response):
                    self.connect("1.1")
                return response
            finally:
                self._awaited -= 1
            await asyncio.sleep(RESEND_WAITS_S[resends])
            resends += 1
        if failure.sent:
            connections.lost(transport)
        try:
            raise failure
        finally:
            del failure  # its traceback holds this frame, and a cycle would keep the body

    def abandoned(self, call: Call | None) -> None:
        """To be told if a call is cancelled while its answer streams."""
        self._connections.abandoned(call)

    async def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        credentials: Credentials | None = None,
        call: Call | None = None,
    ) -> HttpReply:
        return await self.read(
            await self.open(method, url, headers, body, credentials, call), method
        )

    def reading(self) -> Reading:
        return Reading(self.plugin)

    async def read(self, response: Response, method: str = "POST") -> HttpReply:
        if method == "HEAD":
            return HttpReply(response.status, response.headers, b"")
        limit, headers = self.max_reply_bytes, response.headers
        declared = headers.get("content-length", "")
        expected = int(declared) if declared.isdecimal() else -1
        chunks: list[Any] = []
        size, room = 0, None
        try:
            if expected <= limit:
                async for chunk in response.content:
                    chunks.append(chunk)
                    size += len(chunk)
                    if size >= SMALL or expected >= SMALL:
                        room = room or self.reading()
                        await room.expect(max(size, expected))
                    if size == expected or size > limit:  # spares a wait for the end of the stream
                        break
            if expected > limit or size > limit:
                raise too_large(limit)
            if size < expected and response.status not in (204, 304):
                raise ConnectionLostError  # pyqwest takes a reset with no error for the end
            if room:
                await room.take_turn(size)
            reply = HttpReply(response.status, headers, b"".join(chunks))
            if encoding := headers.get("content-encoding"):
                room = room or self.reading()
                await room.expect_inflated(size, limit)
                reply.body = await inflate_aside(reply.body, encoding, limit)
            if room:
                await room.decode(reply.body)
            if len(reply.body) >= large_json.LARGE:
                chunks.clear()
                with contextlib.suppress(json_codec.JsonError):  # it need not be JSON
                    reply.decoded = await large_json.decode(reply.body)
            return reply
        except BaseException as error:
            if room:
                room.end(drop=True)
            await response.aclose()
            if isinstance(error, HttpError):
                raise violation(f"its answer was refused: {error}") from None
            if isinstance(error, TRANSPORT_ERRORS):
                raise connection_failure(error, answered=True) from None
            raise
        finally:
            if room:
                room.end()


def connection_failure(error: BaseException, *, answered: bool = False) -> Failure:
    """The client's own text is never passed on: it holds the URL, and so perhaps a secret."""
    if not answered:
        if refuses_client_certificate(error):
            return UnreachableError(
                "it refuses the gateway's client certificate; see `client_cert`"
            )
        if is_out_of_resources(error):
            return NoSocketError()
        if was_turned_back(error):
            if isinstance(error, pyqwest.StreamError | StreamRefusedError):
                return Failure("unavailable", "The plugin takes no more requests for now")
            message = "The plugin closes each connection before a request can be sent"
            return Failure("unavailable", message, blame=Blame.TRANSPORT)
        if isinstance(error, NoHttp2Error):
            message = "The plugin does not speak HTTP/2; see `http_version`"
            return Failure("unavailable", message, blame=Blame.TRANSPORT)
        if isinstance(error, ConnectionError):
            cause = connect_problem(error, "`ca_cert`")
            return UnreachableError(cause or "it does not accept connections")
    message = "The connection to the plugin was lost"
    return Failure("unavailable", message, blame=Blame.TRANSPORT, delivery=Delivery.UNKNOWN)


def _login_at(url: str, endpoints: Iterable[str]) -> dict[str, str]:
    """The login of an endpoint at the same origin. Like `headers`, it serves any path there."""
    origin = urlsplit(url)[:2]
    logins = (login for bare, login in map(split_login, endpoints) if urlsplit(bare)[:2] == origin)
    return next(logins, {})


def _new_transport(
    source: PluginSource, url: str, version: str, trusts_system: bool, **options: Any
) -> Send:
    try:
        return new_sender(
            url,
            version,
            tls_ca_cert=source.ca_cert,
            tls_include_system_certs=trusts_system,
            tls_cert=source.client_cert,
            tls_key=source.client_key,
            **options,
        )
    except (ValueError, RuntimeError):
        message = f"{source.config.name}: a TLS certificate or key is not usable"
        raise ConfigError(message) from None
