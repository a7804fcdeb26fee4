"""Plain HTTP/2 (h2c) requests, made on the event loop itself.

All the requests of one turn of the loop leave in one write, and all that has come of an answer is
read in one step. httpunk keeps the protocol's state: frames, HPACK, streams and flow control.
"""

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import msgspec

# Its public client is slower, and has a fixed window for the connection.
from httpunk import _httpunk as h2

from cordis_harness.backends import sockets
from cordis_harness.backends.http_heads import fields_of, host_header, target_of
from cordis_harness.backends.http_response import (
    MAX_HEAD,
    MAX_REPEATS,
    REST_OF_UPLOAD_S,
    Body,
    ConnectionLostError,
    Headers,
    NoHttp2Error,
    Response,
    StreamRefusedError,
)
from cordis_runtime import tasks

_CONNECTION_WINDOW = 1 << 30  # so that answers which wait unread hold up no others
_MAX_UNWRITTEN = 256 * 1024  # of one request's body, once framed
_SMALL_FRAME = 256
_LAST_STREAM_ID = 1 << 30  # well before they run out
_MAX_OWED = 10_000  # replies to a server that sends frames and reads none
_OF_HTTP1 = frozenset(("connection", "keep-alive", "proxy-connection", "te", "upgrade"))

_Outcome = tuple[int, Headers, Body] | type[Exception]  # an answer's head, or why there is none


class _PassedOverError(Exception):
    """The connection has ended after it took other requests, so the next may take this one."""


class Pool:
    """One connection at a time to the origin of `url`, which is kept idle for up to `idle_s`.

    `window` is how much of an answer may come before it is read.
    """

    _connection: "_Connection | None" = None

    def __init__(self, url: str, idle_s: float, window: int) -> None:
        self._address = sockets.address_of(url)
        self._host = host_header(*self._address)
        self._idle_s, self._window = idle_s, window

    async def send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Response:
        """As `http1.Pool.send`."""
        fields = fields_of(self._host, method, headers, body)
        host, target = fields.pop("host"), target_of(url)
        if not _OF_HTTP1.isdisjoint(fields):
            fields = {name: value for name, value in fields.items() if name not in _OF_HTTP1}
        head = (method, host, target, h2.HeaderMap(fields.items()))
        while True:
            connection = self._connection
            if connection is None or not connection.is_open:
                connection = _Connection(self._address, self._idle_s, self._window)
                self._connection = connection
            stream = _Stream(connection, connection.loop, head, body)
            try:
                outcome: _Outcome = await connection.ask(stream)
            except BaseException:
                stream.abort()
                raise
            if isinstance(outcome, tuple):
                return Response(*outcome)
            if outcome is not _PassedOverError:
                raise outcome from connection.why_unopened

    def __del__(self) -> None:
        if connection := self._connection:
            with contextlib.suppress(RuntimeError):  # its loop has ended
                connection.loop.call_soon_threadsafe(connection.retire)


class _Stream(msgspec.Struct, eq=False):
    """One request, and the source of its answer's `Body`."""

    connection: "_Connection"
    loop: asyncio.AbstractEventLoop
    head: tuple[str, str, str, h2.HeaderMap]  # method, host, target and headers
    upload: bytes | None  # until all of it has been framed
    uploaded: int = 0
    id: int = 0  # none while it is queued
    waiter: Any = None  # for the head, and then for more of the body
    status: int = 0
    body: Body | None = None  # while that is awaited
    unreleased: int = 0  # bytes that the server has not been told it may replace

    def more(self) -> asyncio.Future[None]:
        self.connection.release(self)
        self.waiter = waiter = self.loop.create_future()
        return waiter

    def abort(self) -> None:
        self.connection.cancel(self)

    def wake(self, outcome: _Outcome | None = None) -> None:
        if not self.waiter.done():
            self.waiter.set_result(outcome)

    def stop(self, why: type[Exception]) -> None:
        """Ends the request. An answer that has come whole stands."""
        if body := self.body:
            body.is_broken, body.source = True, None
        self.upload = self.body = None
        self.wake(why)


class _Connection(asyncio.Protocol):
    """One TCP connection, which opens itself. Requests queue until the server has room for them."""

    _transport: Any = None

    def __init__(self, address: tuple[str, int], idle_s: float, window: int) -> None:
        self.loop = asyncio.get_running_loop()
        self.is_open = True  # to new requests
        self.why_unopened: BaseException | None = None
        self._state = h2.H2Streams(
            "client",
            initial_window_size=window,
            connection_window=_CONNECTION_WINDOW,
            max_frame_size=h2.H2_DEFAULT_MAX_FRAME_SIZE,  # a larger one would take effect too late
            max_header_list_size=MAX_HEAD,
            max_send_buf_size=_MAX_UNWRITTEN,
            max_local_error_reset_streams=None,  # late frames of cancelled calls count as errors
            enable_push=False,
        )
        self._queue: OrderedDict[_Stream, None] = OrderedDict()
        self._last_id = self._taken_id = 0  # the server may have read up to the second
        self._is_ready = self._is_paused = self._is_flushing = False
        self._owed = 0
        self._idle_check = self.loop.call_later(idle_s / 2, self._retire_if_idle, idle_s / 2, 0)
        self._opening: asyncio.Task[None] | None = tasks.spawn(self._open(address))

    def ask(self, stream: _Stream) -> asyncio.Future[_Outcome]:
        stream.waiter = answer = self.loop.create_future()
        if not self._queue and self._claim_slot():
            self._start(stream)
        else:
            self._queue[stream] = None
        return answer

    def release(self, stream: _Stream) -> None:
        if stream.unreleased and self._state.release_capacity(stream.id, stream.unreleased):
            self._flush_soon()
        stream.unreleased = 0

    def cancel(self, stream: _Stream) -> None:
        self._queue.pop(stream, None)
        self._state.reset_stream(stream.id, int(h2.H2Reason.CANCEL))  # if it is still open
        stream.stop(ConnectionLostError)
        self._flush_soon()

    def retire(self) -> None:
        """Takes no more requests, and closes when its own have ended."""
        self.is_open = False
        self._flush_soon()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        self._state.begin()
        self._flush()

    def data_received(self, data: bytes) -> None:
        try:
            for frame in self._state.receive(data):
                try:
                    self._receive(frame)
                except h2.H2StreamError as error:
                    self._reset(*error.args[:2])
        except h2.H2Error:
            return self._close() if self._is_ready else self._close(NoHttp2Error)
        return self._flush() if self._owed < _MAX_OWED else self._close()

    def eof_received(self) -> None:
        self._close()

    def connection_lost(self, error: Exception | None) -> None:
        self._close()

    def pause_writing(self) -> None:
        self._is_paused = True

    def resume_writing(self) -> None:
        self._is_paused, self._owed = False, 0
        self._flush_soon()

    async def _open(self, address: tuple[str, int]) -> None:
        try:
            await sockets.connect(address, lambda _: self)
        except ConnectionError as error:
            if cause := error.__cause__:
                self.why_unopened = cause.with_traceback(None)  # whose frames hold `self`
            self._close(ConnectionError)

    def _claim_slot(self) -> bool:
        """None while the socket is full, as what is framed stays even if its caller leaves."""
        return self._is_ready and not self._is_paused and self._state.try_claim_slot()

    def _start(self, stream: _Stream) -> None:
        method, host, target, headers = stream.head
        try:
            stream_id = self._state.open_stream(
                method, target, headers, not stream.upload, method == "HEAD", stream,
                scheme="http", authority=host,
            )  # fmt: skip
        except ValueError:  # its host or target cannot be written
            return stream.stop(ValueError)
        assert stream_id  # none is started after a GOAWAY
        self._last_id = stream.id = stream_id
        if stream_id > _LAST_STREAM_ID:
            self.is_open = False
        self._upload(stream)
        return self._flush_soon()

    def _upload(self, stream: Any) -> None:
        """Frames as much of a request's body as the server has room for."""
        while stream.upload:
            step = self._state.send_data(stream.id, stream.upload, stream.uploaded, True)
            stream.uploaded += step.sent
            if step.done or step.stopped:
                stream.upload = None
            if step.flags:
                self._flush_soon()
            if not step.sent:
                return

    def _flush_soon(self) -> None:
        if not self._is_flushing:
            self._is_flushing = True
            self.loop.call_soon(self._flush)

    def _flush(self) -> None:
        """Does all that has become possible: starts streams, writes, frames more, and closes."""
        state, self._is_flushing = self._state, False
        while self._queue and self._claim_slot():
            self._start(self._queue.popitem(last=False)[0])
        if self._transport and not self._is_paused and state.has_pending():
            self._taken_id = self._last_id
            self._transport.write(state.take_pending()[0])
            for written in state.credit_written():
                self._upload(written)
        if its_turn := state.next_capacity_wake():
            self._upload(its_turn)
        if not (self.is_open or self._queue or state.num_streams):
            self._close_once_written()

    def _receive(self, frame: Any) -> None:
        kind = type(frame)
        if kind is h2.H2FrameData:
            return self._receive_data(frame)
        if kind is h2.H2FrameHeaders:
            return self._receive_headers(frame)
        state = self._state
        if kind is h2.H2FrameWindowUpdate:
            for stream in state.recv_window_update(frame):
                self._upload(stream)
        elif kind is h2.H2FrameSettings:
            is_first, widened, _ = state.recv_settings(frame)
            self._is_ready |= is_first
            self._owed += self._is_paused
            for stream in widened:
                self._upload(stream)
        elif kind is h2.H2FramePing:
            state.recv_ping(frame)
            self._owed += self._is_paused
        elif kind is h2.H2FrameRstStream:
            reset: Any = state.recv_reset(frame)
            if reset:
                is_refused = frame.error_code == h2.H2Reason.REFUSED_STREAM
                reset[0].stop(StreamRefusedError if is_refused else ConnectionLostError)
        elif kind is h2.H2FrameGoAway:
            if frame.error_code == h2.H2Reason.NO_ERROR:
                self._taken_id = min(self._taken_id, frame.last_stream_id)
            else:  # a server in trouble may be mistaken, even about what it has yet to read
                self._taken_id = self._last_id
            self._give_up(state.recv_go_away(frame)[0], StreamRefusedError)
        elif kind is h2.H2FrameStreamError:
            self._reset(frame.stream_id, frame.error_code)
        return None

    def _receive_headers(self, frame: h2.H2FrameHeaders) -> None:
        verdict = self._state.recv_headers(frame)
        stream: Any = verdict.handle
        if verdict.kind == h2.H2_HEADERS_HEAD:
            headers, fields = Headers(), frame.headers.items()
            if frame.status is None or len(fields) > MAX_REPEATS:
                return self.cancel(stream)
            for name, value in fields:
                headers.add(name, value)
            stream.status, stream.body = frame.status, Body(stream)
            stream.wake((frame.status, headers, stream.body))
        return self._end(stream) if verdict.eof else None

    def _receive_data(self, frame: h2.H2FrameData) -> None:
        if not (frame.flow_controlled_len or frame.end_stream):
            return  # the state would take a hundred of these for an attack
        verdict = self._state.recv_data(frame)
        stream: Any = verdict.handle
        if chunk := verdict.payload:
            chunks = stream.body.chunks
            stream.unreleased += len(chunk)
            if verdict.budgeted and len(chunk) < _SMALL_FRAME:
                self._state.release_data_frame(stream.id, len(chunk))
                if chunks and len(chunks[-1]) < _SMALL_FRAME:  # or each would take 20 times more
                    chunk = chunks.pop() + chunk
            chunks.append(chunk)
            stream.wake()
        if verdict.eof:
            self._end(stream)

    def _end(self, stream: _Stream) -> None:
        """Ends an answer. If it has overtaken the request and accepts it, the upload goes on."""
        assert stream.body
        stream.body.source, stream.body = None, None
        stream.wake()
        self._state.aclose_body(stream.id)
        if stream.upload:
            self.loop.call_later(REST_OF_UPLOAD_S if stream.status < 300 else 0, stream.abort)

    def _reset(self, stream_id: int, reason: int) -> None:
        """Resets a stream on which the server has broken the protocol."""
        self._owed += self._is_paused
        stream: Any = self._state.reset_on_error(stream_id, reason).handle
        if stream:
            stream.stop(ConnectionLostError)

    def _give_up(self, dropped: list[Any], why: type[OSError]) -> None:
        """Stops these streams and the queued ones. `why` is told if it has taken no request."""
        self.is_open = False
        unsent = _PassedOverError if self._taken_id else why
        for stream in [*(stream for stream, _ in dropped), *self._queue]:
            stream.stop(ConnectionLostError if 0 < stream.id <= self._taken_id else unsent)
        self._queue.clear()

    def _retire_if_idle(self, every_s: float, last_id: int) -> None:
        if last_id == self._last_id and not (self._queue or self._state.num_streams):
            return self.retire()
        self._idle_check = self.loop.call_later(
            every_s, self._retire_if_idle, every_s, self._last_id
        )
        return None

    def _close_once_written(self) -> None:
        if transport := self._transport:
            self._transport = None
            transport.write(self._state.take_pending()[0])
            transport.close()
            if transport.get_write_buffer_size():
                self.loop.call_later(REST_OF_UPLOAD_S, transport.abort)
        self._close()

    def _close(self, why: type[OSError] = ConnectionAbortedError) -> None:
        self._give_up(self._state.fail(), why)
        self._idle_check.cancel()
        if opening := self._opening:
            self._opening = None
            opening.cancel()
        if transport := self._transport:
            self._transport = None
            transport.abort()
