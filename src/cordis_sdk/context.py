"""What a handler knows about the call besides its params."""

import time
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from cordis_protocol import trace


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

    @property
    def traceparent(self) -> str:
        """The W3C header that makes the handler's own requests join the trace."""
        return trace.format_traceparent(self.trace_id, self.span_id, self.sampled)

    @property
    def time_left_s(self) -> float | None:
        return None if self.deadline is None else max(0.0, self.deadline - time.monotonic())


current_context: ContextVar[Context | None] = ContextVar("cordis_context", default=None)
