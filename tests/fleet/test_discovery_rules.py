"""The parts of discovery that need no server."""

import asyncio

import pytest

from cordis_harness.discovery.instances import KnownInstances
from cordis_harness.discovery.listing import Instance, addresses, is_wanted
from cordis_harness.discovery.probes import NotUpYet, Probes
from tests.support.virtual_time import now, on_fake_clock

A, B = Instance("service", "a:1"), Instance("service", "b:1")


@pytest.mark.parametrize(
    ("host", "address"),
    [("10.0.1.10", "10.0.1.10:80"), ("::1", "[::1]:80"), ("Tool_1.internal", "tool_1.internal:80")],
)
def test_an_address_is_a_host_and_a_port(host, address):
    assert addresses([(host, 80)]) == {address}


@pytest.mark.parametrize(
    "host",
    [
        *("", None, "a/b", "user:password@a", "a?b", "a#b", "a\\b", "a b", "a\n", "a:1"),
        *("0.0.0.0", "169.254.1.1", "::ffff:169.254.1.1", "fe80::1", "::1%/path"),
        *("2851995905", "0xa9fe0101", "169.254.257", "169.254.1.1."),
    ],
)
def test_any_other_host_is_dropped(host):
    assert not addresses([(host, 80)])


def test_a_bad_port_or_service_name_is_dropped():
    assert not addresses(("a", port) for port in (0, 65536, "80", "80/path", True, None))
    assert not any(is_wanted(name, ["*"]) for name in ("..", "a/b", "a?b", ""))


def test_a_removal_counts_at_once_unless_an_outage_came_before():
    known = KnownInstances()
    known.listed({"service": {A.address, B.address}})
    known.listed({"service": {A.address}})
    assert known.instances() == {A}
    known.disconnected()
    known.prune(lambda _: False, 0, 30)
    known.listed({})
    for moment in (1, 1000):
        known.prune(lambda _: True, moment, 30)
    assert known.instances() == {A}
    known.prune(lambda _: False, 1001, 30)
    assert known.instances() == set()


def test_listed_instances_take_over_after_the_grace_if_they_work():
    known = KnownInstances()
    known.remember([A])
    known.disconnected()
    known.listed({"service": {B.address}})
    for moment, working in ((0, {A, B}), (29, {A, B}), (31, {A})):
        known.prune(working.__contains__, moment, 30)
        assert known.instances() == {A, B}
    known.prune(lambda _: True, 32, 30)
    assert known.instances() == {B}


def test_what_the_registry_remembers_yields_to_a_server_that_answers():
    known = KnownInstances()
    known.remember([A])
    assert known.instances() == {A}
    known.listed({})
    assert known.instances() == set()


@on_fake_clock
async def test_what_is_no_plugin_is_asked_ever_less():
    asked = []

    async def ask(address):
        asked.append(now())

    probes = Probes(ask, lambda: None, now)
    probes.track({A})
    await asyncio.sleep(3600)
    assert 5 < len(asked) < 15
    probes.track(set())
    asked.clear()
    await asyncio.sleep(3600)
    assert not asked


@on_fake_clock
async def test_a_plugin_that_was_listed_before_it_listened_is_soon_found():
    up_at = now() + 20

    async def ask(address):
        if now() < up_at:
            raise NotUpYet
        return "work"

    probes = Probes(ask, lambda: None, now)
    probes.track({A})
    await asyncio.sleep(21)
    assert probes.names == {A: "work"}
