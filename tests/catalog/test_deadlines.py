"""The end-to-end deadline, cancellation, and HTTP/2 under stress."""

import json
import socket
import time

import h2.errors

from cordis_runtime.ports import free_port
from tests.support.gateway import TOOLBOX, kind
from tests.support.h2_plugin import H2Plugin
from tests.support.nginx import nginx_command
from tests.support.processes import at_once, eventually, frozen, in_background


def counted(gateway, name):
    return gateway.result("inspect")["counts"].get(name, 0)


def test_the_deadline_cancels_the_handler(toolbox_gateway):
    def is_cancelled():  # on a busy machine, a call may expire before it has started
        response = toolbox_gateway.call("sleep", {"ms": 600_000, "tag": "late"}, timeout_ms=300)
        assert (response.status_code, kind(response)) == (504, "timeout")
        return counted(toolbox_gateway, "late.cancelled")

    eventually(is_cancelled)


def test_a_caller_who_leaves_cancels_the_handler(toolbox_gateway):
    body = json.dumps({"method": "sleep", "params": {"ms": 600_000, "tag": "left"}})
    with socket.create_connection(("127.0.0.1", toolbox_gateway.port)) as caller:
        head = f"POST /v1/plugins/call HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
        caller.sendall(f"{head}\r\n\r\n{body}".encode())
        eventually(lambda: counted(toolbox_gateway, "left.started"))
    eventually(lambda: counted(toolbox_gateway, "left.cancelled"), timeout=15)


def test_a_caller_who_leaves_at_once_is_noticed_too(toolbox_gateway):
    body = json.dumps({"method": "sleep", "params": {"ms": 600_000, "tag": "hasty"}})
    head = f"POST /v1/plugins/call HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"

    def leave():
        with socket.create_connection(("127.0.0.1", toolbox_gateway.port)) as caller:
            caller.sendall(f"{head}\r\n\r\n{body}".encode())
            time.sleep(0.01)

    for _ in range(20):
        leave()
    started = eventually(lambda: leave() or counted(toolbox_gateway, "hasty.started"))
    eventually(lambda: counted(toolbox_gateway, "hasty.cancelled") >= started, timeout=15)


def test_each_timed_out_stream_is_reset_and_harms_no_one(start_gateway, request):
    plugin = H2Plugin(max_streams=10)
    request.addfinalizer(plugin.stop)
    gateway = start_gateway({"name": "h2", "endpoint": plugin.url})
    gateway.wait_for("h2")
    endings = at_once(lambda _: kind(gateway.call("work", {"hang": 1}, timeout_ms=1500)), range(30))
    assert endings == ["timeout"] * 30
    eventually(lambda: len(plugin.started) >= 10)
    eventually(lambda: plugin.reset == [h2.errors.ErrorCodes.CANCEL] * len(plugin.started))
    assert gateway.result("work", {"quick": 1})["quick"] == 1


def test_goaway_with_calls_in_flight_fails_none_and_repeats_none(
    start_gateway, start_process, fake_plugin, tmp_path
):
    plugin, port = fake_plugin(), free_port()
    server = f"""server {{ listen 127.0.0.1:{port} http2; keepalive_requests 100;
        location / {{ proxy_pass {plugin.url}; }} }}"""
    nginx = start_process(nginx_command(tmp_path, server), port=port)
    gateway = start_gateway({"name": "behind", "endpoint": nginx.url})
    gateway.wait_for("behind")
    assert at_once(lambda n: gateway.result("work", {"n": n})["n"], range(1000), 32) == list(
        range(1000)
    )
    assert sorted(hit.params["n"] for hit in plugin.hits) == list(range(1000))


def test_a_burst_of_abandoned_calls_does_not_break_the_connection_of_others(start_gateway):
    gateway = start_gateway(TOOLBOX)
    pid = gateway.result("inspect")["pid"]
    patient = in_background(gateway.call, "sleep", {"ms": 4000})
    eventually(lambda: counted(gateway, "sleep.started"))
    with frozen(pid):  # so that it finds all the resets at once
        at_once(lambda _: gateway.call("sleep", {"ms": 1}, timeout_ms=300), range(60))
    assert patient.result().status_code == 200
    assert gateway.result("sleep", {"ms": 0}) == {"slept": 0}
