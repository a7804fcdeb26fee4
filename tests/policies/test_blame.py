import pytest

from cordis_harness.core.failure import Blame, Delivery, Failure, violation
from cordis_harness.policies.blame import AttemptFacts, blame_for
from tests.policies.scripted import FAILURES

ENDINGS = FAILURES | {
    "timeout": lambda: Failure("timeout", "", blame=Blame.PLUGIN, delivery=Delivery.UNKNOWN),
    "violation": lambda: violation("odd"),
}


@pytest.mark.parametrize(
    ("ending", "facts", "blame"),
    [
        ("refused", {}, Blame.REQUEST),
        ("busy", {}, Blame.NOBODY),
        ("failed", {}, Blame.PLUGIN),
        ("failed", {"replica_is_stuck": True}, Blame.PLUGIN),
        ("failed", {"shortened": True}, Blame.NOBODY),
        ("failed", {"shortened": True, "elapsed_s": 0.4}, Blame.PLUGIN),
        ("violation", {"shortened": True}, Blame.PLUGIN),
        ("unreachable", {}, Blame.TRANSPORT),
        ("unreachable", {"has_other_replica": True}, Blame.REPLICA),
        ("unreachable", {"input_size": 100_000}, Blame.TRANSPORT),
        ("lost", {}, Blame.TRANSPORT),
        ("lost", {"input_size": 100_000}, Blame.REPLICA),
        ("timeout", {}, Blame.PLUGIN),
        ("timeout", {"shortened": True}, Blame.NOBODY),
        ("timeout", {"elapsed_s": 1.5}, Blame.NOBODY),
        ("timeout", {"replica_is_stuck": True}, Blame.REPLICA),
    ],
)
def test_who_is_to_blame(ending, facts, blame):
    facts = AttemptFacts(**{"elapsed_s": 1, "allowed_s": 1, **facts})
    assert blame_for(ENDINGS[ending](), facts) is blame
