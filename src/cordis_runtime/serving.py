"""An HTTP/1.1 and HTTP/2 server that cancels abandoned handlers and drains when it stops."""

import asyncio
import signal
import socket
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any

import uvloop
from granian.constants import SSLProtocols
from granian.http import HTTP2Settings
from granian.log import LogLevels
from granian.server.embed.asyncio import Server as Granian

from cordis_protocol.findings import ConfigError
from cordis_runtime import tasks, tuning
from cordis_runtime.deferred import Deferred
from cordis_runtime.http import (
    ANSWER_STALL_S,
    ANSWER_STALL_WHEN_FULL_S,
    BodyLimits,
    Request,
    Response,
)

Handler = Callable[[Request], Awaitable[Response | None]]

_HTTP2 = HTTP2Settings(
    max_concurrent_streams=1024,
    initial_stream_window_size=4 << 20,
    initial_connection_window_size=64 << 20,
    max_frame_size=1 << 20,
    max_headers_size=256 << 10,
)


class Server:
    """Port 0 takes a free port. `tls` is a certificate file and its key file."""

    def __init__(
        self,
        handler: Handler,
        host: str,
        port: int,
        limits: BodyLimits | None = None,
        tls: tuple[Path, Path] | None = None,
    ) -> None:
        self.host, self.port = claim_address(host, port)
        self._claim = _hold_claim(self.host, self.port)
        self.limits = limits or BodyLimits()
        self.active: dict[Request, asyncio.Task[Any]] = {}
        self._handler = handler
        self._loop = asyncio.get_running_loop()
        self._unwatched = Deferred(self._cancel_on_disconnect)
        self._watches: dict[Request, asyncio.Future[None]] = {}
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
        # Lets the last answers leave. An unresponsive idle client would hold this for ever.
        await asyncio.wait([serving], timeout=2)

    async def _handle(self, scope: Any, protocol: Any) -> None:
        request = Request(scope, protocol, self.limits)
        self.active[request] = asyncio.current_task(self._loop)  # type: ignore[assignment]
        self._unwatched.add(request, protocol)
        try:
            response = await self._handler(request)
        finally:
            del self.active[request]
            request.writer = None
            if self._unwatched.pending.pop(request, None) is None:
                self._watches.pop(request).cancel()
            self.limits.bytes_in_flight -= request.held_bytes
        if response is None:
            return
        headers = response.headers
        if request.reply_headers:
            headers = headers + request.reply_headers
        if response.body and scope.method != "HEAD":
            protocol.write_bytes(response.status, headers, response.body)
        else:
            protocol.write(response.status, headers)

    def _cancel_on_disconnect(self, request: Request, protocol: Any) -> None:
        def on_disconnect(_: object) -> None:
            if request in self.active and not request.survives_disconnect:
                self.active[request].cancel()

        self._watches[request] = protocol.watch()
        self._watches[request].add_done_callback(on_disconnect)

    async def _end_stalled(self) -> None:
        # One sweep a second is much cheaper than a timer on every request.
        while True:
            await asyncio.sleep(1)
            now = time.monotonic()
            is_full = self.limits.bytes_in_flight > self.limits.max_bytes_in_flight
            patience = ANSWER_STALL_WHEN_FULL_S if is_full else ANSWER_STALL_S
            for request, task in self.active.items():
                if 0 < request.read_by < now:
                    task.cancel()
                elif request.writer and 0 < request.writing_since < now - patience:
                    request.writer.abort()  # so that the reader cannot take a part for the whole
                    task.cancel()


def claim_address(host: str, port: int) -> tuple[str, int]:
    """Granian shares a busy port silently, so a plain socket tries it first."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
            address, port = probe.getsockname()[:2]
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    return address, port


def _hold_claim(host: str, port: int) -> socket.socket:
    """Two servers that start together both find the port free, but only one gets this name."""
    claim = socket.socket(socket.AF_UNIX)
    try:
        if sys.platform == "linux":
            claim.bind(f"\0cordis/{host}/{port}")
    except OSError as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    return claim


def free_port() -> int:
    return claim_address("127.0.0.1", 0)[1]


def stop_on_signals(stop: asyncio.Event) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)


def run(main: Coroutine[Any, Any, None]) -> None:
    """Runs a server's main coroutine in a process that is tuned for it."""
    tuning.tune_process()
    uvloop.run(main)
