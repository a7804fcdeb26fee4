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

_MAX_WAITING = 256


class EventStream:
    """Sends events from a task of its own, so that a slow reader never holds back their source.

    Most never start, so the queue and the task are made with the first event.
    """

    _keep_alive_s = 15
    _waiting: deque[tuple[bytes, bool]]  # with whether it may be dropped
    _wake: asyncio.Event
    _relay: asyncio.Task[None] | None = None
    _send: Send | None = None
    _is_closed = started = False

    def __init__(self, request: Request) -> None:
        self._request = request

    def put(self, event: bytes, *, may_drop: bool = False) -> None:
        """While the reader is far behind, it misses the oldest of the events that `may_drop`."""
        if self._is_closed:
            return
        if self._relay is None:
            self._waiting, self._wake = deque(), asyncio.Event()
            self._relay = tasks.spawn(self._run(self._start()), expected=(RSGIProtocolClosed,))
        self._waiting.append((event, may_drop))
        if may_drop and len(self._waiting) > _MAX_WAITING:
            self._waiting.remove(next(waiting for waiting in self._waiting if waiting[1]))
        self._wake.set()

    async def finish(self) -> Send:
        """Sends what is waiting, and gives the way to write the last event."""
        self._is_closed = True
        if self._relay:
            self._wake.set()
            await self._relay
        return self._start()

    def close(self) -> None:
        self._is_closed = True
        if self._relay:
            self._relay.cancel()

    def _start(self) -> Send:
        self._send = self._send or self._request.stream(sse.HEADERS)
        self.started = True
        return self._send

    async def _run(self, send: Send) -> None:
        while True:
            while self._waiting:
                await send(self._waiting.popleft()[0])
            if self._is_closed:
                return
            self._wake.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._keep_alive_s):
                    await self._wake.wait()
            if not self._wake.is_set():
                await send(sse.KEEP_ALIVE)
