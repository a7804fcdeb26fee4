"""The one classification of how a call can go wrong."""

import enum
from typing import Any

from cordis_protocol import rpc
from cordis_protocol.schema import Problem


class Blame(enum.Enum):
    REQUEST = "request"  # a refusal: passed on, never retried, counted or replaced
    PLUGIN = "plugin"  # a failure: counted by its key's breaker
    TRANSPORT = "transport"  # a failure that the replica's breaker counts too
    REPLICA = "replica"  # a failure that says nothing about the key or the other replicas
    NOBODY = "nobody"  # busy, shut out, or out of the caller's time: no breaker counts it


# kind: HTTP status, JSON-RPC code, and who is usually to blame
KINDS = {
    "parse_error": (400, rpc.PARSE_ERROR, Blame.REQUEST),
    "invalid_request": (400, rpc.INVALID_REQUEST, Blame.REQUEST),
    "invalid_params": (400, rpc.INVALID_PARAMS, Blame.REQUEST),
    "missing_context": (400, rpc.INVALID_PARAMS, Blame.REQUEST),
    "unauthenticated": (401, -32080, Blame.REQUEST),
    "forbidden": (403, -32081, Blame.REQUEST),
    "not_found": (404, rpc.METHOD_NOT_FOUND, Blame.REQUEST),
    "too_large": (413, rpc.INVALID_REQUEST, Blame.REQUEST),
    "rate_limited": (429, -32082, Blame.NOBODY),
    "internal_error": (500, rpc.INTERNAL_ERROR, Blame.REQUEST),
    "plugin_error": (502, rpc.SERVER_ERROR, Blame.PLUGIN),
    "contract_violation": (502, rpc.OUTPUT_VIOLATION, Blame.PLUGIN),
    "unavailable": (503, -32083, Blame.NOBODY),
    "circuit_open": (503, -32084, Blame.NOBODY),
    "overloaded": (503, -32085, Blame.NOBODY),
    "timeout": (504, rpc.DEADLINE_EXCEEDED, Blame.NOBODY),
}


class Failure(Exception):
    """`sent` is false only when the call certainly did not run. `data` joins the error's data."""

    def __init__(
        self,
        kind: str,
        message: str,
        *,
        blame: Blame | None = None,
        sent: bool = False,
        code: int | None = None,
        status: int | None = None,
        retry_after_s: float | None = None,
        **data: Any,
    ) -> None:
        super().__init__(message)
        usual_status, usual_code, usual_blame = KINDS[kind]
        self.kind = kind
        self.message = message
        self.blame = blame or usual_blame
        self.sent = sent
        self.code = usual_code if code is None else code
        refused_by_plugin = kind == "plugin_error" and self.blame is Blame.REQUEST
        self.status = status or (422 if refused_by_plugin else usual_status)
        self.retry_after_s = retry_after_s
        self.data = {key: value for key, value in data.items() if value is not None}
        self.nodes: dict[str, Any] | None = None  # a pipeline's report

    @property
    def counts(self) -> bool:
        return self.blame is Blame.PLUGIN or self.blame is Blame.TRANSPORT

    def may_repeat(self, idempotent: bool) -> bool:
        """The rule for retries and fallbacks: an uncertain write must never be papered over."""
        return self.blame is not Blame.REQUEST and (idempotent or not self.sent)

    def as_error(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "message": self.message,
            "data": {"kind": self.kind, **self.data},
        }


def invalid_params(problem: Problem) -> Failure:
    message = f"Invalid params: {problem}"
    return Failure("invalid_params", message, path=problem.path, suggestion=problem.suggestion)


def wrong_type(name: str, wanted: str) -> Failure:
    return Failure("invalid_request", f"`{name}` must be {wanted}", path=f"/{name}")


def violation(reason: str, path: str | None = None) -> Failure:
    message = f"The plugin broke its contract: {reason}"
    return Failure("contract_violation", message, sent=True, maybe_executed=True, path=path)
