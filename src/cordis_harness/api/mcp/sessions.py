"""Legacy sessions. An id tells one client's requests from another's, and holds what was settled.

Nothing is stored for a session while it is idle, so an id outlives a restart and works on any of
several gateways.
"""

import asyncio
import secrets
from typing import Any

import msgspec

from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller, Identity
from cordis_protocol import mcp
from cordis_runtime.http import Request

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


class _CancelScope(msgspec.Struct):
    """A `with` block around a request, which its client's cancellation ends quietly."""

    _all: dict[Session, dict[RequestId, "_CancelScope"]]
    _session: Session
    _id: RequestId
    _task: Any
    _is_cancelled: bool = False

    def __enter__(self) -> None:
        self._all.setdefault(self._session, {})[self._id] = self

    def __exit__(self, kind: type[BaseException] | None, error: object, _: object) -> bool:
        own = self._all.get(self._session)
        if own and own.get(self._id) is self:  # else a later request has its id
            del own[self._id]
            if not own:
                del self._all[self._session]
        # If someone else has cancelled the task too, that goes on.
        return self._is_cancelled and not self._task.uncancel() and kind is asyncio.CancelledError

    def cancel(self) -> None:
        if not self._is_cancelled:
            self._is_cancelled = True
            self._task.cancel()


class Sessions:
    def __init__(self) -> None:
        self._running: dict[Session, dict[RequestId, _CancelScope]] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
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

    def cancellable(self, session: Session, request_id: RequestId) -> _CancelScope:
        if self._loop is None:  # asking for it each time costs a system call
            self._loop = asyncio.get_running_loop()
        return _CancelScope(self._running, session, request_id, asyncio.current_task(self._loop))

    def cancel(self, session: Session, request_id: RequestId) -> None:
        if scope := self._running.get(session, {}).get(request_id):
            scope.cancel()

    def end(self, session: Session) -> None:
        for scope in self._running.get(session, {}).values():
            scope.cancel()
        self._ended[session] = None
        if len(self._ended) > _MAX_ENDED:
            del self._ended[next(iter(self._ended))]
