"""An HTTP/1.1 and HTTP/2 server that cancels abandoned handlers and drains when it stops."""

import asyncio
import contextlib
import math
import signal
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any

import uvloop
from granian.constants import SSLProtocols
from granian.http import HTTP2Settings
from granian.log import LogLevels
from granian.server.embed.asyncio import Server as Granian

from cordis_runtime import ports, tasks, tuning
from cordis_runtime.connections import Connections
from cordis_runtime.deferred import Deferred
from cordis_runtime.http import ANSWER_PIECE, Request, Response
from cordis_runtime.memory import Budget, Hold

Handler = Callable[[Request], Awaitable[Response | None]]

ANSWER_STALL_S = 60
ANSWER_STALL_WHEN_FULL_S = 3
_LAST_ANSWERS_S = 2  # at a stop, for a long answer that is still on its way
_LAST_SHORT_ANSWERS_S = 0.3
_LONG_ANSWER_S = 5  # how long one is taken to be on its way
_SHORT_ANSWER = 16 << 10  # bytes, which leave without waiting for the reader
_SLOWEST_SHARED_READ = 16 << 20  # bytes a second, of streams that take turns on one connection
_HTTP2 = HTTP2Settings(
    max_concurrent_streams=1024,
    initial_stream_window_size=4 << 20,
    initial_connection_window_size=64 << 20,
    max_frame_size=1 << 20,
    max_headers_size=256 << 10,
    max_send_buffer_size=1,  # so that a stream takes no piece until the one before has left
)


class Server:
    """Port 0 takes a free port. `tls` is a certificate file and its key file."""

    def __init__(
        self,
        handler: Handler,
        host: str,
        port: int,
        budget: Budget | None = None,
        tls: tuple[Path, Path] | None = None,
    ) -> None:
        self._claim = contextlib.ExitStack()
        self.host, self.port = self._claim.enter_context(ports.claimed_address(host, port))
        self._budget = budget or Budget()
        self._connections = Connections(self.port)
        self.active: dict[Request, asyncio.Task[Any]] = {}
        self._handler = handler
        self._loop = asyncio.get_running_loop()
        self._unwatched = Deferred(self._cancel_on_disconnect)
        self._watches: dict[Request, asyncio.Future[None]] = {}
        self._read_at: dict[str, float] = {}  # by peer: when it last read an answer to its end
        self._wrote_long_at = -math.inf
        self._granian = Granian(
            self._handle,
            address=self.host,
            port=self.port,
            websockets=False,
            log_level=LogLevels.error,
            log_dictconfig={"loggers": {}},  # so that its errors join our log
            backlog=4096,
            backpressure=1 << 20,  # handlers apply their own limit, with a proper answer
            http2_settings=_HTTP2,
            ssl_cert=tls[0] if tls else None,
            ssl_key=tls[1] if tls else None,
            ssl_protocol_min=SSLProtocols.tls12,
        )

    async def serve(
        self,
        stop: asyncio.Event,
        grace_s: Callable[[], float],
        on_cut_off: Callable[[], None] | None = None,
    ) -> None:
        """Serves until `stop` is set, then gives running handlers `grace_s()` to finish."""
        serving = tasks.spawn(self._granian.serve(), expected=(Exception,))
        serving.add_done_callback(lambda _: stop.set())
        sweeping = tasks.supervise(self._end_stalled)
        shedding = tasks.supervise(lambda: self._connections.keep_files_free(self._busy_peers))
        await stop.wait()
        if serving.done():
            serving.result()
        self._granian.stop()  # type: ignore[no-untyped-call]
        give_up = time.monotonic() + grace_s()
        await asyncio.sleep(0.02)  # requests already accepted reach their handlers
        while self.active and time.monotonic() < give_up:
            await asyncio.sleep(0.01)
        if left := list(self.active.values()):
            if on_cut_off:
                on_cut_off()
            for request, task in self.active.items():
                request.cut_off = True
                task.cancel()
            await asyncio.wait(left, timeout=1)
        sweeping.cancel()
        shedding.cancel()
        # Lets the last answers leave. An unresponsive idle client would hold this for ever.
        may_be_sending = time.monotonic() - self._wrote_long_at < _LONG_ANSWER_S
        linger_s = _LAST_ANSWERS_S if may_be_sending else _LAST_SHORT_ANSWERS_S
        await asyncio.wait([serving], timeout=linger_s)
        self._claim.close()

    async def _handle(self, scope: Any, protocol: Any) -> None:
        budget = self._budget
        request = Request(scope, scope.headers, protocol, Hold(budget), budget.max_body_bytes)
        self.active[request] = asyncio.current_task(self._loop)  # type: ignore[assignment]
        self._unwatched.add(request, protocol)
        try:
            response = await self._handler(request)
            if request.writer:
                await self._until_read(request)
        except asyncio.CancelledError as error:
            tasks.drop_frames(error)
            raise
        finally:
            del self.active[request]
            request.writer = None
            if self._unwatched.pending.pop(request, None) is None:
                self._watches.pop(request).cancel()
            request.hold.close()
        if response is None:
            return
        headers = response.headers
        if request.reply_headers:
            headers = headers + request.reply_headers
        if response.body and scope.method != "HEAD":
            protocol.write_bytes(response.status, headers, response.body)
            if len(response.body) > _SHORT_ANSWER:
                self._wrote_long_at = time.monotonic()
        else:
            protocol.write(response.status, headers)

    async def _until_read(self, request: Request) -> None:
        """Ends a streamed answer. The request stays in flight until the last of it has left."""
        if protocol := self._unwatched.pending.pop(request, None):
            self._watches[request] = protocol.watch()
        request.survives_disconnect = True
        request.writer, request.writing_since = None, time.monotonic()
        await self._watches[request]
        self._read_at[request.scope.client] = time.monotonic()

    def _cancel_on_disconnect(self, request: Request, protocol: Any) -> None:
        def cancel() -> None:
            if request in self.active and not request.survives_disconnect:
                self.active[request].cancel()

        def on_disconnect(_: object) -> None:
            turns, caller = self._budget.turns, request.hold.caller
            if request not in self.active or turns.take(caller, request.body_size):
                cancel()
            else:  # one connection may have carried a thousand
                turns.put_off(caller, cancel, request.body_size)

        self._watches[request] = protocol.watch()
        self._watches[request].add_done_callback(on_disconnect)

    async def _end_stalled(self) -> None:
        # One sweep a second is much cheaper than a timer on every request.
        while True:
            await asyncio.sleep(1)
            now = time.monotonic()
            writers: defaultdict[str, list[Request]] = defaultdict(list)
            for request, task in self.active.items():
                if 0 < request.read_by < now:
                    task.cancel()
                elif request.writing_since:
                    writers[request.scope.client].append(request)
            self._read_at = {peer: at for peer, at in self._read_at.items() if peer in writers}
            if stalled := {peer for peer, on in writers.items() if self._is_stalled(peer, on, now)}:
                await self._connections.reset(stalled)  # nothing less frees what HTTP/2 has taken

    def _is_stalled(self, peer: str, writers: list[Request], now: float) -> bool:
        """Whether a connection reads none of its answers, and has had its time."""
        began = min(request.writing_since for request in writers)
        silent_s = now - max(began, self._read_at.get(peer, 0), *(r.read_at for r in writers))
        if any(self._budget.is_pressed_by(request.hold) for request in writers):
            turn_s = len(writers) * ANSWER_PIECE / _SLOWEST_SHARED_READ
            return silent_s > ANSWER_STALL_WHEN_FULL_S + min(turn_s, ANSWER_STALL_WHEN_FULL_S)
        # A proxy's connection may carry the calls of others too.
        return silent_s > ANSWER_STALL_S and peer not in self._busy_peers()

    def _busy_peers(self) -> set[str]:
        """The connections with a request that waits for us, and not for its client."""
        return {r.scope.client for r in self.active if not (r.read_by or r.writing_since)}


def stop_on_signals(stop: asyncio.Event) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)


def run(main: Coroutine[Any, Any, None]) -> None:
    """Runs a server's main coroutine in a process that is tuned for it."""

    async def tended() -> None:
        async with tasks.supervising(tuning.collect_cycles):
            await main

    tuning.tune_process()
    uvloop.run(tended())
