"""Legacy sessions. An id tells one client's requests from another's, and holds what was settled.

Nothing is stored for a session while it is idle, so an id outlives a restart and works on any of
several gateways.
"""

import math
import secrets
from collections.abc import Awaitable
from typing import Any, TypeVar

from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller, Identity
from cordis_protocol import mcp
from cordis_runtime.http import Request
from cordis_runtime.timers import Timer, Timers

T = TypeVar("T")
Session = tuple[Identity, str]  # whose key or token too, so a leaked id is of no use to another
RequestId = str | int | None  # None stands for the session's stream of notices

_MAX_ID = 128
_MAX_ENDED = 10_000
_SETTLED = {
    ".".join((revision, *modes)): (revision, modes)
    for revision in mcp.LEGACY
    for modes in ((), ("form",), ("url",), mcp.ELICITATION_MODES)
}


def new_id(revision: str, modes: tuple[str, ...]) -> str:
    return ".".join((secrets.token_hex(16), revision, *modes))


def settled_in(headers: Any) -> tuple[str, tuple[str, ...]]:
    """The revision, which older clients do not repeat, and the client's modes of elicitation."""
    return _SETTLED.get(headers.get(mcp.SESSION_HEADER, "").partition(".")[2], (mcp.ASSUMED, ()))


class Sessions:
    def __init__(self) -> None:
        self._running: dict[Session, dict[RequestId, Timer]] = {}
        self._timers = Timers()
        self._ended: dict[Session, None] = {}  # oldest first

    def of(self, request: Request, caller: Caller) -> Session | None:
        """Raises Failure for one that has ended."""
        session_id = request.headers.get(mcp.SESSION_HEADER)
        if not session_id:
            return None
        session = (caller.identity, session_id)
        if session in self._ended or len(session_id) > _MAX_ID:
            raise Failure("invalid_request", "The session has ended; initialize again", status=404)
        return session

    async def run(self, session: Session, request_id: RequestId, work: Awaitable[T]) -> T | None:
        """None if the client cancelled it."""
        running = self._running.setdefault(session, {})
        scope = running[request_id] = self._timers.after(math.inf)
        try:
            with scope:
                return await work
        except TimeoutError:
            if not scope.expired:
                raise
            return None
        finally:
            if running.get(request_id) is scope:
                del running[request_id]
                if not running:
                    del self._running[session]

    def cancel(self, session: Session, request_id: RequestId) -> None:
        scope = self._running.get(session, {}).get(request_id)
        if scope and not scope.expired:
            scope.end_now()

    def end(self, session: Session) -> None:
        for request_id in self._running.get(session, {}):
            self.cancel(session, request_id)
        self._ended[session] = None
        if len(self._ended) > _MAX_ENDED:
            del self._ended[next(iter(self._ended))]
