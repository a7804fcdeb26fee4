import random
from collections import Counter
from types import SimpleNamespace

from cordis_harness.policies.balance import PeakEwma, pick


def shares(replicas, now):
    chance = random.Random(0).random
    return Counter(pick(replicas, now, chance).name for _ in range(3000))


def three():
    return [SimpleNamespace(name=name, load=PeakEwma()) for name in "abc"]


def test_equal_replicas_share_the_calls():
    assert all(900 < count < 1100 for count in shares(three(), 0).values())


def test_a_busy_replica_is_avoided():
    replicas = three()
    replicas[0].load.in_flight = 5
    assert shares(replicas, 0)["a"] == 0


def test_a_slow_or_failing_replica_is_avoided_then_tried_again():
    for spoil in (lambda load: load.record(0.5, 0), lambda load: load.record_failure(0)):
        replicas = three()
        spoil(replicas[0].load)
        assert shares(replicas, 1)["a"] == 0
        assert shares(replicas, 60)["a"] > 900
