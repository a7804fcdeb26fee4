"""A call's answer as events, with its signs of life."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from granian.rsgi import RSGIProtocolClosed

from cordis_protocol import json_codec, mcp, sse
from cordis_protocol.names import shorten
from cordis_runtime import tasks
from cordis_runtime.http import Request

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
        self._queued: deque[tuple[bytes, bool]] = deque()  # with whether it may be dropped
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
        self.send(event("notifications/progress", params), may_drop=True)

    def beat(self) -> None:
        if self._is_quiet and not self._closed:
            self.send(sse.KEEP_ALIVE, may_drop=True)
        else:
            self._is_quiet = True

    async def finish(self, answer: bytes) -> None:
        self._closed = True
        self.send(sse.encode(answer))
        if self._flushing:
            await self._flushing

    def close(self) -> None:
        self._closed = True
        if self._flushing:
            self._flushing.cancel()

    def send(self, data: bytes, *, may_drop: bool = False) -> None:
        self._is_quiet = False
        self._queued.append((data, may_drop))
        if may_drop and len(self._queued) > _MAX_PROGRESS_QUEUED:
            self._queued.remove(next(queued for queued in self._queued if queued[1]))
        self._send = self._send or self._request.stream(sse.HEADERS)
        if self._flushing is None or self._flushing.done():
            self._flushing = tasks.spawn(self._flush(self._send))

    async def _flush(self, send: Callable[[bytes], Awaitable[None]]) -> None:
        with contextlib.suppress(RSGIProtocolClosed):
            while self._queued:
                await send(self._queued.popleft()[0])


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
