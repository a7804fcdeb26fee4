"""A call's answer as events, with its signs of life."""

import asyncio
import contextlib
from typing import Any

from granian.rsgi import RSGIProtocolClosed

from cordis_protocol import json_codec, mcp, sse
from cordis_protocol.names import shorten
from cordis_runtime.event_stream import EventStream
from cordis_runtime.http import Request

_BEAT_S = 5


def event(method: str, params: dict[str, Any]) -> bytes:
    return sse.encode(json_codec.encode(mcp.notification(method, params)))


class CallStream(EventStream):
    """A call's answer as events. Only progress or a long wait starts it; else it is JSON."""

    _keep_alive_s = 2 * _BEAT_S
    _has_waited = False  # through a beat
    _last: Any = None

    def __init__(self, request: Request, token: str | int | None) -> None:
        self._request, self._token = request, token  # spares each call a `super().__init__`

    def report(self, update: dict[str, Any]) -> None:
        progress = update.get("progress", update.get("ended", 0))  # a pipeline counts its nodes
        # It must rise, also when a retry starts again from nothing.
        if self._last is not None and progress <= self._last:
            return
        self._last = progress
        params = {mcp.META_PROGRESS_TOKEN: self._token, "progress": progress}
        if "total" in update:
            params["total"] = update["total"]
        if "message" in update:
            params["message"] = shorten(update["message"], 2000)
        self.put(event("notifications/progress", params), may_drop=True)

    def beat(self) -> None:
        if self._has_waited and not self.started:
            self.put(sse.KEEP_ALIVE)
        self._has_waited = True

    async def answer(self, body: bytes | None) -> None:
        """Ends the stream. A call that its client has cancelled has no answer."""
        with contextlib.suppress(RSGIProtocolClosed):
            send = await self.finish()
            if body:
                await send(sse.encode(body))


class Heartbeat:
    """Starts the stream of a long, silent call, lest a proxy cut it. One timer serves all calls."""

    def __init__(self) -> None:
        self._streams: set[CallStream] = set()
        self.remove = self._streams.remove
        self._is_armed = False

    def add(self, stream: CallStream) -> None:
        self._streams.add(stream)
        if not self._is_armed:
            self._arm()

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
