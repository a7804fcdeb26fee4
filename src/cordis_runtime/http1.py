"""Plain HTTP/1.1 requests, made on the event loop itself.

A client with threads of its own spends more on handing a small call over than on making it. llhttp
parses the answers; TLS and HTTP/2 are not spoken here.
"""

import asyncio
import math
import re
import socket
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

import aiohappyeyeballs
import httptools

_MAX_HEAD = 400 * 1024  # bytes with no body among them
_MAX_UNREAD = 256 * 1024
_NEXT_ADDRESS_S = 0.3
_JUST_USED_S = 0.005
_CLOSED = -math.inf
_CONTROLS = bytes((*range(9), *range(10, 32), 127))
_PLAIN_TARGET = re.compile(r"/[!$-;=?-~]*").fullmatch
_SAFE_IN_TARGET = "!$%&'()*+,/:;=?@[\\]^`{|}"
_WITHOUT_BODY = ("GET", "HEAD", "DELETE", "OPTIONS")


class ConnectionLostError(OSError):
    """The request was written, and no whole answer came. Not a ConnectionError: it may have run."""


class ClosedUnusedError(ConnectionError):
    """The server took the connection, and closed it before anything was written."""


class Headers(dict[str, str]):
    """The first value of each name, in lower case."""

    repeats: tuple[tuple[str, str], ...] = ()

    def getall(self, name: str) -> list[str]:
        return [self[name], *(value for key, value in self.repeats if key == name)]


class Response:
    """An answer whose head has come. Read `content` to its end, or close it."""

    __slots__ = ("_chunks", "_connection", "_is_broken", "_unread", "headers", "status")

    def __init__(self, status: int, headers: Headers, connection: "_Connection") -> None:
        self.status, self.headers = status, headers
        self._connection: _Connection | None = connection  # until the last of it has come
        self._chunks: list[bytes] = []
        self._unread = 0
        self._is_broken = False

    @property
    def content(self) -> "Response":
        return self

    def __aiter__(self) -> "Response":
        return self

    async def __anext__(self) -> bytes:
        while not self._chunks:
            if self._is_broken:
                raise ConnectionLostError
            if self._connection is None:
                raise StopAsyncIteration
            await self._connection.more()
        chunk = b"".join(self._chunks)
        self._chunks.clear()
        self._unread = 0
        return chunk

    async def aclose(self) -> None:
        if self._connection:
            self._connection.abort()


class Pool:
    """Connections to the origin of `url`. One that is done with is kept for `idle_s`."""

    def __init__(self, url: str, idle_s: float) -> None:
        parts = urlsplit(url)
        self._address = (parts.hostname or "", parts.port or 80)
        self._host = parts.netloc.encode("idna").decode()
        self._origin_length = len(f"http://{parts.netloc}")
        self._idle_s = idle_s
        self._idle: list[_Connection] = []  # the latest is last
        self._is_sweeping = False

    async def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Response:
        """Raises ConnectionError if nothing was sent, and else ConnectionLostError."""
        head = self._head(method, url[self._origin_length :], headers, body)
        connection = self._take() or await self._connect()
        answer = connection.ask(head, body, method == "HEAD")
        try:
            response = await answer
        except BaseException:
            connection.abandon(answer)
            raise
        if response is None:
            raise ConnectionLostError
        return response

    def keep(self, connection: "_Connection") -> None:
        if not self._idle_s:
            return connection.abort()
        connection.idle_since = time.monotonic()
        self._idle.append(connection)
        if not self._is_sweeping:
            self._is_sweeping = True
            connection.loop.call_later(self._idle_s, self._sweep)
        return None

    def _head(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None
    ) -> bytes:
        if not _PLAIN_TARGET(target):
            target = "/" + quote(target.partition("#")[0], _SAFE_IN_TARGET).removeprefix("/")
        fields = {"host": self._host, "accept": "*/*", **headers}
        if body or method not in _WITHOUT_BODY:
            fields.setdefault("content-length", str(len(body or b"")))
        lines = "\r\n".join(map(": ".join, fields.items()))
        head = f"{method} {target} HTTP/1.1\r\n{lines}\r\n\r\n".encode()
        if len(head) - len(head.translate(None, _CONTROLS)) != 2 * len(fields) + 4:
            raise ValueError("a header holds a control character")
        return head

    def _take(self) -> "_Connection | None":
        while self._idle:
            connection = self._idle.pop()
            idle_s = time.monotonic() - connection.idle_since
            if idle_s < _JUST_USED_S or (idle_s < self._idle_s and connection.is_quiet()):
                return connection
            connection.abort()
        return None

    async def _connect(self) -> "_Connection":
        loop = asyncio.get_running_loop()
        try:
            found = await loop.getaddrinfo(*self._address, type=socket.SOCK_STREAM)
            opened = await aiohappyeyeballs.start_connection(
                found, happy_eyeballs_delay=_NEXT_ADDRESS_S
            )
            connection = _Connection(self, opened)
            await loop.create_connection(lambda: connection, sock=opened)
        except (OSError, UnicodeError) as error:
            raise ConnectionError from error
        return connection

    def _sweep(self) -> None:
        oldest = time.monotonic() - self._idle_s
        for connection in self._idle:
            if connection.idle_since <= oldest:
                connection.abort()
        self._idle = [connection for connection in self._idle if connection.idle_since > oldest]
        self._is_sweeping = bool(self._idle)
        if self._idle:
            asyncio.get_running_loop().call_later(self._idle_s, self._sweep)


class _Connection(asyncio.Protocol):
    """Carries one request at a time. The parser calls the methods named `on_...`."""

    _transport: Any

    def __init__(self, pool: Pool, opened: socket.socket) -> None:
        self.loop = asyncio.get_running_loop()
        self.idle_since = _CLOSED
        self._pool, self._socket = pool, opened
        self._parser: Any = _new_parser(self)
        self._headers: Headers | None = None  # while a head is awaited
        self._response: Response | None = None  # while its body is
        self._waiter: asyncio.Future[Any] = self.loop.create_future()
        self._is_head = self._may_be_kept = self._is_paused = False
        self._since_body = 0

    def ask(
        self, head: bytes, body: bytes | None, is_head: bool
    ) -> asyncio.Future[Response | None]:
        if self._parser is None:
            raise ClosedUnusedError
        self._headers, self._is_head, self._since_body = Headers(), is_head, 0
        self._waiter = self.loop.create_future()
        self._transport.writelines((head, body) if body else (head,))
        return self._waiter

    def is_quiet(self) -> bool:
        """Asks the socket, since a busy loop may not have heard yet that the server has left."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def more(self) -> asyncio.Future[None]:
        self._resume()
        self._waiter = self.loop.create_future()
        return self._waiter

    def abandon(self, answer: asyncio.Future[Response | None]) -> None:
        """For a caller that leaves. If its answer came whole, another may have the connection."""
        if self._waiter is answer:
            self.abort()

    def abort(self) -> None:
        if self._response:
            self._response._is_broken, self._response._connection = True, None
        self._parser = self._headers = self._response = None
        self.idle_since = _CLOSED
        self._transport.abort()
        self._wake(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        if self._headers is None and self._response is None:
            return self.abort()
        self._since_body += len(data)
        self._may_be_kept = False
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return self.abort()
        if self._headers is None and self._response is None:
            # A server that answers before it has read the request is out of step with us.
            is_in_step = self._may_be_kept and not self._transport.get_write_buffer_size()
            return self._pool.keep(self) if is_in_step else self.abort()
        return self.abort() if self._since_body > _MAX_HEAD else None

    def eof_received(self) -> None:
        response = self._response
        if response and response.headers.keys().isdisjoint(("content-length", "transfer-encoding")):
            self._end()  # nothing else marks the end of such a body
        self.abort()

    def connection_lost(self, error: Exception | None) -> None:
        self.abort()

    def on_message_begin(self) -> None:
        if self._headers is None:
            raise ConnectionLostError  # an answer to nothing

    def on_header(self, name: bytes, value: bytes) -> None:
        if (headers := self._headers) is not None:  # else it is a trailer
            key, text = name.decode().lower(), value.rstrip().decode("utf-8", "replace")
            if key in headers:
                headers.repeats += ((key, text),)
            else:
                headers[key] = text

    def on_headers_complete(self) -> None:
        status, headers = self._parser.get_status_code(), self._headers
        assert headers is not None
        if status < 200:  # the real head follows
            self._headers = Headers()
            return
        self._headers, self._response = None, Response(status, headers, self)
        self._wake(self._response)
        if self._is_head:  # the parser would wait for a body
            self.on_message_complete()
            self._parser = _new_parser(self)

    def on_body(self, chunk: bytes) -> None:
        self._may_be_kept = False
        if response := self._response:
            self._since_body = 0
            response._chunks.append(chunk)
            response._unread += len(chunk)
            if response._unread > _MAX_UNREAD and not self._is_paused:
                self._is_paused = True
                self._transport.pause_reading()
            self._wake(None)

    def on_message_complete(self) -> None:
        if self._response:
            self._may_be_kept = self._parser.should_keep_alive()
            self._end()

    def _end(self) -> None:
        response, self._response = self._response, None
        assert response
        response._connection = None
        self._resume()
        self._wake(None)

    def _resume(self) -> None:
        if self._is_paused:
            self._is_paused = False
            self._transport.resume_reading()

    def _wake(self, value: Response | None) -> None:
        if not self._waiter.done():
            self._waiter.set_result(value)


def _new_parser(connection: _Connection) -> httptools.HttpResponseParser:
    """It takes hand-written servers' slips, which is safe as no answer is relayed as it came."""
    parser = httptools.HttpResponseParser(connection)
    parser.set_dangerous_leniencies(
        lenient_chunked_length=True,
        lenient_optional_cr_before_lf=True,
        lenient_spaces_after_chunk_size=True,
    )
    return parser
