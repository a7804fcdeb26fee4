"""Gateways against real Consul and etcd servers."""

import ssl
import time

import jwt
import pytest
import trustme

from tests.support.cluster import Consul, Etcd, section
from tests.support.fake_plugin import Raw
from tests.support.gateway import kind as error_kind
from tests.support.processes import eventually
from tests.support.traffic import Traffic

both = pytest.mark.parametrize("kind", [Consul, Etcd])


@pytest.fixture
def instance(fake_plugin):
    """A plugin that answers with its own port."""

    def start(**contract):
        def answer(params):
            time.sleep(0.005)
            return plugin.port

        plugin = fake_plugin(answer, **contract)
        return plugin

    return start


@pytest.fixture
def etcd(start_server):
    return start_server(Etcd)


def ports(gateway, name="work"):
    replicas = (gateway.capability(name) or {}).get("replicas", ())
    return {int(r["address"].rpartition(":")[2]) for r in replicas if r["status"] == "READY"}


def warnings(gateway):
    return [line["message"] for line in gateway.log_lines() if line["level"] != "INFO"]


def wait_for_warning(gateway, words):
    gateway.wait_until(lambda: any(words in message for message in warnings(gateway)))


def test_a_service_with_a_health_check_becomes_a_plugin(start_server, start_gateway, instance):
    consul = start_server(Consul)
    gateway = start_gateway(discovery=section(consul))
    plugin = instance(name="blur_detector_v1", protocol="capability")
    check = {"HTTP": f"{plugin.url}/health", "Interval": "1s", "Timeout": "2s"}
    consul.register("blur_detector", plugin.port, host="", Check=check)
    assert gateway.wait_for("blur_detector_v1")["name"] == "blur_detector_v1"
    assert gateway.result(plugin="blur_detector_v1") == plugin.port

    plugin.health = Raw(500)
    gateway.wait_until(lambda: not gateway.capability("blur_detector_v1")["replicas"])
    assert error_kind(gateway.call(plugin="blur_detector_v1")) == "unavailable"
    consul.deregister("blur_detector", plugin.port)
    gateway.wait_until(lambda: gateway.capability("blur_detector_v1") is None)


@both
def test_instances_come_and_go_under_load(kind, start_server, start_gateway, instance):
    server, first, second = start_server(kind), instance(), instance()
    server.register("service", first.port)
    gateway = start_gateway(discovery=section(server))
    gateway.wait_for("work")
    with Traffic(gateway) as traffic:
        server.register("service", second.port)
        eventually(lambda: second.hits)
        server.deregister("service", first.port)
        eventually(lambda: ports(gateway) == {second.port})
        traffic.next(10)
        assert {reply["result"] for reply in traffic.next()} == {second.port}
    assert not warnings(gateway)


@both
def test_a_server_that_dies_and_forgets_fails_no_call(kind, start_server, start_gateway, instance):
    server, old, new = start_server(kind), instance(), instance()
    server.register("service", old.port)
    config = {"discovery": section(server, grace_s=0.1)}
    gateway = start_gateway(config)
    gateway.wait_for("work")
    with Traffic(gateway) as traffic:
        server.kill()
        wait_for_warning(gateway, "discovery is not usable")
        traffic.next()
    gateway.stop()

    gateway = start_gateway(config, directory=gateway.directory)
    gateway.wait_for("work")
    with Traffic(gateway) as traffic:
        traffic.next()
        server.start(empty=True)
        gateway.wait_until(lambda: "discovery is back" in gateway.output)
        traffic.next(250)  # well past the grace
        server.register("service", new.port)
        eventually(lambda: ports(gateway) == {new.port})
        server.process.stop()
        server.start(empty=True)
        gateway.wait_until(lambda: gateway.output.count("discovery is back") == 2)
        traffic.next(100)


@both
def test_a_plugin_registers_itself_again_and_leaves(
    kind, start_server, start_gateway, start_plugin
):
    server = start_server(kind)
    server.kill()
    env = {"CORDIS_DISCOVERY": server.type, "CORDIS_DISCOVERY_ENDPOINTS": server.url}
    staying, leaving = start_plugin(env=env), start_plugin(env=env)
    server.start()
    eventually(lambda: "registered in" in staying.output and "registered in" in leaving.output)
    server.kill()
    server.start(empty=True)
    gateway = start_gateway(discovery=section(server))
    gateway.wait_for("toolbox", replicas=2)
    with Traffic(gateway, "sleep", {"ms": 20}) as traffic:
        traffic.next()
        assert leaving.stop() == 0
        eventually(lambda: len(gateway.capability("toolbox")["replicas"]) == 1)
        traffic.next()
    assert ports(gateway, "toolbox") == {staying.port}


def test_an_expired_lease_is_noticed_after_compaction(etcd, start_gateway, instance):
    gateway, plugin = start_gateway(discovery=section(etcd)), instance()
    lease = etcd.post("lease/grant", TTL=600)["ID"]
    revision = etcd.register("service", plugin.port, lease=lease)["header"]["revision"]
    gateway.wait_for("work")
    etcd.put("/elsewhere", "x")
    etcd.post("kv/compaction", revision=int(revision) + 1)
    etcd.post("lease/revoke", ID=lease)
    gateway.wait_until(lambda: gateway.capability("work") is None)


def test_consul_takes_a_token_and_a_filter(start_server, start_gateway, instance):
    acl = 'acl{enabled=true default_policy="deny" tokens{master="marker" agent="marker"}}'
    consul = start_server(Consul, f'-hcl=primary_datacenter="dc1" {acl}')
    consul.http.headers["x-consul-token"] = "marker"
    tagged, untagged, unwanted = instance(), instance(), instance(name="unwanted")
    consul.register("tool-a", untagged.port)
    consul.register("other", unwanted.port, Tags=["cordis"])
    consul.register("tool-a", tagged.port, Tags=["cordis"])
    settings = section(consul, filter='"cordis" in Service.Tags', services=["tool-*"])
    gateway = start_gateway(discovery=settings | {"token": "marker-wrong"})
    wait_for_warning(gateway, "HTTP 403")
    assert gateway.reload({"discovery": settings | {"token": "marker"}}).status_code == 200
    gateway.wait_for("work")
    assert ports(gateway) == {tagged.port}
    assert gateway.capability("unwanted") is None
    assert "marker" not in gateway.output


def test_a_plugin_is_found_among_hundreds_of_services(start_server, start_gateway, instance):
    consul, stranger, plugin = start_server(Consul), instance(), instance()
    stranger.describe = Raw(404)
    for number in range(250):  # more than the connections that Consul allows a client
        consul.register(f"web{number}", stranger.port)
    gateway = start_gateway(discovery=section(consul))
    consul.register("service", plugin.port)
    gateway.wait_for("work")
    assert len(gateway.http.get("/api/v1/capabilities").json()) == 1
    assert not warnings(gateway)


def test_only_a_broken_plugin_or_entry_is_reported(etcd, start_gateway, instance):
    broken, plugin = instance(name="broken", input_schema={"type": "nonsense"}), instance()
    etcd.register("not-http", int(etcd.url.rpartition(":")[2]))
    etcd.register("broken", broken.port)
    etcd.register("with-path", plugin.port, host=f"127.0.0.1:{plugin.port}/admin?")
    etcd.put("/cordis/services/empty/1", "")
    etcd.register("service", plugin.port)
    gateway = start_gateway(discovery=section(etcd))
    gateway.wait_for("work")
    wait_for_warning(gateway, "/describe is not a valid contract")
    assert len(warnings(gateway)) == 3
    assert gateway.capability("broken") is None


def test_a_configured_name_always_wins(etcd, start_gateway, instance):
    configured, found = instance(), instance(name="later")
    etcd.register("a", instance(name="mine").port)
    etcd.register("b", instance(name="work").port)
    config = {"plugins": [configured.entry("mine")], "discovery": section(etcd)}
    gateway = start_gateway(config)
    wait_for_warning(gateway, "a is not served as mine")
    wait_for_warning(gateway, "b is not served as work")
    assert gateway.result("work") == gateway.result(plugin="mine") == configured.port

    etcd.register("c", found.port)
    gateway.wait_for("later")
    gateway.reload(config | {"plugins": [configured.entry("later")]}).raise_for_status()
    assert gateway.result(plugin="later") == configured.port
    gateway.reload(config).raise_for_status()
    eventually(lambda: ports(gateway, "later") == {found.port})

    gateway.reload({"plugins": config["plugins"]}).raise_for_status()
    assert gateway.capability("later") is None


def test_a_name_stays_with_the_service_that_first_gave_it(etcd, start_gateway, instance):
    owner, other = instance(), instance()
    config = {"discovery": section(etcd), "cordis": {"registry": section(etcd)}}
    first = start_gateway(config)
    etcd.register("owner", owner.port)
    first.wait_for("work")
    etcd.deregister("owner", owner.port)
    etcd.register("other", other.port)
    eventually(lambda: list(first.data_dir.glob("registry-*")))
    second = start_gateway(config)
    for gateway in (first, second):
        wait_for_warning(gateway, "the service owner has that name")
        assert gateway.capability("work") is None

    second.reload(config | {"discovery": section(etcd, bind={"work": "other"})})
    eventually(lambda: ports(first) == ports(second) == {other.port})


def test_an_instance_that_changes_its_name_moves(etcd, start_gateway, instance):
    plugin, gateway = instance(name="v1"), start_gateway(discovery=section(etcd))
    etcd.register("service", plugin.port)
    gateway.wait_for("v1")
    plugin.contract["name"] = "v2"
    gateway.reload()  # asks for the contracts again
    gateway.wait_for("v2")
    assert gateway.capability("v1") is None


def test_a_discovered_plugin_gets_only_the_permitted_context(etcd, start_gateway, instance):
    plugin = instance(context_token_fields=["locale", "email"])
    etcd.register("service", plugin.port)
    gateway = start_gateway(discovery=section(etcd, context_fields=["locale"]))
    gateway.wait_for("work")
    gateway.result("work", context={"locale": "sv", "email": "private"})
    secret = gateway.cli("secret", "work").stdout.strip()
    claims = jwt.decode(plugin.hits[0].token, secret, algorithms=["HS256"])
    assert claims["locale"] == "sv"
    assert "email" not in claims


def test_with_a_ca_only_plugins_that_it_signed_are_found(etcd, start_gateway, instance, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name, signer in (("stranger", trustme.CA()), ("work", authority)):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        signer.issue_cert("127.0.0.1").configure_cert(tls)
        etcd.register(name, instance(name=name, tls=tls).port)
    gateway = start_gateway(discovery=section(etcd, plugin_ca_cert="ca.pem"))
    gateway.wait_for("work")
    assert gateway.result("work")
    assert gateway.capability("stranger") is None


def test_a_pipeline_wins_a_name_on_reload(etcd, start_gateway, instance, tmp_path):
    configured = instance()
    etcd.register("service", instance(name="flow").port)
    config = {"plugins": [configured.entry("mine")], "discovery": section(etcd)}
    gateway = start_gateway(config)
    gateway.wait_for("flow")
    (tmp_path / "flow.yaml").write_text("nodes: [{id: only, capability: mine}]")
    gateway.reload(config | {"pipelines": ["flow.yaml"]}).raise_for_status()
    assert gateway.capability("flow") is None
    assert gateway.result("flow") == configured.port


def test_a_bound_service_supplies_a_configured_plugin(etcd, start_gateway, instance):
    own, listed = instance(), instance()
    gateway = start_gateway(own.entry("mine"), discovery=section(etcd, bind={"mine": "pods"}))
    gateway.wait_for("mine")
    with Traffic(gateway) as traffic:
        etcd.register("pods", listed.port)
        eventually(lambda: ports(gateway, "mine") == {listed.port})
        traffic.next()
        etcd.deregister("pods", listed.port)
        eventually(lambda: ports(gateway, "mine") == {own.port})
        traffic.next()
    assert gateway.capability("work") is None
