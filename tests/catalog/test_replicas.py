"""Joining, health, balancing and contracts that change."""

import os
import signal

import pytest

from tests.support.fake_plugin import OPEN_CONTRACT, Raw
from tests.support.gateway import kind
from tests.support.processes import at_once, eventually, freeze, in_background

QUICK = {"health_check": {"interval_ms": 60}}


def replicated(*plugins, **settings):
    return {"name": "fake", "endpoints": [plugin.url for plugin in plugins], **QUICK, **settings}


def test_plugins_that_are_down_or_frozen_at_start_join_when_they_are_up(
    fake_plugin, start_plugin, start_gateway
):
    healthy, stopped, frozen = fake_plugin(), fake_plugin(), start_plugin()
    stopped.stop()
    freeze(frozen.pid)
    try:
        gateway = start_gateway(
            healthy.entry("healthy"),
            stopped.entry("stopped"),
            {"name": "frozen", "endpoint": frozen.url},
        )
        gateway.wait_for("healthy")
        health = gateway.http.get("/health/plugins").json()
        assert [entry["status"] for entry in health.values()] == [
            "healthy",
            "unhealthy",
            "unhealthy",
        ]
        assert gateway.result(plugin="healthy") == {}
        assert kind(gateway.call("work", plugin="stopped")) == "unavailable"
        eventually(
            lambda: any(
                line["level"] == "WARN" and line.get("plugin") == "stopped"
                for line in gateway.log_lines()
            )
        )
    finally:
        os.kill(frozen.pid, signal.SIGCONT)
    fake_plugin(port=stopped.port)
    for name in ("stopped", "frozen"):
        gateway.wait_for(name)
    assert gateway.result(plugin="stopped") == gateway.result("echo") == {}


def test_the_list_of_capabilities(toolbox_gateway):
    entry = toolbox_gateway.capability("toolbox")
    assert (entry["name"], entry["status"], entry["reason"]) == ("toolbox", "READY", None)
    assert entry["methods"][:2] == ["echo", "add"]
    assert entry["last_health_check"].endswith("Z")
    assert entry["input_schema_hash"] != entry["output_schema_hash"]


@pytest.mark.parametrize(
    ("description", "reason"),
    [
        (Raw(404), "HTTP 404"),
        (Raw(200, b"hello"), "line 1"),
        (Raw(200, OPEN_CONTRACT | {"input_schema": {"properties": {}}}), "type: object"),
        (Raw(200, OPEN_CONTRACT | {"output_schema": {"type": "text"}}), "output_schema.type"),
    ],
)
def test_a_plugin_with_no_valid_contract_is_rejected_until_it_has_one(
    fake_plugin, start_gateway, description, reason
):
    plugin = fake_plugin()
    plugin.describe = description
    gateway = start_gateway(plugin.entry(**QUICK))
    assert reason in gateway.wait_for("fake", "REJECTED")["reason"]
    assert (kind(gateway.call("work", plugin="fake")), plugin.hits) == ("unavailable", [])
    plugin.describe = None
    gateway.wait_for("fake")


def test_a_contract_file_outranks_what_the_plugin_says(fake_plugin, start_gateway, tmp_path):
    (tmp_path / "terms.yaml").write_text(
        "name: work\ninput_schema: {type: object, required: [a]}\noutput_schema: {}"
    )
    talkative, silent = fake_plugin(protocol="capability"), fake_plugin()
    silent.describe = Raw(404)
    gateway = start_gateway(
        talkative.entry("a", contract="terms.yaml"), silent.entry("b", contract="terms.yaml")
    )
    for name in "ab":
        assert kind(gateway.call(plugin=name)) == "invalid_params"
        assert gateway.result(params={"a": 1}, plugin=name) == {"a": 1}


def test_health_that_alternates_does_not_flap_but_health_that_stays_down_counts(
    fake_plugin, start_gateway
):
    plugin, checks = fake_plugin(), []
    gateway = start_gateway(plugin.entry(**QUICK))
    gateway.wait_for("fake")
    plugin.health = lambda: checks.append(1) or {"status": "DOWN" if len(checks) % 3 else "UP"}
    while len(checks) < 12:
        assert gateway.call("work").status_code == 200
    for answer, reason in (({"status": "DOWN"}, "says DOWN"), ({"ok": True}, "must answer")):
        plugin.health = answer
        eventually(lambda reason=reason: reason in (gateway.capability("fake")["reason"] or ""))
        assert kind(gateway.call("work")) == "unavailable"
    plugin.health = {"status": "UP"}
    gateway.wait_for("fake")


def test_calls_are_spread_and_a_dead_replica_fails_none(fake_plugin, start_gateway):
    plugins = [fake_plugin(idempotent=True) for _ in range(3)]
    gateway = start_gateway(replicated(*plugins))
    gateway.wait_for("fake", replicas=3)
    eventually(lambda: at_once(gateway.result, ["work"] * 30) and all(p.hits for p in plugins))

    def call(number):
        if number == 50:
            plugins[0].stop()
        return gateway.call("work").status_code

    assert set(at_once(call, range(300), 8)) == {200}


def test_a_replica_with_too_little_room_is_avoided_unless_it_is_the_last(
    fake_plugin, start_gateway
):
    cramped, roomy = (fake_plugin(resource_requirements={"mem_mb": 1200}) for _ in range(2))
    cramped.health = {"status": "UP", "metrics": {"mem_free_mb": 800}}
    gateway = start_gateway(replicated(cramped, roomy))
    gateway.wait_for("fake", replicas=2)
    at_once(gateway.result, ["work"] * 40)
    assert (len(cramped.hits), len(roomy.hits)) == (0, 40)
    roomy.health = {"status": "DOWN"}
    eventually(lambda: gateway.result("work") == {} and cramped.hits)


def test_in_a_rollout_each_call_meets_the_contract_of_its_replica(fake_plugin, start_gateway):
    def version(name):
        schema = {"type": "object", "required": [name]}
        return {"input_schema": schema, "output_schema": schema}

    old, new = fake_plugin(**version("old")), fake_plugin(**version("new"))
    gateway = start_gateway(replicated(old, new))
    gateway.wait_for("fake", replicas=2)
    for name in ["old", "new"] * 10:
        assert gateway.result("work", {name: 1}) == {name: 1}
    assert ({*map(str, (h.params for h in old.hits))}, len(new.hits)) == ({"{'old': 1}"}, 10)
    assert kind(gateway.call("work")) == "invalid_params"
    old.contract = new.contract
    eventually(lambda: gateway.call("work", {"old": 1}).status_code == 400)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_the_calls_that_one_replica_loses_together_do_not_shut_out_the_others(
    start_plugin, start_gateway, fault
):
    bad, good = start_plugin(), start_plugin()
    gateway = start_gateway(
        replicated(bad, good, timeout_ms=5000, health_check={"interval_ms": 60_000})
    )
    gateway.wait_for("fake", replicas=2)
    calls = [in_background(gateway.call, "sleep", {"ms": 3000}) for _ in range(30)]
    eventually(lambda: sum(r["in_flight"] for r in gateway.capability("fake")["replicas"]) == 30)
    os.kill(bad.pid, fault)
    assert sum(call.result().status_code != 200 for call in calls) >= 5
    bad.kill()
    assert "a circuit is open" not in gateway.output
    eventually(lambda: gateway.call("sleep", {"ms": 0}).status_code == 200, timeout=8)


def test_a_plugin_too_busy_for_its_health_checks_still_gets_calls(fake_plugin, start_gateway):
    plugin = fake_plugin()
    gateway = start_gateway(plugin.entry(health_check={"interval_ms": 60, "timeout_ms": 300}))
    gateway.wait_for("fake")
    plugin.health = plugin.hang
    gateway.wait_for("fake", "UNHEALTHY")
    assert gateway.result("work") == {}


def test_a_known_plugin_is_not_rejected_for_a_passing_refusal_to_describe(
    fake_plugin, start_gateway
):
    plugin = fake_plugin(description=None, context_token_fields=None)
    gateway = start_gateway(plugin.entry(**QUICK))
    gateway.wait_for("fake")
    plugin.describe = Raw(401)
    assert gateway.wait_for("fake", "UNHEALTHY")["methods"] == ["work"]
