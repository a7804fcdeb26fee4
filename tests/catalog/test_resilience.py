"""Breakers, fallbacks and limits, over real sockets."""

from tests.support.fake_plugin import DROP, rpc_error
from tests.support.gateway import kind
from tests.support.processes import eventually, in_background

THREE = {"failure_threshold": 3, "timeout_ms": 600_000}


def fails_when_asked(params):
    return rpc_error(params["code"]) if "code" in params else {"ok": True}


def test_refusals_are_neither_retried_nor_counted(fake_plugin, start_gateway):
    plugin = fake_plugin(fails_when_asked, idempotent=True)
    gateway = start_gateway(plugin.entry(retry_count=2, circuit_breaker=THREE, fallback=["empty"]))
    assert {gateway.call("work", {"code": -32602}).status_code for _ in range(10)} == {422}
    assert (gateway.result("work"), len(plugin.hits)) == ({"ok": True}, 11)


def test_an_uncertain_write_runs_once_and_no_fallback_hides_it(fake_plugin, start_gateway):
    plugin = fake_plugin(lambda _: DROP)
    gateway = start_gateway(plugin.entry(fallback=["empty"]))
    assert gateway.call("work").json()["error"]["data"]["maybe_executed"] is True
    assert len(plugin.hits) == 1


def test_an_open_breaker_spares_the_plugin_with_and_without_a_fallback(fake_plugin, start_gateway):
    plugin = fake_plugin(fails_when_asked)
    gateway = start_gateway(plugin.entry(circuit_breaker=THREE))
    for _ in range(3):
        gateway.call("work", {"code": -32000})
    refused = gateway.call("work")
    assert (refused.status_code, kind(refused)) == (503, "circuit_open")
    assert int(refused.headers["retry-after"]) > 500
    gateway.reload({"plugins": [plugin.entry(circuit_breaker=THREE, fallback=[{"value": 7}])]})
    answer = gateway.call("work").json()
    assert (answer["result"], answer["meta"]["status"]) == (7, "fallback")
    assert answer["meta"]["fallback"] == {"strategy": "value", "cause": "circuit_open"}
    assert len(plugin.hits) == 3


def test_one_failing_city_leaves_the_others_answering(fake_plugin, start_gateway):
    plugin = fake_plugin(
        lambda params: rpc_error(-32000) if params["city"] == "杭州 🌧" else "fine",
        circuit_breaker={"key": "weather.{city}", **THREE},
    )
    gateway = start_gateway(plugin.entry())
    kinds = [kind(gateway.call("work", {"city": "杭州 🌧"})) for _ in range(4)]
    assert kinds == ["plugin_error"] * 3 + ["circuit_open"]
    assert gateway.result("work", {"city": "Oslo"}) == "fine"


def test_the_chain_goes_from_backup_to_cache_to_empty(fake_plugin, start_gateway):
    primary = fake_plugin(lambda _: "fresh", idempotent=True)
    backup = fake_plugin(
        lambda _: "backed up", name="other", output_schema={"type": "string"}, idempotent=True
    )
    chain = [{"plugin": "backup"}, {"cache": {"max_age_s": 600}}, "empty"]
    gateway = start_gateway(primary.entry(fallback=chain), backup.entry("backup"))
    assert gateway.result("work", {"q": 1}) == "fresh"
    primary.stop()
    assert gateway.result("work", {"q": 1}) == "backed up"
    backup.answer = lambda _: 404  # breaks the backup's own contract
    assert [gateway.result("work", {"q": q}) for q in (1, 2)] == ["fresh", {}]


def test_a_plugin_that_was_never_up_still_falls_back(fake_plugin, start_gateway):
    down, backup = fake_plugin(), fake_plugin()
    down.stop()
    gateway = start_gateway(
        down.entry("down", fallback=[{"plugin": "backup"}]), backup.entry("backup")
    )
    assert gateway.result("work", {"a": 1}, plugin="down") == {"a": 1}


def test_a_fixed_value_that_a_late_contract_outlaws_is_never_served(fake_plugin, start_gateway):
    plugin = fake_plugin(
        lambda _: rpc_error(-32000), idempotent=True, output_schema={"type": "string"}
    )
    gateway = start_gateway(plugin.entry(fallback=[{"value": 5}]))
    assert kind(gateway.call("work")) == "plugin_error"


def test_a_full_queue_refuses_at_once_and_other_plugins_go_on(fake_plugin, start_gateway):
    slow, quick = fake_plugin(lambda _: slow.hang()), fake_plugin(name="quick")
    gateway = start_gateway(
        slow.entry(max_concurrency=2, max_queue=3, circuit_breaker=THREE), quick.entry("quick")
    )
    calls = [in_background(gateway.call, "work") for _ in range(12)]
    eventually(lambda: sum(call.done() for call in calls) == 7 and len(slow.hits) == 2)
    refusal = next(call.result() for call in calls if call.done())
    assert (kind(refusal), refusal.headers["retry-after"]) == ("overloaded", "1")
    assert gateway.result("quick") == {}
    slow.release.set()
    assert sorted(call.result().status_code for call in calls) == [200] * 5 + [503] * 7


def test_a_full_gateway_refuses_calls_but_not_its_operators(fake_plugin, start_gateway):
    plugin = fake_plugin(lambda _: plugin.hang())
    gateway = start_gateway(plugin.entry(), server={"max_requests_in_flight": 3})
    held = [in_background(gateway.call, "work") for _ in range(3)]
    eventually(lambda: len(plugin.hits) == 3)
    refusal = gateway.call("work")
    assert (kind(refusal), refusal.headers["retry-after"]) == ("overloaded", "1")
    assert gateway.http.get("/health").status_code == gateway.reload().status_code == 200
    plugin.release.set()
    assert [call.result().status_code for call in held] == [200] * 3


def test_a_rate_limit(fake_plugin, start_gateway):
    gateway = start_gateway(fake_plugin().entry(rate_limit={"per_second": 0.01, "burst": 2}))
    responses = [gateway.call("work") for _ in range(3)]
    assert [response.status_code for response in responses] == [200, 200, 429]
    assert int(responses[2].headers["retry-after"]) > 50


def test_a_violation_can_warn_or_quarantine(fake_plugin, start_gateway):
    plugin = fake_plugin(output_schema={"required": ["total"]})
    gateway = start_gateway(
        plugin.entry("warns", on_violation="warn"),
        plugin.entry("strict", on_violation="quarantine"),
    )
    warned = gateway.call(plugin="warns").json()
    assert (warned["result"], "total" in warned["meta"]["contract_violation"]) == ({}, True)
    assert kind(gateway.call(plugin="strict")) == "contract_violation"
    assert kind(gateway.call(params={"total": 1}, plugin="strict")) == "unavailable"
    assert gateway.capability("strict")["status"] == "REJECTED"
    gateway.reload()
    assert gateway.result(params={"total": 1}, plugin="strict") == {"total": 1}


def test_the_sdks_own_output_check_is_a_violation_too(toolbox_gateway):
    response = toolbox_gateway.call("total", {"result": {"total": "many"}})
    assert (kind(response), response.json()["error"]["data"]["path"]) == (
        "contract_violation",
        "/total",
    )


def test_a_methods_own_fallback_holds_while_the_contract_is_unknown(fake_plugin, start_gateway):
    down = fake_plugin()
    down.stop()
    gateway = start_gateway(down.entry(fallback=["empty"], methods={"write": {"fallback": []}}))
    assert gateway.result("read", plugin="fake") == {}
    assert kind(gateway.call("write", plugin="fake")) == "unavailable"


def test_a_callers_large_body_opens_no_breaker(fake_plugin, start_gateway):
    plugin = fake_plugin(lambda params: DROP if params else "fine")
    gateway = start_gateway(plugin.entry(circuit_breaker=THREE))
    for _ in range(3):
        assert kind(gateway.call("work", {"large": "x" * 100_000})) == "unavailable"
    assert gateway.result("work") == "fine"
