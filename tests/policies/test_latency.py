import random

import pytest

from cordis_harness.policies.latency import LatencyWatch, break_probability

HEAVY_TAILS = {
    "lognormal": lambda chance: chance.lognormvariate(-3, 1.5),
    "pareto": lambda chance: 0.02 * chance.paretovariate(1.1),
    "4% slow": lambda chance: 3.0 if chance.random() < 0.04 else 0.02,
    "5% slow": lambda chance: 3.0 if chance.random() < 0.05 else 0.02,
    "8% slow": lambda chance: 3.0 if chance.random() < 0.08 else 0.02,
}


class Traffic:
    def __init__(self, per_second, seed=0):
        self.watch, self.now, self.step, self.chance = (
            LatencyWatch(),
            0.0,
            1 / per_second,
            random.Random(seed),
        )

    def run(self, seconds, latency):
        """The diverted share after each call."""
        shares = []
        for _ in range(int(seconds / self.step)):
            self.now += self.step
            self.watch.record(latency(self.chance), self.now)
            shares.append(self.watch.diverted_share(self.now))
        return shares


def with_p95(seconds):
    return lambda chance: chance.uniform(0.2, 1.042) * seconds


def test_the_formula():
    assert round(break_probability(0.2, 0.2), 2) == 0.05
    assert round(break_probability(1.2, 0.2), 2) == 0.88
    assert break_probability(0.02, 0.001) < 0.1


@pytest.mark.parametrize("per_second", [2, 15, 100])
@pytest.mark.parametrize("tail", HEAVY_TAILS)
def test_a_steady_heavy_tail_is_never_degraded(tail, per_second):
    for seed in range(5):
        assert not any(Traffic(per_second, seed).run(600, HEAVY_TAILS[tail]))


@pytest.mark.parametrize("per_second", [2, 15, 100])
def test_a_sixfold_p95_is_degraded_until_it_is_fast_again(per_second):
    traffic = Traffic(per_second)
    assert not any(traffic.run(120, with_p95(0.2)))
    traffic.run(40, with_p95(1.2))
    held = traffic.run(400, with_p95(1.2))
    assert min(held) > 0.5
    assert sum(held) / len(held) == pytest.approx(0.88, abs=0.05)
    assert traffic.run(25, with_p95(0.2))[-1] == 0


def test_a_tail_that_grows_is_noticed_too():
    traffic = Traffic(100)
    traffic.run(60, with_p95(0.2))
    assert traffic.run(30, lambda chance: 1.2 if chance.random() < 0.1 else 0.1)[-1] > 0.5


def test_there_is_hysteresis():
    traffic = Traffic(50)
    traffic.run(60, lambda _: 0.2)
    assert not any(traffic.run(10, lambda _: 0.7))
    traffic.run(10, lambda _: 1.2)
    assert all(traffic.run(30, lambda _: 0.7))


def test_a_lasting_change_becomes_the_new_normal():
    traffic = Traffic(20)
    traffic.run(60, with_p95(0.2))
    assert traffic.run(590, with_p95(1.2))[-1] > 0
    traffic.run(20, with_p95(1.2))
    assert not any(traffic.run(120, with_p95(1.2)))
