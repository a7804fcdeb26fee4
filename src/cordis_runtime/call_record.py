"""How one call ended. The same record is its log line, its span and its place in a history."""

from datetime import datetime

import msgspec


class CallRecord(msgspec.Struct, omit_defaults=True, gc=False):
    """The outcome of a call. It holds no payload, and no plugin's text that could quote one."""

    level: str
    time: datetime  # when it ended
    message: str
    plugin: str
    method: str
    trace_id: str
    span_id: str
    parent_span_id: str | None
    status: str  # success, fallback, error, cancelled, or waiting for approval
    duration_ms: float
    caller: str | None = None
    attempts: int | None = None
    pipeline: str | None = None  # with `node`: whose node this call is
    node: str | None = None
    kind: str | None = None  # of the error, or of the one that a fallback covered
    code: int | None = None
    reason: str | None = None
    fallback: str | None = None  # the strategy
    nodes: dict[str, str] | None = None  # of a pipeline's run: the status of each


def qualified_name(plugin: str, method: str) -> str:
    return method if plugin == method else f"{plugin}/{method}"
