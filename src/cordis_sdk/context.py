"""What a handler knows about the call besides its params."""

import math
import time
from collections.abc import Awaitable, Callable, Generator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from cordis_protocol import trace
from cordis_protocol.names import shorten

Listener = Callable[[dict[str, Any]], None]  # of progress; any thread may call it

_MAX_MESSAGE = 2000


class _Turn:
    """Awaiting it lets the event loop run once. Unlike a coroutine, it need not be awaited."""

    def __await__(self) -> Generator[None, None, None]:
        yield


_TURN = _Turn()


@dataclass(slots=True)
class Context:
    method: str
    trace_id: str
    span_id: str
    claims: dict[str, Any]  # verified; empty when the plugin has no key
    deadline: float | None = None  # on time.monotonic()
    retry_count: int | None = None
    circuit_breaker_key: str | None = None
    parent_span_id: str | None = None
    sampled: bool = True
    state: Any = None  # what the plugin's lifespan yielded
    listener: Listener | None = None
    _received: Any = field(default=None, repr=False)  # the request's headers
    _is_exported: bool = False  # whether this call's span is

    @property
    def traceparent(self) -> str:
        """The W3C header that makes the handler's own requests join the trace."""
        parent = self.span_id if self._is_exported else self.parent_span_id
        sampled = self.sampled and parent is not None
        return trace.format_traceparent(self.trace_id, parent or self.span_id, sampled)

    @property
    def trace_headers(self) -> dict[str, str]:
        """`traceparent`, with the caller's `tracestate` and `baggage`."""
        sent = self._received or {}
        relayed = trace.relayed(self.parent_span_id and sent.get("tracestate"), sent.get("baggage"))
        headers = {"tracestate": relayed.tracestate, "baggage": relayed.baggage}
        return {"traceparent": self.traceparent} | {k: v for k, v in headers.items() if v}

    @property
    def idempotency_key(self) -> str | None:
        """In a stored run: the same each time that this very call is sent. Otherwise None."""
        return (self._received or {}).get("idempotency-key")

    @property
    def time_left_s(self) -> float | None:
        return None if self.deadline is None else max(0.0, self.deadline - time.monotonic())

    def progress(
        self, progress: float, total: float | None = None, message: str | None = None
    ) -> Awaitable[None]:
        """Tells a caller who listens how far the work is. A plain `def` calls it without await."""
        # Checked even if nobody listens, or a mistake would show only for some callers.
        update: dict[str, Any] = {"progress": _amount(progress)}
        if total is not None:
            update["total"] = _amount(total)
        if listener := self.listener:
            if message is not None:
                text = shorten(str(message), _MAX_MESSAGE)
                update["message"] = text.encode(errors="replace").decode()
            listener(update)
        return _TURN


def _amount(value: Any) -> float:
    if not hasattr(value, "__float__") or isinstance(value, str) or not math.isfinite(value):
        raise TypeError('progress is counted in numbers: ctx.progress(3, 10, "reading")')
    return value if type(value) is int else float(value)


current_context: ContextVar[Context | None] = ContextVar("cordis_context", default=None)
