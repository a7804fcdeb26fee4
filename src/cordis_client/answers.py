"""What a gateway answers, as Python values."""

from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import msgspec

from cordis_protocol import json_codec, rpc

T = TypeVar("T")


@dataclass(frozen=True)
class Result:
    value: Any
    status: Literal["success", "fallback"]
    trace_id: str
    attempts: int
    duration_ms: float
    fallback: dict[str, Any] | None = None
    """`strategy` and `cause`, when `value` is not the tool's own fresh answer."""
    contract_violation: str | None = None
    content: list[dict[str, Any]] | None = None
    """An MCP server's content blocks, such as images."""
    nodes: dict[str, Any] | None = None
    """A pipeline's report."""
    run_id: str | None = None
    replayed: bool = False
    """Whether it is the answer to an earlier request with the same idempotency key."""

    def into(self, kind: type[T]) -> T:
        """The value as a dataclass, TypedDict or the like. Raises ValueError if it does not fit."""
        return msgspec.json.decode(json_codec.encode(self.value), type=kind)


class GatewayError(Exception):
    """A failed request. `kind` is the gateway's, or "no_answer" when no gateway answered."""

    def __init__(self, message: str, status: int | None = None, body: Any = None) -> None:
        super().__init__(message, status, body)  # all of them, so that it can be pickled
        body = body or {}
        error = body.get("error", {})
        self.message = message
        self.status = status
        self.code: int = error.get("code", rpc.SERVER_ERROR)
        self.data: dict[str, Any] = error.get("data", {})
        self.kind: str = self.data.get("kind", "no_answer")
        self.path: str | None = self.data.get("path")
        self.suggestion: str | None = self.data.get("suggestion")
        self.user_message: str | None = self.data.get("user_message")
        self.maybe_executed: bool = self.data.get("maybe_executed", False)
        self.trace_id: str | None = body.get("meta", {}).get("trace_id")
        self.nodes: dict[str, Any] | None = body.get("nodes")
        self.run_id: str | None = body.get("run", {}).get("id")
        self.retry_after_s: int | None = None

    def __str__(self) -> str:
        return f"{self.message}; {self.suggestion}" if self.suggestion else self.message


def no_answer(message: str, *, maybe_executed: bool, status: int | None = None) -> GatewayError:
    return GatewayError(message, status, {"error": {"data": {"maybe_executed": maybe_executed}}})


def unfinished(run: dict[str, Any]) -> GatewayError:
    """For a call that goes on as a run, and so has no result yet."""
    is_running = run["status"] != "waiting"
    state = "goes on" if is_running else "is waiting for approval"
    data = {"kind": "waiting", "maybe_executed": is_running}
    message = f"the call {state} as the run {run['id']}; wait for that, and do not call again"
    return GatewayError(message, 202, {"run": run, "error": {"data": data}})


def read(status: int, retry_after: str | None, data: bytes, expected: str) -> dict[str, Any]:
    """The body of a good answer, which has the key `expected`. Raises GatewayError."""
    try:
        body = json_codec.decode_trusted(data)
    except ValueError:
        body = None
    if status in (200, 202) and isinstance(body, dict) and expected in body:
        return body
    match body:
        case {"run": {"id": str(), "status": str()} as run} if status == 202:
            error = unfinished(run)
        case {"error": {"message": str(message), "data": {"kind": str()}}}:
            error = GatewayError(message, status, body)
        case _:  # from a proxy, perhaps after the gateway took the call
            message = f"the answer (HTTP {status}) is not a gateway's"
            error = no_answer(message, maybe_executed=not 300 <= status < 500, status=status)
    error.retry_after_s = int(retry_after) if retry_after and retry_after.isdecimal() else None
    raise error


def result_of(body: dict[str, Any]) -> Result:
    meta = body["meta"]
    return Result(
        body["result"],
        meta["status"],
        meta["trace_id"],
        meta["attempts"],
        meta["duration_ms"],
        meta.get("fallback"),
        meta.get("contract_violation"),
        body.get("content"),
        body.get("nodes"),
        body.get("run", {}).get("id"),
        meta.get("replayed", False),
    )
