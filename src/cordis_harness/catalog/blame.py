"""Refines who is to blame for a failed attempt, so that no caller or replica hurts the rest."""

from dataclasses import dataclass

from cordis_harness.catalog.replica import Replica
from cordis_harness.core.call import Call
from cordis_harness.core.failure import Blame, Failure

_LATE_TIMER_S = 0.1
_LARGE_INPUT = 64 * 1024


@dataclass(frozen=True)
class Attempt:
    call: Call
    replica: Replica
    started: float
    allowed_s: float
    has_own_timeout: bool  # it was bounded by `attempt_timeout_ms`, not by the deadline


def blame_for(failure: Failure, attempt: Attempt, others: list[Replica], now: float) -> Blame:
    """`others` could have taken the call, and have not been tried."""
    call, elapsed = attempt.call, now - attempt.started
    if failure.blame is Blame.TRANSPORT:
        # A server may hang up on a body that is over its limit before its refusal can be read.
        hung_up_on_size = failure.sent and call.input_size > _LARGE_INPUT
        return Blame.REPLICA if others or hung_up_on_size else Blame.TRANSPORT
    if failure.blame is not Blame.PLUGIN or failure.kind == "contract_violation":
        return failure.blame
    # A plugin that is told it has little time may give up a little before that.
    if call.shortened and not attempt.has_own_timeout and elapsed > attempt.allowed_s / 2:
        return Blame.NOBODY
    if failure.kind == "timeout":
        if elapsed > attempt.allowed_s * 1.1 + _LATE_TIMER_S:
            return Blame.NOBODY  # the gateway itself was held up
        if _is_stuck_alone(attempt, others, elapsed):
            return Blame.REPLICA
    return Blame.PLUGIN


def _is_stuck_alone(attempt: Attempt, others: list[Replica], elapsed: float) -> bool:
    """It has gone silent, while another replica serves calls or at least holds none up."""
    replica = attempt.replica
    if replica.answered_at > attempt.started + elapsed / 2:
        return False
    holds_several = replica.load.in_flight > 2
    return any(
        other.served_at > attempt.started or (holds_several and not other.load.in_flight)
        for other in others
    )
