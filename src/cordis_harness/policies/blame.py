"""Decides who is to blame for a failed attempt, so that no caller or replica hurts the rest."""

from dataclasses import dataclass

from cordis_harness.core.failure import Blame, Failure

_LATE_TIMER_S = 0.1
_LARGE_INPUT = 64 * 1024


@dataclass(frozen=True, kw_only=True)
class AttemptFacts:
    elapsed_s: float
    allowed_s: float
    shortened: bool = False  # it was allowed less than the plugin's own time
    input_size: int = 0
    has_other_replica: bool = False  # one that could have taken the call, and was not tried
    replica_is_stuck: bool = False  # it has gone silent, and another has not


def blame_for(failure: Failure, facts: AttemptFacts) -> Blame:
    if failure.blame is Blame.TRANSPORT:
        # A server may hang up on a body that is over its limit before its refusal can be read.
        hung_up_on_size = failure.sent and facts.input_size > _LARGE_INPUT
        return Blame.REPLICA if facts.has_other_replica or hung_up_on_size else Blame.TRANSPORT
    if failure.blame is not Blame.PLUGIN or failure.kind == "contract_violation":
        return failure.blame
    # A plugin that is told it has little time may give up a little before that.
    if facts.shortened and facts.elapsed_s > facts.allowed_s / 2:
        return Blame.NOBODY
    if failure.kind != "timeout":
        return Blame.PLUGIN
    if facts.elapsed_s > facts.allowed_s * 1.1 + _LATE_TIMER_S:
        return Blame.NOBODY  # the gateway itself was held up
    return Blame.REPLICA if facts.replica_is_stuck else Blame.PLUGIN
