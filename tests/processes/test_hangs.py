"""A `path` plugin that stops answering."""

import pytest

from tests.support.gateway import Gateway, kind
from tests.support.processes import eventually
from tests.support.steady_calls import steady_calls

CONTRACT = """
name: blocker
methods:
  - {name: quick, timeout_ms: 300, input_schema: {type: object}, output_schema: {}}
  - {name: patient, timeout_ms: 60000, input_schema: {type: object}, output_schema: {}}
"""
MAIN = """
import os, time
from cordis_sdk import CordisPlugin, register_method

plugin = CordisPlugin()

async def block(params):
    time.sleep(params.get("seconds", 0))
    return os.getpid()

register_method("quick")(block)
register_method("patient")(block)
plugin.run()
"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hangs")
    (directory / "plugin.yaml").write_text(CONTRACT)
    (directory / "main.py").write_text(MAIN)
    entry = {
        "name": "blocker",
        "path": ".",
        "health_check": {"interval_ms": 50, "timeout_ms": 200, "unhealthy_after": 1},
        "circuit_breaker": {"failure_threshold": 1_000_000},
    }
    gateway = Gateway(directory, {"plugins": [entry]})
    yield gateway
    gateway.stop()


def pid(gateway):
    return eventually(lambda: gateway.call("quick").json().get("result"))


def last_check(gateway):
    return gateway.capability("blocker")["last_health_check"]


def test_one_that_is_busy_with_a_call_within_its_deadline_is_let_be(gateway):
    assert pid(gateway) == gateway.result("patient", {"seconds": 2})


def test_a_caller_cannot_have_it_replaced_by_giving_up_early(gateway):
    before = pid(gateway)
    assert kind(gateway.call("patient", {"seconds": 2}, timeout_ms=200)) == "timeout"
    assert pid(gateway) == before


def test_one_that_blocks_its_loop_is_replaced_though_calls_keep_coming(gateway):
    before = pid(gateway)
    for _ in range(2):  # a check that finds it idle ends the patience of earlier calls
        checked = last_check(gateway)
        gateway.wait_until(lambda checked=checked: last_check(gateway) != checked)
    assert kind(gateway.call("quick", {"seconds": 600})) == "timeout"
    with steady_calls(lambda: gateway.call("quick"), 2):
        gateway.wait_until(lambda: "its process stopped answering" in gateway.output)
    assert pid(gateway) != before
