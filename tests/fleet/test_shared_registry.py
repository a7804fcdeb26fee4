from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import Etcd, Redis, section
from tests.support.processes import eventually
from tests.support.traffic import Traffic


def overrides(gateway):
    config = gateway.http.get("/api/v1/capabilities/fake/config", headers=gateway.admin)
    return config.json()["overrides"]


@pytest.mark.parametrize("kind", [Etcd, Redis])
def test_gateways_share_patches_through_an_outage(kind, start_server, start_gateway, fake_plugin):
    server = start_server(kind)
    config = {"plugins": [fake_plugin().entry()], "cordis": {"registry": section(server)}}
    one, two = start_gateway(config), start_gateway(config)
    both = {"timeout_ms": 20_000, "retry_count": 1}
    with ThreadPoolExecutor() as threads:
        patches = [{key: value} for key, value in both.items()]
        replies = threads.map(lambda g, patch: g.patch("fake", patch), (one, two), patches)
        assert [reply.status_code for reply in replies] == [200, 200]
    eventually(lambda: overrides(one) == overrides(two) == both)
    two.stop()
    newcomer = start_gateway(config)
    eventually(lambda: overrides(newcomer) == both)

    one.wait_for("fake")
    with Traffic(one) as traffic:
        server.kill()
        assert one.patch("fake", {"retry_count": 0}).status_code == 503
        restarted = start_gateway(config, directory=two.directory)
        assert overrides(restarted) == overrides(one) == both
        traffic.next()
        server.start()
        eventually(lambda: newcomer.patch("fake", {"retry_count": None}).status_code == 200)
        eventually(lambda: overrides(one) == overrides(restarted) == {"timeout_ms": 20_000})
        traffic.next()
    assert one.output.count("the registry is not usable") == 1


def test_a_patch_says_whether_it_may_have_been_stored(start_server, start_gateway, fake_plugin):
    server = start_server(Redis)
    gateway = start_gateway(fake_plugin().entry(), cordis={"registry": section(server)})
    assert gateway.patch("fake", {"retry_count": 1}).status_code == 200

    server.cli("CONFIG", "SET", "min-replicas-to-write", "1")
    refused = gateway.patch("fake", {"retry_count": 2}).json()["error"]["data"]
    server.cli("CONFIG", "SET", "min-replicas-to-write", "0")
    server.cli("CLIENT", "PAUSE", "60000", "WRITE")
    unanswered = gateway.patch("fake", {"retry_count": 3}).json()["error"]["data"]
    assert refused == {"kind": "unavailable"}
    assert unanswered == {"kind": "unavailable", "maybe_executed": True}
