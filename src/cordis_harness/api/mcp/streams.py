"""What is sent as events: a call's signs of life, and notices that the tools have changed."""

import asyncio
import contextlib
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from typing import Any

from granian.rsgi import RSGIProtocolClosed

from cordis_harness.api.front import FrontDoor
from cordis_harness.auth.access import Access
from cordis_harness.core.events import CatalogChanged, Events
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller
from cordis_harness.toolset.selection import of_query
from cordis_harness.toolset.tools import Toolset
from cordis_protocol import json_codec, mcp, sse
from cordis_protocol.names import shorten
from cordis_runtime import tasks
from cordis_runtime.http import Request

_KEEP_ALIVE_S = 15
_BEAT_S = 5
_MAX_PROGRESS_QUEUED = 256


def event(method: str, params: dict[str, Any]) -> bytes:
    return sse.encode(json_codec.encode(mcp.notification(method, params)))


class CallStream:
    """A call's answer as events. Only progress or a long wait starts it; else the answer is JSON.

    A slow reader misses older reports, and never holds the call back.
    """

    def __init__(self, request: Request, token: str | int | None) -> None:
        self._is_quiet = False  # nothing was sent since the last beat
        self._request = request
        self._token = token
        self._last: Any = None
        self._queued: deque[bytes] = deque(maxlen=_MAX_PROGRESS_QUEUED)
        self._send: Callable[[bytes], Awaitable[None]] | None = None
        self._flushing: asyncio.Task[None] | None = None
        self._closed = False

    @property
    def started(self) -> bool:
        return self._send is not None

    def report(self, update: dict[str, Any]) -> None:
        progress = update.get("progress", update.get("ended", 0))  # a pipeline counts its nodes
        # It must rise, also when a retry starts again from nothing.
        if self._closed or (self._last is not None and progress <= self._last):
            return
        self._last = progress
        params = {mcp.META_PROGRESS_TOKEN: self._token, "progress": progress}
        if "total" in update:
            params["total"] = update["total"]
        if "message" in update:
            params["message"] = shorten(update["message"], 2000)
        self._put(event("notifications/progress", params))

    def beat(self) -> None:
        if self._is_quiet and not self._closed:
            self._put(sse.KEEP_ALIVE)
        else:
            self._is_quiet = True

    async def finish(self, answer: bytes) -> None:
        self._closed = True
        self._put(sse.encode(answer))
        if self._flushing:
            await self._flushing

    def close(self) -> None:
        self._closed = True
        if self._flushing:
            self._flushing.cancel()

    def _put(self, data: bytes) -> None:
        self._is_quiet = False
        self._queued.append(data)
        self._send = self._send or self._request.stream(sse.HEADERS)
        if self._flushing is None or self._flushing.done():
            self._flushing = tasks.spawn(self._flush(self._send))

    async def _flush(self, send: Callable[[bytes], Awaitable[None]]) -> None:
        with contextlib.suppress(RSGIProtocolClosed):
            while self._queued:
                await send(self._queued.popleft())


class Heartbeat:
    """Keeps proxies from cutting a long, silent call. One timer serves all calls."""

    def __init__(self) -> None:
        self._streams: set[CallStream] = set()
        self._is_armed = False

    def add(self, stream: CallStream) -> None:
        self._streams.add(stream)
        if not self._is_armed:
            self._arm()

    def remove(self, stream: CallStream) -> None:
        self._streams.remove(stream)

    def _arm(self) -> None:
        self._is_armed = True
        asyncio.get_running_loop().call_later(_BEAT_S, self._beat)

    def _beat(self) -> None:
        self._is_armed = False
        if self._streams:
            self._arm()
        for stream in self._streams:
            with contextlib.suppress(RSGIProtocolClosed):
                stream.beat()


class Notices:
    """Open streams may take a quarter of the gateway's requests, and one caller's half of that."""

    def __init__(
        self, toolset: Toolset, events: Events, front: FrontDoor, stopping: asyncio.Event
    ) -> None:
        self._toolset = toolset
        self._front = front
        self._stopping = stopping
        self._open: Counter[str] = Counter()
        self._wakers: set[asyncio.Event] = set()
        self._stopper: asyncio.Task[Any] | None = None
        events.subscribe(CatalogChanged, self._wake)

    async def serve(
        self, request: Request, caller: Caller, *, first: bytes, notice: bytes, last: bytes
    ) -> None:
        """Until the client leaves, loses its access, or the gateway stops. Raises Failure."""
        most = max(2, self._front.max_in_flight // 4)
        if len(self._wakers) >= most or self._open[caller.name] >= most // 2:
            raise Failure("overloaded", "Too many streams of notices are open", retry_after_s=30)
        if self._stopper is None:
            self._stopper = tasks.spawn(self._stopping.wait())
            self._stopper.add_done_callback(self._wake)
        waker = asyncio.Event()
        self._wakers.add(waker)
        self._open[caller.name] += 1
        try:
            seen = await self._toolset.digest(caller, of_query(request.scope.query_string))
            send = request.stream(sse.HEADERS)
            with contextlib.suppress(RSGIProtocolClosed):
                await send(first)
                while latest := await self._next_digest(request, waker):
                    await send(sse.KEEP_ALIVE if latest == seen else notice)
                    seen = latest
                await send(last)
        finally:
            self._wakers.remove(waker)
            self._open -= Counter([caller.name])

    async def _next_digest(self, request: Request, waker: asyncio.Event) -> str | None:
        """None when the stream is to end."""
        if not self._stopping.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_KEEP_ALIVE_S):
                    await waker.wait()
        waker.clear()
        if self._stopping.is_set():
            return None
        try:  # a reload may have changed what the key allows, or removed it
            caller = await self._front.gate.authenticate(request, Access.CALL)
        except Failure:
            return None
        return await self._toolset.digest(caller, of_query(request.scope.query_string))

    def _wake(self, _: object) -> None:
        for waker in self._wakers:
            waker.set()
