"""MCP over the old HTTP+SSE: one event stream is the session, and brings every answer."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin, urlsplit

from cordis_harness.backends.http import connection_failure
from cordis_harness.backends.mcp.http_link import HttpLink, messages_of
from cordis_harness.backends.mcp.incoming import react
from cordis_harness.backends.mcp.messages import (
    Answer,
    Message,
    Session,
    SessionLostError,
    id_of,
    identify,
    is_answer,
)
from cordis_harness.backends.mcp.pending import Pending, answer_in
from cordis_harness.backends.reading import SharedReading
from cordis_harness.backends.senders import Response
from cordis_harness.core.call import Call
from cordis_harness.core.failure import Failure, violation
from cordis_protocol import json_codec, sse
from cordis_runtime import tasks
from cordis_runtime.transport import TRANSPORT_ERRORS

_NOT_STREAMABLE = (400, 404, 405)  # the answers to `initialize` after which a stream is tried
_ENDPOINT_WAIT_S = 3
_LONG_EVENT = 8 * 1024  # bytes; a shorter one is within any request's own allowance
_STALL_S = 30
_POST_HEADERS = {"content-type": "application/json"}

_Chunk = bytes | bytearray | memoryview


@dataclass(eq=False)
class _Stream:
    post_url: str
    events: AsyncGenerator[sse.Event]
    pending: Pending
    reading: asyncio.Task[None] | None = None


class SseFallbackLink(HttpLink):
    """Speaks Streamable HTTP, or HTTP+SSE to a server that refuses that."""

    _stream: _Stream | None = None
    _is_sse = False

    @property
    def keeps_state(self) -> bool:
        """A stream of HTTP+SSE is a session too."""
        return self._is_sse or bool(self.session and self.session.id)

    async def _open(self) -> Session:
        if self._stream:
            await tasks.cancel([self._stream.reading])
        self._is_sse = False
        if isinstance(self.follows, SseFallbackLink) and self.follows._is_sse:
            return await self._greet(await self._open_stream())
        try:
            return await super()._open()
        except Failure as failure:
            if failure.data.get("http_status") not in _NOT_STREAMABLE:
                raise
            try:
                opened = await self._open_stream()
            except Failure:
                raise failure from None
        return await self._greet(opened)

    async def _open_stream(self) -> _Stream:
        """Its first event names the place for requests."""
        self._url, pending = self._http.url, Pending(self._http.plugin)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ENDPOINT_WAIT_S):
                response = await self._get_stream(Session(is_modern=False), {})
                events = _events_in(response, self._max_reply_bytes, pending.room)
                if (first := await anext(events, None)) and first.name == "endpoint":
                    named = first.data.decode(errors="replace").strip()
                    return _Stream(_at_origin_of(self._url, named), events, pending)
                await events.aclose()
        raise violation("its event stream names no `endpoint`")

    async def _greet(self, stream: _Stream) -> Session:
        self._stream = stream
        reading = stream.reading = self.spawn(self._read(stream))
        self._is_sse = True
        try:
            return await self._initialize()
        except BaseException:
            reading.cancel()
            raise

    async def _read(self, stream: _Stream) -> None:
        ending = connection_failure(EOFError(), answered=True)
        try:
            async with contextlib.aclosing(stream.events) as events:
                async for event in events:
                    for message, size in messages_of([event]):
                        await self._receive(stream.pending, message, size)
        except json_codec.JsonError as error:
            ending = violation(f"its answer was refused: {error}")
        except Failure as failure:
            ending = failure
        finally:
            self._stream = stream.reading = None  # or a cycle would keep its buffers
            stream.pending.fail_all(ending)
            if self.session:
                self._forget(self.session)

    async def _receive(self, pending: Pending, message: Message, size: int) -> None:
        if "method" in message:
            session = self.session or Session(is_modern=False)
            await react(self, session, message, pending.progress_for(message))
        elif is_answer(message) and (request_id := id_of(message)):
            pending.settle(request_id, (message, size))

    def _exchange(
        self,
        session: Session,
        request: Message,
        headers: Mapping[str, str] | None,
        call: Call | None,
    ) -> Coroutine[Any, Any, Answer]:
        if self._is_sse:
            return self._exchange_on_stream(session, request, call)
        return super()._exchange(session, request, headers, call)

    async def _exchange_on_stream(
        self, session: Session, request: Message, call: Call | None
    ) -> Answer:
        pending = self._current().pending
        identify(request, next(self._ids), call.progress if call else None)
        answer = pending.add(request, call)  # first, as it may overtake the POST's own
        try:
            await self._post(request, call)
            return answer_in(await answer)
        except asyncio.CancelledError:
            self._abandon(session, request)
            raise
        finally:
            pending.pop(request["id"], None)

    async def tell(self, session: Session, message: Message) -> None:
        await (self._post(message) if self._is_sse else super().tell(session, message))

    async def _listen(self, session: Session) -> None:
        # The one stream brings the news too. This task ends with the session.
        await (asyncio.Event().wait() if self._is_sse else super()._listen(session))

    async def _post(self, message: Message, call: Call | None = None) -> None:
        url, body = self._current().post_url, json_codec.encode(message)
        reply = await self._http.send(
            "POST", url, _POST_HEADERS, body, self._credentials_for(call), call
        )
        if reply.status == 404 and self.session:
            raise SessionLostError
        if not 200 <= reply.status < 300:
            raise self._failure_of_status(reply)

    def _current(self) -> _Stream:
        if self._stream is None:
            raise SessionLostError
        return self._stream


async def _events_in(
    response: Response, limit: int, room: SharedReading
) -> AsyncGenerator[sse.Event]:
    """Until the stream ends, breaks or stalls. Raises Failure for an event over the limit."""
    parser, is_long = sse.Parser(limit), False
    try:
        chunks = aiter(response.content)
        while (chunk := await (_soon(chunks) if is_long else anext(chunks, None))) is not None:
            events = parser.feed(chunk)
            if is_long and (events or parser.unparsed < _LONG_EVENT):
                room.arrived()
            for event in events:
                yield event
            if is_long := parser.unparsed >= _LONG_EVENT:
                await room.arriving(parser.unparsed)
    except sse.EventTooLargeError as error:
        raise violation(f"its answer was refused: {error}") from None
    except TRANSPORT_ERRORS:
        pass
    finally:
        room.arrived()
        await response.aclose()


async def _soon(chunks: AsyncIterator[_Chunk]) -> _Chunk | None:
    """The next piece of a long event. No health check would end a user's stream that stalls."""
    try:
        async with asyncio.timeout(_STALL_S):
            return await anext(chunks, None)
    except TimeoutError:
        return None


def _at_origin_of(url: str, named: str) -> str:
    """A server behind a proxy may name another host, but the credentials go only to this one."""
    try:
        place = urlsplit(urljoin(url, named))
    except ValueError:
        return url
    return urlsplit(url)._replace(path=place.path, query=place.query, fragment="").geturl()
