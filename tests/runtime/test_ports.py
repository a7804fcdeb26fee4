import contextlib
import socket
import subprocess
import sys
from unittest import mock

import pytest

from cordis_protocol.findings import ConfigError
from cordis_runtime import ports
from tests.support.processes import ROOT

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has abstract sockets")


def is_reservable(port):
    with mock.patch.object(ports, "_RESERVABLE", [port]):
        try:
            with ports.reserved_port():
                return True
        except OSError:
            return False


def test_a_port_is_given_again_once_it_is_released():
    def is_given_again():
        with ports.claimed_address("127.0.0.1", 0) as (_, port):
            pass
        return is_reservable(port)

    assert is_given_again() or is_given_again()  # another test may have taken it meanwhile


def test_no_port_is_given_twice_in_a_row():
    given = []
    for _ in range(400):  # as many of the kernel's choice would all but surely hold a pair
        with ports.reserved_port() as port:
            given.append(port)
    assert len(set(given)) == len(given)


@on_linux
def test_another_process_is_not_given_a_reserved_port():
    with ports.reserved_port() as port:
        code = f"from {__name__} import is_reservable; print(is_reservable({port}))"
        said = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert said == "False\n"


@on_linux
def test_ports_are_above_those_that_the_kernel_hands_out():
    with open("/proc/sys/net/ipv4/ip_local_port_range") as setting:
        if setting.read().split() != ["32768", "60999"]:
            pytest.skip("this system has its own range of ephemeral ports")
    with ports.reserved_port() as port, ports.claimed_address("127.0.0.1", 0) as (_, claimed):
        assert min(port, claimed) > 60999


def test_a_server_without_reuseaddr_can_bind_what_it_is_given():
    with ports.reserved_port() as port, socket.socket() as server:
        server.bind(("127.0.0.1", port))


@pytest.mark.parametrize("state", ["listening", "closed first"])
def test_a_port_in_use_is_passed_over(state):
    with contextlib.ExitStack() as opened:
        with ports.reserved_port() as port:
            server = opened.enter_context(socket.create_server(("127.0.0.1", port)))
        if state == "closed first":  # which leaves it in TIME_WAIT
            with socket.create_connection(("127.0.0.1", port)) as client:
                server.accept()[0].close()
                client.recv(1)
            server.close()
        assert not is_reservable(port)


def test_with_no_port_left_a_server_is_told_so(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setattr(ports, "_RESERVABLE", [server.getsockname()[1]])
        with pytest.raises(ConfigError, match=r"cannot listen on 127\.0\.0\.1:0: no port from"):
            ports.check_address("127.0.0.1", 0)
