"""Every way in makes a Call; every way out is a Service; every policy wraps a Service."""

import math
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from cordis_harness.core.principal import Caller
from cordis_protocol import trace
from cordis_protocol.contract import Method

Clock = Callable[[], float]  # monotonic seconds
Progress = Callable[[dict[str, Any]], None]


class PipelineNode(msgspec.Struct, frozen=True, kw_only=True):
    """What a pipeline's author set for one node. It outranks the plugin's policy."""

    pipeline_id: str
    id: str
    timeout_ms: int | None = None
    required_context_fields: tuple[str, ...] = ()
    context_fields: tuple[str, ...] = ()  # also carried in the token, where the caller gave them


class Call(msgspec.Struct, kw_only=True):
    """One call of one target. Layers write to it, so a Call is never served twice."""

    params: dict[str, Any]
    caller: Caller
    context: dict[str, Any] = {}
    started: float  # on the clock
    # Absolute. The caller's bound on entry; a method's stack lowers it to its own timeout.
    deadline: float = math.inf
    trace_id: str = msgspec.field(default_factory=trace.new_trace_id)
    span_id: str = msgspec.field(default_factory=trace.new_span_id)
    parent_span_id: str | None = None
    sampled: bool = True
    intent_trace: tuple[str, ...] = ()  # the way in, then the ids of the targets that led here
    node: PipelineNode | None = None
    progress: Progress | None = None
    asked_method: str | None = None  # matters only while a plugin's contract is unknown
    retry_bound: int | None = None  # the caller's
    breaker_key: str | None = None  # named by the caller
    input_size: int = 0  # bytes; 0 until the way in or the backend knows

    # Written by the stack.
    retry_count: int = 0
    attempts: int = 0
    shortened: bool = False  # the deadline is not the plugin's own, so expiry is not its fault
    hurried: bool = False  # shortened so far that it may be abandoned before it is even read
    divertible: bool = False  # a fallback stands by, so a slow replica may be passed over
    accepted_by: list[Method] | None = None  # the contracts that have passed its input
    tried: tuple[object, ...] = ()  # replicas

    def child(
        self, via: str, params: dict[str, Any], now: float, node: PipelineNode | None = None
    ) -> "Call":
        """A call that the target `via` makes on this one's behalf, within its deadline."""
        return Call(
            params=params,
            caller=self.caller,
            context=self.context,
            started=now,
            deadline=self.deadline,
            trace_id=self.trace_id,
            parent_span_id=self.span_id,
            sampled=self.sampled,
            intent_trace=(*self.intent_trace, via),
            node=node,
            retry_bound=self.retry_bound,
        )


class Reply(msgspec.Struct):
    """`value` is JSON. A fraction that a double cannot hold is a Decimal, here and in params."""

    value: Any
    size: int = 0  # bytes on the wire, where known
    content: list[dict[str, Any]] | None = None  # MCP content blocks
    fallback: dict[str, Any] | None = None  # `strategy` and `cause`
    violation: str | None = None  # passed on under `on_violation: warn`
    nodes: dict[str, Any] | None = None  # a pipeline's report

    @property
    def status(self) -> str:
        return "success" if self.fallback is None else "fallback"


Service = Callable[[Call], Awaitable[Reply]]
