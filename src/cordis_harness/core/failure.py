"""The one classification of how a call can go wrong."""

import enum
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Final

import msgspec

from cordis_harness.core.redactor import Redactor
from cordis_protocol import rpc
from cordis_protocol.schema import Problem
from cordis_runtime.http import HttpError


class Blame(enum.Enum):
    REQUEST = "request"  # a refusal: passed on, never retried, counted or replaced
    PLUGIN = "plugin"  # a failure: counted by its key's breaker
    TRANSPORT = "transport"  # a failure that the replica's breaker counts too
    REPLICA = "replica"  # a failure that says nothing about the key or the other replicas
    NOBODY = "nobody"  # busy, shut out, or out of the caller's time: no breaker counts it


class Delivery(enum.Enum):
    """The one fact on whether a failed call took effect."""

    NOT_RUN = "not_run"  # it was never sent, or was turned away unread
    DECLINED = "declined"  # the tool read it, and said no
    UNKNOWN = "unknown"  # it may have taken effect


# kind: HTTP status, JSON-RPC code, and who is usually to blame
KINDS = {
    "waiting": (202, -32093, Blame.REQUEST),  # no error: its run will go on later
    "parse_error": (400, rpc.PARSE_ERROR, Blame.REQUEST),
    "invalid_request": (400, rpc.INVALID_REQUEST, Blame.REQUEST),
    "invalid_params": (400, rpc.INVALID_PARAMS, Blame.REQUEST),
    "missing_context": (400, rpc.INVALID_PARAMS, Blame.REQUEST),
    "unauthenticated": (401, -32080, Blame.REQUEST),
    "forbidden": (403, -32081, Blame.REQUEST),
    "auth_required": (403, -32088, Blame.REQUEST),
    "not_found": (404, rpc.METHOD_NOT_FOUND, Blame.REQUEST),
    "cancelled": (409, -32094, Blame.REQUEST),
    "too_large": (413, rpc.INVALID_REQUEST, Blame.REQUEST),
    "idempotency_conflict": (422, -32087, Blame.REQUEST),
    "input_required": (422, -32089, Blame.REQUEST),
    "rate_limited": (429, -32082, Blame.NOBODY),
    "internal_error": (500, rpc.INTERNAL_ERROR, Blame.NOBODY),
    "plugin_error": (502, rpc.SERVER_ERROR, Blame.PLUGIN),
    "contract_violation": (502, rpc.OUTPUT_VIOLATION, Blame.PLUGIN),
    "unavailable": (503, -32083, Blame.NOBODY),
    "circuit_open": (503, -32084, Blame.NOBODY),
    "overloaded": (503, -32085, Blame.NOBODY),
    "timeout": (504, rpc.DEADLINE_EXCEEDED, Blame.NOBODY),
}


class Failure(Exception):
    """A call's error. It is frozen: a layer that knows more raises a changed copy."""

    def __init__(
        self,
        kind: str,
        message: str,
        *,
        blame: Blame | None = None,
        delivery: Delivery = Delivery.NOT_RUN,
        code: int | None = None,
        status: int | None = None,
        retry_after_s: float | None = None,
        nodes: dict[str, Any] | None = None,
        **data: Any,
    ) -> None:
        usual_status, usual_code, usual_blame = KINDS[kind]
        refused_by_plugin = kind == "plugin_error" and blame is Blame.REQUEST
        self.kind: Final = kind
        self.message: Final = message
        self.blame: Final = blame or usual_blame
        self.delivery: Final = delivery
        self.code: Final = usual_code if code is None else code
        self.status: Final = status or (422 if refused_by_plugin else usual_status)
        self.retry_after_s: Final = retry_after_s
        self.nodes: Final = nodes  # a pipeline's report
        self.data: Final = _frozen(data)  # joins the error's `data`

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__ and not name.startswith("__"):
            raise AttributeError("a Failure is frozen; use `replace`")
        super().__setattr__(name, value)

    def __str__(self) -> str:
        return self.message

    @property
    def sent(self) -> bool:
        return self.delivery is not Delivery.NOT_RUN

    @property
    def maybe_executed(self) -> bool:
        return self.delivery is Delivery.UNKNOWN

    @property
    def counts(self) -> bool:
        """Whether its key's breaker counts it."""
        return self.blame is Blame.PLUGIN or self.blame is Blame.TRANSPORT

    def may_repeat(self, idempotent: bool) -> bool:
        """The rule for retries and fallbacks: an uncertain write must never be papered over."""
        return self.blame is not Blame.REQUEST and (idempotent or not self.sent)

    def replace(self, data: Mapping[str, Any] | None = None, **fields: Any) -> "Failure":
        """A copy to raise in its place. `data` is added to its own."""
        copy = Failure.__new__(Failure)
        copy.__dict__.update(self.detached().__dict__, **fields)
        copy.__dict__["data"] = _frozen({**self.data, **(data or {})})
        return copy

    def redacted(self, redactor: Redactor) -> "Failure":
        """Fit to pass on, if it holds a plugin's words."""
        data = {
            key: redactor.message(value) if isinstance(value, str) else redactor.value(value)
            for key, value in self.data.items()
        }
        return self.replace(data, message=redactor.message(self.message))

    def detached(self) -> "Failure":
        """For one that is done being raised. Its traceback holds the call's data, in a cycle."""
        self.__traceback__ = self.__context__ = None
        return self

    def stored(self) -> "StoredFailure":
        return StoredFailure(
            self.kind, self.message, self.blame.value, self.delivery.value, self.code, self.status,
            self.retry_after_s, self.nodes, dict(self.data),
        )  # fmt: skip

    def as_error(self) -> dict[str, Any]:
        data = {"kind": self.kind, **self.data}
        if self.maybe_executed:
            data["maybe_executed"] = True
        return {"code": self.code, "message": self.message, "data": data}


class StoredFailure(msgspec.Struct, frozen=True):
    """A Failure as plain data."""

    kind: str
    message: str
    blame: str
    delivery: str
    code: int
    status: int
    retry_after_s: float | None
    nodes: dict[str, Any] | None
    data: dict[str, Any]

    def restored(self) -> Failure:
        return Failure(
            self.kind, self.message, blame=Blame(self.blame), delivery=Delivery(self.delivery),
            code=self.code, status=self.status, retry_after_s=self.retry_after_s, nodes=self.nodes,
        ).replace(self.data)  # fmt: skip


def _frozen(data: Mapping[str, Any]) -> Mapping[str, Any]:
    return MappingProxyType({key: value for key, value in data.items() if value is not None})


def failure_of(error: HttpError) -> Failure:
    kind = {413: "too_large", 503: "overloaded"}.get(error.status, "invalid_request")
    message, retry_after_s = str(error), 1 if kind == "overloaded" else None
    message = message[:1].upper() + message[1:]
    return Failure(kind, message, status=error.status, retry_after_s=retry_after_s)


def invalid_params(problem: Problem) -> Failure:
    message = f"Invalid params: {problem}"
    return Failure("invalid_params", message, path=problem.path, suggestion=problem.suggestion)


def wrong_type(name: str, wanted: str) -> Failure:
    return Failure("invalid_request", f"`{name}` must be {wanted}", path=f"/{name}")


def violation(reason: str, path: str | None = None) -> Failure:
    message = f"The plugin broke its contract: {reason}"
    return Failure("contract_violation", message, delivery=Delivery.UNKNOWN, path=path)
