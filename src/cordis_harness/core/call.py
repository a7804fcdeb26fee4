"""A call: the frozen request, its state while it is served, and its reply."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import Any, Literal

import msgspec

from cordis_harness.core.credentials import Account
from cordis_harness.core.dialogue import Dialogue
from cordis_harness.core.principal import Caller, Principal
from cordis_harness.core.step import Step
from cordis_protocol import trace
from cordis_protocol.contract import Method

Clock = Callable[[], float]  # monotonic seconds
Progress = Callable[[dict[str, Any]], None]


class Name(msgspec.Struct, frozen=True):
    """A target's name, in one of the forms that callers use.

    method     `text` is the plugin; it or `method` may be left out
    target     a pipeline, a plugin with one method, a unique method or `plugin/method`
    tool       the name that models see
    pipeline   a pipeline's id
    feature    `text` is an MCP server, and `method` a request such as `mcp:resources/read`
    """

    form: Literal["method", "target", "tool", "pipeline", "feature"]
    text: str | None
    method: str | None = None

    def split(self) -> tuple[str, str | None]:
        """The plugin and the method, as far as the name alone tells them."""
        if self.form in ("method", "feature"):
            return self.text or "", self.method
        plugin, _, method = (self.text or "").partition("__" if self.form == "tool" else "/")
        return plugin, method or None


class PipelineNode(msgspec.Struct, frozen=True, kw_only=True):
    """The settings of a pipeline node that its calls carry. They outrank the plugin's policy."""

    pipeline_id: str
    id: str
    timeout_ms: int | None = None
    required_context_fields: tuple[str, ...] = ()
    context_fields: tuple[str, ...] = ()  # also carried in the token, where the caller gave them


class CallRequest(msgspec.Struct, frozen=True):
    """What was asked, and for whom. It is plain data, so it can be stored as JSON."""

    name: Name
    params: dict[str, Any]
    principal: Principal
    context: dict[str, Any] = {}
    intent_trace: tuple[str, ...] = ()  # the way in, then the ids of the targets that led here
    trace_id: str = msgspec.field(default_factory=trace.new_trace_id)
    parent_span_id: str | None = None
    sampled: bool = True
    node: PipelineNode | None = None
    # The caller's own bounds. They only lower the target's.
    timeout_ms: float | None = None
    retry_count: int | None = None
    breaker_key: str | None = None
    relayed: trace.Relayed | None = None
    judged: tuple[str, ...] = ()  # texts that a rule on the way here has read: none is coerced

    @property
    def is_root(self) -> bool:
        """Whether it came through a way in, rather than from a pipeline node or a fallback."""
        return len(self.intent_trace) < 2


class Call(msgspec.Struct):
    """One serving of a request. Each field below `span_id` names the layer that writes it."""

    request: CallRequest
    caller: Caller  # the rights that it runs with
    started: float  # on the clock
    deadline: float = math.inf  # on the clock; only ever lowered
    body_size: int = 0  # bytes that the way in read
    progress: Progress | None = None
    span_id: str = msgspec.field(default_factory=trace.new_span_id)

    in_cohort: bool = False  # dispatcher: it began together with many others
    snapshot: Any = None  # catalog: the `Snapshot` of the pipeline's run that it is part of
    step: Step | None = None  # runs: its place in a run that is stored, or may come to be
    accepted_by: tuple[Method, ...] = ()  # intake: the contracts that have passed its input
    retry_count: int = 0  # intake; the breaker allows a probe none
    shortened: bool = False  # intake, limits: the plugin gets less than its time, so is not blamed
    short_deadline: bool = False  # intake: it may be abandoned before the plugin has even read it
    passed_rules: bool = False  # rules; only on a target that has any
    has_children: bool = False  # `child`
    has_fallback: bool = False  # fallback: a slow replica may be passed over
    breaker_key: str | None = None  # breaker: the key that the plugin is told
    attempts: int = 0  # attempt
    tried: tuple[object, ...] = ()  # attempt: the replicas
    kept_apart: bool = False  # backend: its connection is for calls that are apt to be reset
    input_size: int = 0  # backend, if it encodes them: the bytes of the params as compact JSON
    account: Account | None = None  # credentials: whose token the backend gets
    dialogue: Dialogue | None = None  # way in, if its caller can be asked; then the backend
    unsubscribed: asyncio.Event | None = None  # way in; either it or the backend sets it

    @property
    def may_have_run(self) -> bool:
        return bool(self.attempts) or self.has_children

    def until_deadline(self, now: float) -> asyncio.Timeout:
        return asyncio.timeout(min(self.deadline - now, 1e6))  # a timer cannot be endless

    def trace_headers(self, baggage: bool) -> dict[str, str]:
        """The W3C headers for a backend, and a run's key. `baggage`: whether it may have that."""
        own = self.request
        if own.relayed:
            headers = own.relayed.headers(own.trace_id, self.span_id, own.sampled, baggage)
        else:
            parent = trace.format_traceparent(own.trace_id, self.span_id, own.sampled)
            headers = {"traceparent": parent}
        if self.step and (key := self.step.idempotency_key):
            headers["idempotency-key"] = key
        return headers

    def amend(self, **changes: Any) -> None:
        """Goes on with a changed copy of the request."""
        self.request = msgspec.structs.replace(self.request, **changes)

    def child(
        self, via: str, name: Name, params: dict[str, Any], now: float, node: PipelineNode | None
    ) -> "Call":
        """A call that the target `via` makes on this one's behalf, within its deadline."""
        own, self.has_children = self.request, True
        request = CallRequest(
            name, params, own.principal, own.context, (*own.intent_trace, via),
            own.trace_id, self.span_id, own.sampled, node, None, own.retry_count, None,
            own.relayed, own.judged,
        )  # fmt: skip
        return Call(request, self.caller, now, self.deadline, snapshot=self.snapshot)


class Reply(msgspec.Struct, frozen=True):
    """A result. `value` is JSON, in which a fraction that a double cannot hold is a Decimal."""

    value: Any
    size: int = 0  # bytes on the wire, where known
    content: list[dict[str, Any]] | None = None  # MCP content blocks
    fallback: dict[str, Any] | None = None  # `strategy` and `cause`
    violation: str | None = None  # passed on under `on_violation: warn`
    nodes: dict[str, Any] | None = None  # a pipeline's report
    http: Any = None  # an HTTP service's `status` and `headers`; from `for_each`, a list of them
    drift: str | None = None  # how it differs from an imported schema; it is a success all the same
    result_meta: dict[str, Any] | None = None  # an MCP tool's own `_meta`

    @property
    def status(self) -> str:
        return "success" if self.fallback is None else "fallback"

    def replace(self, **changes: Any) -> "Reply":
        return msgspec.structs.replace(self, **changes)


Service = Callable[[Call], Awaitable[Reply]]  # raises Failure
