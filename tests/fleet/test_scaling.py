import math

from cordis_harness.config.fleet import Scaling
from cordis_harness.policies.scaling import Scaler
from tests.support.gateway import TOOLBOX
from tests.support.processes import eventually
from tests.support.traffic import Traffic

RULE = Scaling(min=1, max=10, target_p95_ms=250)
ONE_AT_A_TIME = """
import asyncio
from cordis_sdk import CordisPlugin

plugin = CordisPlugin("slow")
turn = asyncio.Lock()

@plugin.method
async def work() -> int:
    async with turn:
        await asyncio.sleep(0.1)
    return 1

plugin.run()
"""


class Model:
    """Callers that wait for their answers, from replicas that serve one call at a time."""

    def __init__(self, rule=RULE, count=1, start_s=1):
        self.rule, self.count, self.start_s = rule, count, start_s
        self.ready, self.ready_at, self.now = count, 0, 0
        self.scaler = Scaler()

    def run(self, seconds, callers, call_s=0.1):
        """Gives the number of replicas after each change."""
        changes = []
        for _ in range(seconds * 4):
            self.now += 0.25
            if self.now >= self.ready_at or self.count < self.ready:
                self.ready = self.count
            self.scaler.durations.extend([call_s * math.ceil(callers / self.ready)] * callers)
            wanted = self.scaler.wanted(self.rule, self.count, self.ready, callers, self.now)
            if wanted != self.count:
                self.count, self.ready_at = wanted, self.now + self.start_s
                changes.append(wanted)
        return changes


def test_it_grows_until_the_target_is_met_and_then_holds_still():
    model = Model()
    assert model.run(30, callers=12)[:2] == [2, 4]
    assert 6 <= model.count <= 8  # two callers for each replica, with some to spare
    assert model.run(600, callers=12) == []


def test_it_keeps_between_min_and_max():
    model = Model(Scaling(min=2, max=3, target_p95_ms=250))
    assert model.run(60, callers=100) == [2, 3]
    assert model.run(600, callers=0) == [2]


def test_it_shrinks_only_after_a_whole_quiet_cooldown():
    model = Model(count=6)
    assert model.run(25, callers=0) + model.run(5, callers=12) + model.run(25, callers=0) == []
    assert model.run(10, callers=0) == [1]


def test_it_shrinks_to_what_a_lighter_load_needs():
    model = Model(count=10)
    assert model.run(600, callers=4)[-1] == 2


def test_a_slow_call_that_has_a_replica_to_itself_adds_none():
    assert Model().run(600, callers=1, call_s=5) == []


def test_it_waits_for_replicas_that_are_slow_to_start():
    model = Model(count=4, start_s=100)
    assert model.run(90, callers=100) == [8]


def test_without_a_latency_target_it_follows_the_load():
    assert Model(Scaling(max=10)).run(600, callers=12) == [2, 3]
    assert Model(Scaling(max=10, target_in_flight=2)).run(600, callers=12) == [2, 4, 6]


def test_an_overloaded_plugin_gains_replicas_and_loses_them_when_idle(start_gateway, tmp_path):
    (tmp_path / "main.py").write_text(ONE_AT_A_TIME)
    scaling = {"max": 4, "target_p95_ms": 450, "cooldown_s": 2}
    gateway = start_gateway({"name": "slow", "path": str(tmp_path), "scaling": scaling})

    def p95_ms(replies):
        return sorted(reply["meta"]["duration_ms"] for reply in replies)[-len(replies) // 20]

    with Traffic(gateway, callers=6) as traffic:
        assert p95_ms(traffic.next(10)) > 450
        eventually(lambda: p95_ms(traffic.next(40)) < 450, timeout=90)
        assert len(gateway.capability("slow")["replicas"]) > 1
    with Traffic(gateway, callers=1):
        eventually(lambda: len(gateway.capability("slow")["replicas"]) == 1)


def test_a_patch_sets_and_clears_scaling(start_gateway):
    gateway = start_gateway(TOOLBOX)
    with Traffic(gateway, "sleep", {"ms": 100}):
        gateway.patch("toolbox", {"scaling": {"min": 2, "max": 2}}).raise_for_status()
        gateway.wait_for("toolbox", replicas=2)
        assert gateway.patch("toolbox", {"scaling": {"max": 100_000}}).status_code == 400
        gateway.patch("toolbox", {"scaling": None}).raise_for_status()
        eventually(lambda: len(gateway.capability("toolbox")["replicas"]) == 1)
