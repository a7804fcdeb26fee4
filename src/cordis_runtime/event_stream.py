"""An answer of server-sent events, which starts only if there is something to say."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable

from granian.rsgi import RSGIProtocolClosed

from cordis_protocol import sse
from cordis_runtime import tasks
from cordis_runtime.http import Request

Send = Callable[[bytes], Awaitable[None]]

_KEEP_ALIVE_S = 15
_MAX_WAITING = 256


class EventStream:
    """Sends events from a task of its own, so that a slow reader never holds back their source."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._waiting: deque[bytes] = deque()
        self._last_may_drop = False
        self._wake = asyncio.Event()
        self._relay: asyncio.Task[None] | None = None
        self._send: Send | None = None
        self._is_closed = False

    @property
    def started(self) -> bool:
        return self._send is not None

    def put(self, event: bytes, *, may_drop: bool = False) -> None:
        """While the reader is far behind, an event that `may_drop` gives way to the next."""
        if self._is_closed:
            return
        if self._last_may_drop and len(self._waiting) >= _MAX_WAITING:
            self._waiting.pop()
        self._waiting.append(event)
        self._last_may_drop = may_drop
        self._wake.set()
        if self._relay is None:
            self._relay = tasks.spawn(self._run(self._start()), expected=(RSGIProtocolClosed,))

    async def finish(self) -> Send:
        """Sends what is waiting, and gives the way to write the last event."""
        self._is_closed = True
        self._wake.set()
        if self._relay:
            await self._relay
        return self._start()

    def close(self) -> None:
        self._is_closed = True
        if self._relay:
            self._relay.cancel()

    def _start(self) -> Send:
        self._send = self._send or self._request.stream(sse.HEADERS)
        return self._send

    async def _run(self, send: Send) -> None:
        while True:
            while self._waiting:
                await send(self._waiting.popleft())
            if self._is_closed:
                return
            self._wake.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_KEEP_ALIVE_S):
                    await self._wake.wait()
            if not self._wake.is_set():
                await send(sse.KEEP_ALIVE)
