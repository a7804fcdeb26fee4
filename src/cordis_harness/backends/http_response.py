"""An answer, or the lack of one, from the HTTP clients that run on the event loop."""

import asyncio
import contextlib
from typing import Protocol

REST_OF_UPLOAD_S = 60  # for a request that its server has accepted before it had all of it
MAX_HEAD = 400 * 1024  # bytes with no body among them
MAX_REPEATS = 1000  # of headers


class ConnectionLostError(OSError):
    """The request was written, and no whole answer came. Not a ConnectionError: it may have run."""


class StreamRefusedError(ConnectionAbortedError):
    """An HTTP/2 server has turned the request away unread."""


class NoHttp2Error(ConnectionError):
    """The server has greeted the connection in another protocol."""


class Source(Protocol):
    """What fills a body: a connection, or a stream of one."""

    loop: asyncio.AbstractEventLoop

    def more(self) -> asyncio.Future[None]:
        """Asks for the next piece, once all that has come is taken."""

    def abort(self) -> None: ...


class Headers(dict[str, str]):
    """The first value of each name, in lower case."""

    repeats: tuple[tuple[str, str], ...] = ()

    def add(self, name: str, value: bytes) -> None:
        text = value.rstrip().decode("utf-8", "replace")
        if name in self:
            self.repeats += ((name, text),)
            if len(self.repeats) > MAX_REPEATS:
                raise ConnectionLostError
        else:
            self[name] = text

    def getall(self, name: str) -> list[str]:
        return [self[name], *(value for key, value in self.repeats if key == name)]


class Body:
    """An answer's content, in the pieces that have come since the last was read."""

    __slots__ = ("chunks", "is_broken", "source", "unread")

    def __init__(self, source: Source) -> None:
        self.source: Source | None = source  # until the last of it has come
        self.chunks: list[bytes] = []
        self.unread = 0
        self.is_broken = False

    def __aiter__(self) -> "Body":
        return self

    async def __anext__(self) -> bytes:
        while not self.chunks:
            if self.is_broken:
                raise ConnectionLostError
            if self.source is None:
                raise StopAsyncIteration
            await self.source.more()
        chunk = b"".join(self.chunks)
        self.chunks.clear()
        self.unread = 0
        return chunk

    def close(self) -> None:
        if self.source:
            self.source.abort()


class Response:
    """An answer whose head has come. Closing or dropping it before its end hangs up."""

    __slots__ = ("content", "headers", "status")

    def __init__(self, status: int, headers: Headers, content: Body) -> None:
        self.status, self.headers, self.content = status, headers, content

    async def aclose(self) -> None:
        self.content.close()

    def __del__(self) -> None:
        if source := self.content.source:
            with contextlib.suppress(RuntimeError):  # its loop has ended
                source.loop.call_soon_threadsafe(self.content.close)
