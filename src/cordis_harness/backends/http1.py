"""Plain HTTP/1.1 requests, made on the event loop itself.

A client with threads of its own spends more on handing a small call over than on making it. llhttp
parses the answers; TLS is not spoken here.
"""

import asyncio
import math
import re
import socket
import time
from collections.abc import Mapping
from typing import Any

import httptools

from cordis_harness.backends import sockets
from cordis_harness.backends.http_heads import host_header, mended, request_head
from cordis_harness.backends.http_response import (
    MAX_HEAD,
    REST_OF_UPLOAD_S,
    Body,
    ConnectionLostError,
    Headers,
    Response,
)

_MAX_UNREAD = 256 * 1024
_CHUNK_OVERHEAD = 48  # what a chunk takes in memory beside its bytes
_JUST_USED_S = 0.02
_SETTLE_S = 0.001  # in which a server that closes after each answer will have done so
_CLOSED = -math.inf
_WHOLE_HEAD = re.compile(rb"(.*?\n)(\r?\n.*)", re.DOTALL).match


class Pool:
    """Connections to the origin of `url`. One that is done with is kept for `idle_s`."""

    def __init__(self, url: str, idle_s: float) -> None:
        self._address = sockets.address_of(url)
        self._host = host_header(*self._address)
        self._idle_s = idle_s
        self._idle: list[_Connection] = []  # the latest is last
        self._is_sweeping = False

    async def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Response:
        """Raises ConnectionError if nothing was sent, and else ConnectionLostError.

        ConnectionAbortedError says that the server took the connection, and closed it unused.
        The names of `headers` are in lower case.
        """
        head = request_head(self._host, method, url, headers, body)
        connection = self._take() or await self._settled() or await self._connect()
        answer = connection.ask(head, body, method == "HEAD")
        try:
            parts = await answer
        except BaseException:
            connection.abandon(answer)
            raise
        if parts is None:
            raise ConnectionLostError
        return Response(*parts)

    def keep(self, connection: "_Connection") -> None:
        if not self._idle_s:
            return connection.abort()
        connection.idle_since = time.monotonic()
        self._idle.append(connection)
        if not self._is_sweeping:
            self._is_sweeping = True
            connection.loop.call_later(self._idle_s, self._sweep)
        return None

    def _take(self) -> "_Connection | None":
        """Until a connection has served twice, its server may be one that closes without notice."""
        while self._idle:
            connection = self._idle.pop()
            idle_s = time.monotonic() - connection.idle_since
            if idle_s < _JUST_USED_S and connection.requests > 1:
                return connection
            if idle_s < _SETTLE_S:
                self._idle.append(connection)
                break
            if idle_s < self._idle_s and connection.is_quiet():
                return connection
            connection.abort()
        return None

    async def _settled(self) -> "_Connection | None":
        if self._idle:
            await asyncio.sleep(2 * _SETTLE_S)
        return self._take()

    async def _connect(self) -> "_Connection":
        return await sockets.connect(self._address, lambda opened: _Connection(self, opened))

    def _sweep(self) -> None:
        oldest = time.monotonic() - self._idle_s
        for connection in self._idle:
            if connection.idle_since <= oldest:
                connection.abort()
        self._idle = [connection for connection in self._idle if connection.idle_since > oldest]
        self._is_sweeping = bool(self._idle)
        if self._idle:
            asyncio.get_running_loop().call_later(self._idle_s, self._sweep)


_Answer = asyncio.Future[tuple[int, Headers, Body] | None]


class _Connection(asyncio.Protocol):
    """Carries one request at a time. The parser calls the methods named `on_...`."""

    _transport: Any

    def __init__(self, pool: Pool, opened: socket.socket) -> None:
        self.loop = asyncio.get_running_loop()
        self.idle_since = _CLOSED
        self.requests = 0
        self._pool, self._socket = pool, opened
        self._parser: Any = _new_parser(self)
        self._headers: Headers | None = None  # while a head is awaited
        self._head = b""  # what has come of it
        self._body: Body | None = None  # while that is awaited
        self._waiter: asyncio.Future[Any] = self.loop.create_future()
        self._is_head = self._may_be_kept = self._is_paused = self._ends_at_close = False
        self._status = self._since_body = 0

    def ask(self, head: bytes, body: bytes | None, is_head: bool) -> _Answer:
        if self._parser is None:
            raise ConnectionAbortedError
        self.requests += 1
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
        if self._is_paused:
            self._resume()
        self._waiter = self.loop.create_future()
        return self._waiter

    def abandon(self, answer: _Answer) -> None:
        """For a caller that leaves. If its answer came whole, another may have the connection."""
        if self._waiter is answer:
            self.abort()

    def abort(self) -> None:
        if self._body:
            self._body.is_broken, self._body.source = True, None
        self._parser = self._headers = self._body = None
        self.idle_since = _CLOSED
        self._transport.abort()
        self._wake(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        if self._headers is not None:
            self._head += data
        elif self._body is None:
            return self.abort()
        self._since_body += len(data)
        self._may_be_kept = False
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            return self.abort()
        except httptools.HttpParserError:
            return self._read_mended()
        if self._headers is not None:
            return self.abort() if self._since_body > MAX_HEAD else None
        if not self._waiter.done():
            self._waiter.set_result(None)  # the reader of the body
        if self._body:
            return self.abort() if self._since_body > MAX_HEAD else None
        if self._transport.get_write_buffer_size():
            return self._end_upload()
        return self._pool.keep(self) if self._may_be_kept else self.abort()

    def eof_received(self) -> None:
        if self._body and self._ends_at_close:
            self._end()
        self.abort()

    def connection_lost(self, error: Exception | None) -> None:
        self.abort()

    def on_message_begin(self) -> None:
        if self._headers is None:
            raise ConnectionLostError  # an answer to nothing

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._headers is not None:  # else it is a trailer
            self._headers.add(name.decode().lower(), value)

    def on_headers_complete(self) -> None:
        status, headers = self._parser.get_status_code(), self._headers
        assert headers is not None
        if 100 <= status < 200:  # the real head follows
            self._headers = Headers()
            return
        if (coding := headers.get("transfer-encoding")) is not None:
            if not coding.lower().endswith("chunked"):
                raise ConnectionLostError
            headers.pop("content-length", None)  # the chunks say where it ends
        self._ends_at_close = not coding and "content-length" not in headers
        self._status, self._head, self._headers, self._body = status, b"", None, Body(self)
        self._wake((status, headers, self._body))
        if self._is_head:  # the parser would wait for a body
            self.on_message_complete()
            self._parser = _new_parser(self)

    def on_body(self, chunk: bytes) -> None:
        self._may_be_kept = False
        if body := self._body:
            self._since_body = 0
            body.chunks.append(chunk)
            body.unread += len(chunk) + _CHUNK_OVERHEAD
            if body.unread > _MAX_UNREAD and not self._is_paused:
                self._is_paused = True
                self._transport.pause_reading()

    def on_message_complete(self) -> None:
        if self._body:
            self._may_be_kept = self._parser.should_keep_alive()
            self._end()

    def _read_mended(self) -> None:
        """Starts again on a head that the parser refuses, if it is only framed oddly."""
        received, self._head = self._head, b""
        if not received.startswith(b"HTTP/1.") or self._since_body > MAX_HEAD:
            return self.abort()
        if not (whole := _WHOLE_HEAD(received)):
            self._head = received  # the parser will refuse the rest of it too
            return None
        if (head := mended(whole[1])) == whole[1]:
            return self.abort()
        self._parser, self._headers, self._since_body = _new_parser(self), Headers(), 0
        return self.data_received(head + whole[2])

    def _end_upload(self) -> None:
        """The answer has overtaken the request. A server that accepted it gets the rest."""
        if self._status >= 300:
            return self.abort()
        self._transport.close()
        self.loop.call_later(REST_OF_UPLOAD_S, self.abort)
        return None

    def _end(self) -> None:
        body, self._body = self._body, None
        assert body
        body.source = None
        if self._is_paused:
            self._resume()

    def _resume(self) -> None:
        self._is_paused = False
        self._transport.resume_reading()

    def _wake(self, value: object) -> None:
        if not self._waiter.done():
            self._waiter.set_result(value)


def _new_parser(connection: _Connection) -> httptools.HttpResponseParser:
    """It takes hand-written servers' slips, which is safe as no answer is relayed as it came."""
    parser = httptools.HttpResponseParser(connection)
    parser.set_dangerous_leniencies(
        lenient_chunked_length=True,
        lenient_keep_alive=True,
        lenient_optional_cr_before_lf=True,
        lenient_spaces_after_chunk_size=True,
    )
    return parser
