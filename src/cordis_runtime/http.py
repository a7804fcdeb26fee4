"""Requests and responses as handlers see them, with every size limit applied while reading."""

import asyncio
import ipaddress
import time
import zlib
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

import msgspec
from granian.rsgi import RSGIReadError

from cordis_protocol import json_codec

if TYPE_CHECKING:
    from cordis_runtime.memory import Hold

MAX_BODY_BYTES = 64 * 1024 * 1024
JSON_HEADERS = [("content-type", "application/json")]
BODY_STALL_S = 10
ANSWER_PIECE = 256 * 1024
ANSWER_BUFFER = 6 * ANSWER_PIECE  # what the server takes of a stream before any of it is read
_COUNTED_FROM = 4096  # a body or a piece of a stream that is shorter is not worth it
_READ_WHOLE_BELOW = 64 * 1024
_MAX_DISCARDED = 16 * 1024 * 1024
_INFLATED_AT_ONCE = 256 * 1024
_inflater = ThreadPoolExecutor(1, "inflate")  # one at a time, as each may grow to the limit


class HttpError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Response(msgspec.Struct):
    status: int
    body: bytes
    headers: list[tuple[str, str]]


def json_response(value: Any, status: int = 200) -> Response:
    return Response(status, json_codec.encode(value), JSON_HEADERS)


class Request(msgspec.Struct, eq=False):
    scope: Any
    headers: Any
    _protocol: Any
    hold: "Hold"
    _max_body_bytes: int
    path_params: dict[str, str] = {}
    trace_id: str | None = None  # once it has made a call
    reply_headers: list[tuple[str, str]] | None = None  # added to whatever answers
    survives_disconnect: bool = False
    cut_off: bool = False  # it is being cancelled because the server can wait no longer
    writer: Any = None  # a stream ends when this is freed, so nothing else may hold it
    body_size: int = 0
    read_by: float = 0  # while a body is awaited: when its sender counts as stalled
    writing_since: float = 0  # while a piece of the answer waits for its reader
    read_at: float = 0  # when its reader was last known to take a piece

    @property
    def query(self) -> dict[str, str]:
        text = self.scope.query_string
        return dict(parse_qsl(text)) if text else {}

    @property
    def host(self) -> str:
        return self.headers.get("host") or self.scope.authority or ""

    async def body(self) -> bytes:
        length = int(self.headers.get("content-length", -1))
        self.read_by = time.monotonic() + BODY_STALL_S
        try:
            if 0 <= length <= _READ_WHOLE_BELOW and length <= self._max_body_bytes:
                body: bytes = await self._protocol.read()
                if length > _COUNTED_FROM:
                    self.hold.take(length)
            else:
                body = await self._read_in_chunks(length)
        except RSGIReadError:
            raise HttpError(400, "the request body was cut short") from None
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task is None or time.monotonic() < self.read_by:
                raise
            task.uncancel()
            raise HttpError(408, f"the request body stalled for {BODY_STALL_S} s") from None
        finally:
            self.read_by = 0.0
        if encoding := self.headers.get("content-encoding"):
            body = await inflate_aside(body, encoding, self._max_body_bytes)
            self.hold.take(len(body))
        self.body_size = size = len(body)
        if (budget := self.hold.budget) and not budget.turns.take(self.hold.caller, size):
            await budget.turns.wait(self.hold.caller, size)
        return body

    def stream(
        self, headers: list[tuple[str, str]], status: int = 200
    ) -> Callable[[bytes], Awaitable[None]]:
        """Starts a streamed answer and gives its `send`. The handler then returns None."""
        self.writer = self._protocol.writer(status, headers + (self.reply_headers or []))
        return self._send

    async def send_in_pieces(self, response: Response) -> None:
        """The server tells when a stream has left it, but never when a whole answer has."""
        headers = [*response.headers, ("content-length", str(len(response.body)))]
        self.stream(headers, response.status)
        await self._send(response.body, split_from=1)

    async def _send(self, data: bytes, split_from: int = _COUNTED_FROM) -> None:
        # The server takes a piece only when the one before has left, so the last is a single byte.
        end = len(data) - (len(data) > split_from)
        try:
            for start in range(0, end, ANSWER_PIECE):
                self.writing_since = time.monotonic()
                await self.writer.write_bytes(data[start : min(start + ANSWER_PIECE, end)])
                if start >= ANSWER_BUFFER:
                    self.read_at = time.monotonic()
            if end < len(data):
                await self.writer.write_bytes(data[end:])
        finally:
            self.writing_since = 0.0

    async def _read_in_chunks(self, declared: int) -> bytes:
        limit = self._max_body_bytes
        reader = self._protocol.reader()
        chunks: list[bytes] = []
        size, done = 0, False
        try:
            while not done:
                if max(size, declared) > limit:
                    break
                chunk, done = await reader.read()
                # Each chunk buys time in proportion, so a drip cannot hold its bytes for ever.
                self.read_by = min(
                    self.read_by + len(chunk) / 1000, time.monotonic() + BODY_STALL_S
                )
                chunks.append(chunk)
                size += len(chunk)
                self.hold.take(2 * len(chunk))  # joining them makes a copy
            if max(size, declared) > limit:
                raise too_large(limit)
        except HttpError:
            chunks.clear()
            self.hold.add(-self.hold.size)
            if not done and "expect" not in self.headers:
                await _discard(reader)
            raise
        self.hold.add(-size)
        return b"".join(chunks)


async def _discard(reader: Any) -> None:
    """A client that is still sending may miss an early answer, so take a little more first."""
    size, done = 0, False
    try:
        async with asyncio.timeout(0.5):
            while not done and size < _MAX_DISCARDED:
                chunk, done = await reader.read()
                size += len(chunk)
    except TimeoutError:
        pass


async def inflate_aside(data: bytes, encoding: str, limit: int) -> bytes:
    """As `inflate`, but what turns out to be large is done off the event loop."""
    try:
        return inflate(data, encoding, min(limit, _INFLATED_AT_ONCE))
    except HttpError as error:
        if error.status != 413:
            raise
    return await asyncio.get_running_loop().run_in_executor(
        _inflater, inflate, data, encoding, limit
    )


def inflate(data: bytes, encoding: str, limit: int) -> bytes:
    encoding = encoding.lower()
    if encoding == "identity":
        return data
    if encoding not in ("gzip", "deflate"):
        raise HttpError(415, "the content encoding is not supported; use gzip or none")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        plain = inflater.decompress(data, limit + 1)
    except zlib.error:
        raise HttpError(400, f"the body is not valid {encoding}") from None
    if len(plain) > limit:
        raise too_large(limit)
    if not inflater.eof or inflater.unused_data:
        raise HttpError(400, f"the body is not one whole {encoding} stream")
    return plain


def too_large(limit: int) -> HttpError:
    return HttpError(413, f"the body is larger than the limit of {limit} bytes")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def url_of(host: str, port: int, scheme: str = "http") -> str:
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
