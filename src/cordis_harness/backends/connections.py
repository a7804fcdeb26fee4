"""Which connection a request goes out on, so that no request can break another's.

A transport is a pool that picks a connection by itself, so they are kept apart by having several.
"""

import asyncio
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Protocol

from cordis_harness.backends.reading import STREAM_WINDOW, WIDE_WINDOW, affords_wide_window
from cordis_harness.backends.senders import Response, Send
from cordis_harness.core.call import Call

NewTransport = Callable[..., Send]

_MEMORY_S = 60  # of a server's or a caller's bad habit
_MAX_APART = 32
_MAX_WARY = 5000  # each closed connection holds one of some 28,000 ports for a minute
_MAX_KEPT, _MAX_KEPT_IF_COSTLY = 1024, 64
_BETWEEN_COSTLY_S = 0.02
_TIMER_SLACK_S = 0.05


class Connections(Protocol):
    """Lends a transport for each request, and is told how the request fared."""

    def take(self, call: Call | None, others: int = 0) -> Send:
        """`others` is how many requests await an answer already."""

    def answered(self, transport: Send, response: Response) -> None: ...

    def abandoned(self, call: Call | None) -> None: ...

    def lost(self, transport: Send) -> None:
        """For a request that was written, and got no answer."""


class Http1Connections:
    """A server may close a connection without notice, and lose the request that is on its way.

    Many do so right after a 5xx. So a request has a transport to itself until its status is
    known, and after a 5xx that transport is dropped. `is_costly`: making one loads the system's
    certificates, which takes milliseconds.
    """

    def __init__(self, new: NewTransport, *, is_costly: bool) -> None:
        self._new = new
        self._single_use = new(reuses=False)  # a new connection for each request
        self._free: list[Send] = []
        self._max_free = _MAX_KEPT_IF_COSTLY if is_costly else _MAX_KEPT
        self._between_s = _BETWEEN_COSTLY_S if is_costly else 0
        self._no_new_until = 0.0
        self._wary_until = 0.0
        self._wary_for = 0  # requests

    def take(self, call: Call | None, others: int = 0) -> Send:
        if self._free:
            return self._free.pop()
        now = time.monotonic()
        if self._wary_for:
            self._wary_for = self._wary_for - 1 if now < self._wary_until else 0
        if self._wary_for or now < self._no_new_until:
            return self._single_use
        self._no_new_until = now + self._between_s
        return self._new()

    def answered(self, transport: Send, response: Response) -> None:
        is_sound = response.status < 500 and transport is not self._single_use
        if is_sound and not self._wary_for and len(self._free) < self._max_free:
            self._free.append(transport)

    def abandoned(self, call: Call | None) -> None:
        """Its connection closes, and no other request is on it."""

    def lost(self, transport: Send) -> None:
        """The server may close connections at times that we cannot foresee, so none is reused."""
        if transport is not self._single_use and (now := time.monotonic()) > self._wary_until:
            self._free.clear()
            self._wary_until, self._wary_for = now + _MEMORY_S, _MAX_WARY


class Http2Connections:
    """A server takes a burst of early resets for an attack, and drops the whole connection.

    So requests share one, except for those that are apt to be reset: a caller's calls with a short
    deadline have their own, and so have the other calls of a caller that has lately left one.

    A connection's window is fixed when it opens, so there is a shared one of each width.
    """

    def __init__(self, new: NewTransport) -> None:
        self._new = partial(new, window=STREAM_WINDOW)
        self._wide = new(window=WIDE_WINDOW)
        # By caller and short deadline. The key None serves all who find no room.
        self._apart: dict[tuple[str | None, bool] | None, Send] = {}
        self._leavers: set[str | None] = set()

    @cached_property
    def _narrow(self) -> Send:
        return self._new()

    def take(self, call: Call | None, others: int = 0) -> Send:
        if call is None or not (call.short_deadline or call.caller.name in self._leavers):
            return self._wide if affords_wide_window(others) else self._narrow
        call.kept_apart = True
        own = (call.caller.name, call.short_deadline)
        key = own if own in self._apart or len(self._apart) < _MAX_APART else None
        if key not in self._apart:
            self._apart[key] = self._new()
            asyncio.get_running_loop().call_later(_MEMORY_S, self._apart.pop, key)
        return self._apart[key]

    def answered(self, transport: Send, response: Response) -> None:
        """The connection outlives any answer."""

    def abandoned(self, call: Call | None) -> None:
        if call is None or call.short_deadline or call.caller.name in self._leavers:
            return
        if time.monotonic() < call.deadline - _TIMER_SLACK_S or call.shortened:
            self._leavers.add(name := call.caller.name)
            asyncio.get_running_loop().call_later(_MEMORY_S, self._leavers.discard, name)

    def lost(self, transport: Send) -> None:
        """The transport connects again by itself."""
