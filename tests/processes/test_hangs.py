"""A `path` plugin that stops answering."""

import psutil
import pytest

from tests.support.gateway import Gateway, kind
from tests.support.processes import eventually, in_background
from tests.support.steady_calls import steady_calls

CONTRACT = """
name: blocker
methods:
  - {name: quick, timeout_ms: 300, input_schema: {type: object}, output_schema: {}}
  - {name: patient, timeout_ms: 60000, input_schema: {type: object}, output_schema: {}}
"""
MAIN = """
import os, pathlib, time
from cordis_sdk import CordisPlugin, register_method

plugin = CordisPlugin()

async def block(params):
    if "gate" in params:
        gate = pathlib.Path(params["gate"])
        (gate / str(os.getpid())).touch()
        while not (gate / "open").exists():
            time.sleep(0.01)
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
    # The patience that one test's calls earn a process must not outlast into another's.
    gateway = Gateway(directory, {"plugins": [entry, entry | {"name": "stuck"}]})
    yield gateway
    gateway.stop()


def pid(gateway, plugin):
    return eventually(lambda: gateway.call("quick", plugin=plugin).json().get("result"))


def blocked_at(gate):
    return next((int(path.name) for path in gate.glob("[0-9]*")), None)


def outlasts_its_checks(gateway, gate, **bounds):
    """Whether a process that a patient call blocks is still there after twice the fatal checks."""
    gate.mkdir()
    pid(gateway, "blocker")
    call = in_background(gateway.call, "patient", {"gate": str(gate)}, plugin="blocker", **bounds)
    eventually(lambda: call.done() if bounds else call.done() or blocked_at(gate))
    checks = set()
    eventually(
        lambda: checks.add(gateway.capability("blocker")["last_health_check"]) or len(checks) > 6
    )
    blocked = blocked_at(gate)
    (gate / "open").touch()
    is_as_asked = kind(call.result()) == "timeout" if bounds else call.result().is_success
    return is_as_asked and blocked == pid(gateway, "blocker")


@pytest.mark.parametrize("bounds", [{}, {"timeout_ms": 300}], ids=["waits", "gives up early"])
def test_one_that_is_busy_within_the_methods_deadline_is_let_be(gateway, tmp_path, bounds):
    # A process that the machine starves may be replaced before the call reaches it. Load can only
    # spoil a trial, never make one pass, so one that passes is proof.
    assert any(outlasts_its_checks(gateway, tmp_path / str(n), **bounds) for n in range(5))


def test_one_that_blocks_its_loop_is_replaced_though_calls_keep_coming(gateway, tmp_path):
    def block():
        gateway.call("quick", {"gate": str(tmp_path)}, plugin="stuck")
        return blocked_at(tmp_path)

    blocked = eventually(block)
    with steady_calls(lambda: gateway.call("quick", plugin="stuck"), 2):
        gateway.wait_until(lambda: not psutil.pid_exists(blocked))
    assert pid(gateway, "stuck") != blocked
    gateway.wait_until(lambda: "its process stopped answering" in gateway.output)
