"""A server whose limit on open files is low."""

import asyncio
import contextlib
import resource
import socket
import sys
import time

import pytest

from cordis_runtime.connections import Connections
from tests.support.gateway import kind
from tests.support.processes import eventually, in_background
from tests.support.rude_clients import CALL, is_open

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it uses prlimit and TCP_INFO")


def limit_files(gateway, most):
    resource.prlimit(gateway.popen.pid, resource.RLIMIT_NOFILE, (most, 256))


def test_idle_connections_give_way(start_gateway, fake_plugin):
    plugin = fake_plugin(lambda params: plugin.hang() if params else {})
    gateway = start_gateway(plugin.entry())
    limit_files(gateway, 256)
    running = in_background(gateway.call, "work", {"hang": True})
    eventually(lambda: plugin.hits)
    with contextlib.ExitStack() as stack:
        address = ("127.0.0.1", gateway.port)
        idle = [stack.enter_context(socket.create_connection(address)) for _ in range(300)]
        eventually(lambda: sum(map(is_open, idle)) < 192, timeout=15)
        assert is_open(idle[-1])
        assert gateway.http.post(CALL, json={"method": "work"}).status_code == 200
        plugin.release.set()
        assert running.result().status_code == 200


def test_a_file_that_closes_early_does_not_hide_the_later_ones():
    connections = Connections(0)
    with contextlib.ExitStack() as stack:
        first, *_, last = (stack.enter_context(socket.socket()) for _ in range(200))
        first.close()
        assert connections._files_in_use() >= last.fileno()


def test_a_busy_plugin_leaves_files_for_the_others(start_gateway, fake_plugin):
    busy = fake_plugin(lambda _: busy.hang())
    gateway = start_gateway(busy.entry("busy"), fake_plugin().entry("other"))
    limit_files(gateway, 150)
    assert gateway.reload().status_code == 200
    calls = [in_background(gateway.call, "work", plugin="busy") for _ in range(50)]
    eventually(lambda: len(busy.hits) == 50)
    assert kind(gateway.call("work", plugin="busy", timeout_ms=2000)) == "overloaded"
    assert gateway.result("work", plugin="other") == {}
    busy.release.set()
    assert {call.result().status_code for call in calls} == {200}


def test_a_plugin_that_the_gateway_cannot_check_stays_ready(start_gateway, fake_plugin):
    entry = fake_plugin().entry(headers={"connection": "close"}, health_check={"interval_ms": 20})
    gateway = start_gateway(entry)
    limit_files(gateway, 3)
    time.sleep(0.5)  # many checks
    limit_files(gateway, 256)
    assert gateway.result("work") == {}
    assert "unhealthy" not in gateway.output


async def test_a_request_on_its_way_to_a_handler_is_not_idle():
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        address = listener.getsockname()
        idle, asking = (stack.enter_context(socket.create_connection(address)) for _ in range(2))
        for _ in range(2):
            stack.enter_context(listener.accept()[0])
        await asyncio.sleep(0.3)
        busy = set()
        asyncio.get_running_loop().call_later(0.01, busy.add, "{}:{}".format(*asking.getsockname()))
        await Connections(address[1])._close_idle(2, busy.copy)
        eventually(lambda: not is_open(idle))
        assert is_open(asking)
