"""A run as it is stored, and as ways in see it."""

import secrets
import time
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from cordis_harness.core.call import CallRequest, Reply
from cordis_harness.core.failure import Failure, StoredFailure

Status = Literal["running", "waiting", "succeeded", "failed", "cancelled"]
UNFINISHED = ("running", "waiting")
NEVER = 1e18

Path = tuple[str, ...]  # of a step
Entry = tuple[Path, str, Any]  # a step, what was noted of it, and the value


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    """What outlasts the payload. It holds nothing that a caller sent."""

    target: str
    caller: str
    trace_id: str
    reaches: list[tuple[str, str]] = []  # the plugins and methods that it can call
    user: str | None = None  # a keyed hash
    fingerprint: str | None = None  # a keyed hash of the request, if it came with a key
    erase_by: float = NEVER  # the end of the shortest `data_retention_policy`


class PendingCall(msgspec.Struct, frozen=True, kw_only=True):
    """A call that waits for approval, with the params that its target would be sent."""

    path: Path
    digest: str
    target: str
    params: dict[str, Any]
    fixed: tuple[str, ...] = ()  # the params that the gateway has set
    node: str | None = None


class Payload(msgspec.Struct, frozen=True, kw_only=True):
    """An unfinished run's request and progress, or an ended run's answer."""

    request: CallRequest | None = None
    access_token: str | None = None  # the caller's, if it can reach a plugin that exchanges it
    pipelines: dict[str, bytes] = {}  # the files of those that it can reach, as they were
    journal: list[Entry] = []  # from the executions before `first_execution`
    first_execution: int = 0
    pending: list[PendingCall] = []
    reply: Reply | None = None
    failure: StoredFailure | None = None
    nodes: dict[str, Any] | None = None  # a waiting pipeline's report so far
    attempts: int = 0
    duration_ms: float = 0


class Run(msgspec.Struct, frozen=True, kw_only=True):
    """Times are Unix seconds. A listing leaves out `payload`, and so does retention."""

    id: str
    owner: str  # a keyed hash of its principal
    status: Status
    created_at: float
    summary: Summary
    key: str | None = None  # a keyed hash of its principal and idempotency key
    execution: int = 0  # counts the times that a gateway has taken it up
    gateway: str | None = None  # the one that executes it
    has_checkpoints: bool = False  # DBOS may hold some
    ended_at: float | None = None
    expires_at: float = NEVER  # when it fails for waiting, or is deleted once it has ended
    due_at: float = NEVER  # when upkeep next has work with it
    size: int = 0
    payload: Payload | None = None

    @property
    def has_ended(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def approval_id(self) -> str:
        """Names what it waits for now: a pipeline may wait again, for other calls."""
        return str(self.execution)

    @property
    def result(self) -> Reply | Failure | None:
        """None until it has ended."""
        if not self.has_ended:
            return None
        if self.payload and time.time() < self.summary.erase_by:
            failure = self.payload.failure
            return failure.restored() if failure else self.payload.reply
        message = f"The run has {self.status}; a `data_retention_policy` has erased its answer"
        return Failure("not_found", message, status=410)

    @property
    def meta(self) -> dict[str, Any]:
        """Those fields of an answer's `meta` that its result does not hold."""
        payload = self.payload or Payload()
        return {
            "trace_id": self.summary.trace_id,
            "attempts": payload.attempts,
            "duration_ms": payload.duration_ms,
        }

    def replace(self, **changes: Any) -> "Run":
        return msgspec.structs.replace(self, **changes)


def new_id() -> str:
    """Ids sort by age, which keeps the indexes compact and gives listings their order."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(9)}"


def timestamp(unix_s: float) -> str:
    return datetime.fromtimestamp(unix_s, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
