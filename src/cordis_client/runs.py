"""A stored run as a Python value, and the rules for waiting on one."""

import math
import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from cordis_client import answers
from cordis_client.answers import GatewayError, Result

Status = Literal["running", "waiting", "succeeded", "failed", "cancelled"]

_POLL_S = 20  # short enough for a proxy's idle timeout
_PAUSE_S = 0.25
_MAX_OUTAGE_S = 120
_PASSING = ("no_answer", "unavailable", "overloaded", "rate_limited")


@dataclass(frozen=True)
class Run:
    """A run as it was when it was read. One that has just started has only `id` and `status`."""

    id: str
    status: Status
    target: str | None = None
    caller: str | None = None
    created_at: datetime | None = None
    approval: dict[str, Any] | None = None
    """While it waits: the approval's `id`, and the `calls` that would run."""
    body: dict[str, Any] = field(default_factory=dict, repr=False)
    """The gateway's whole answer."""

    @property
    def has_ended(self) -> bool:
        return self.status not in ("running", "waiting")

    def result(self) -> Result:
        """Raises GatewayError if it has failed or not ended; ValueError if it was only listed."""
        if "result" in self.body:
            return answers.result_of(self.body)
        if "error" in self.body:
            raise GatewayError(self.body["error"]["message"], None, self.body)
        if self.has_ended:
            raise ValueError("this holds no answer; read the run with `get_run` or `wait`")
        raise answers.unfinished(self.body["run"])


def run_of(body: dict[str, Any]) -> Run:
    run = body["run"]
    created_at = datetime.fromisoformat(run["created_at"]) if "created_at" in run else None
    return Run(
        run["id"], run["status"], run.get("target"), run.get("caller"), created_at,
        run.get("approval"), body,
    )  # fmt: skip


class Wait:
    """One wait for a run's end. It outlasts a gateway's restart, as the run does."""

    def __init__(self, timeout_s: float | None, request_timeout_s: float | None) -> None:
        self._give_up = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
        self._poll_s = min(_POLL_S, (request_timeout_s or math.inf) / 2)
        self._failing_since: float | None = None

    @property
    def poll_s(self) -> float:
        return max(0, min(self._poll_s, self._give_up - time.monotonic()))

    def pause_after(self, seen: Run | GatewayError) -> float | None:
        """The seconds until the next look; None if the wait is over. Raises a lasting error."""
        now = time.monotonic()
        if isinstance(seen, Run):
            self._failing_since = None
            return None if seen.has_ended or now >= self._give_up else _PAUSE_S
        self._failing_since = self._failing_since or now
        give_up = min(self._give_up, self._failing_since + _MAX_OUTAGE_S)
        is_foreign = seen.kind == "no_answer" and (seen.status or 500) < 500
        if seen.kind not in _PASSING or is_foreign or now >= give_up:
            raise seen
        return min(seen.retry_after_s or _PAUSE_S, give_up - now)
