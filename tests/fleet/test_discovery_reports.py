"""What an operator is told about discovered plugins, and about servers that hide or refuse."""

import json

import pytest

from cordis_runtime.ports import free_port
from tests.support.certificates import Authority
from tests.support.cluster import Consul, Etcd, EtcdWithClientCertificates, section
from tests.support.processes import cordis

ACLS = '-hcl=acl{enabled=true default_policy="deny" tokens{master="root" agent="root"}}'


def compliance(directory, **config):
    (directory / "harness.yaml").write_text(json.dumps(config))
    done = cordis("compliance", "--json", cwd=directory)
    assert done.stdout, done.stderr
    return done.returncode, [(row["plugin"], row["status"]) for row in json.loads(done.stdout)]


def test_compliance_covers_discovered_plugins(start_server, fake_plugin, tmp_path):
    consul, certified = start_server(Consul), {"compliance_certificates": ["GDPR"]}
    for port in (*(fake_plugin(name="good", **certified).port for _ in "12"), free_port()):
        consul.register("good", port)
    website = fake_plugin()
    website.contract = {}
    consul.register("website", website.port)
    config = {"discovery": section(consul), "governance": {"require": {"certificates": ["GDPR"]}}}
    assert compliance(tmp_path, **config) == (0, [("good", "meets")])

    consul.register("lax", fake_plugin(name="lax").port)
    consul.register("invalid", fake_plugin(input_schema={"type": "nonsense"}).port)
    consul.register("down", free_port())
    rows = [("down", "unknown"), ("good", "meets"), ("invalid", "rejected"), ("lax", "falls short")]
    assert compliance(tmp_path, **config) == (1, rows)
    assert compliance(tmp_path, discovery=section(consul))[0] == 1

    own = fake_plugin(**certified).entry("mine")
    bound = config | {"discovery": section(consul, services=["lax"], bind={"mine": "lax"})}
    rows = [("mine", "meets"), ("mine", "falls short")]
    assert compliance(tmp_path, plugins=[own], **bound) == (1, rows)

    consul.kill()
    assert compliance(tmp_path, **config) == (1, [("*", "unknown")])


def test_a_withheld_context_field_is_reported_once(start_server, start_gateway, fake_plugin):
    etcd = start_server(Etcd)
    plugin = fake_plugin(context_token_fields=["trace_id", "locale", "tenant"])
    etcd.register("service", plugin.port)
    gateway = start_gateway(discovery=section(etcd, context_fields=["locale"]))
    gateway.wait_until(lambda: "discovery.context_fields" in gateway.output)
    etcd.register("other", fake_plugin(name="other").port)
    gateway.wait_for("other")
    [warning] = [line for line in gateway.log_lines() if line["level"] == "WARN"]
    assert (warning["plugin"], "'tenant'" in warning["message"]) == ("work", True)
    gateway.result(plugin="work", headers={"baggage": "user=ann"})
    assert "baggage" not in plugin.hits[0].headers


def test_acls_that_hide_consuls_catalog_are_named(start_server, start_gateway, fake_plugin):
    consul = start_server(Consul, ACLS)
    consul.http.headers["x-consul-token"] = "root"
    consul.register("service", fake_plugin().port)
    gateway = start_gateway(discovery=section(consul))

    def grant_to_anyone(what):
        policy = {"Name": what, "Rules": f'{what}_prefix "" {{ policy = "read" }}'}
        consul.http.put("/v1/acl/policy", json=policy).raise_for_status()
        granted.append({"Name": what})
        anonymous = "/v1/acl/token/00000000-0000-0000-0000-000000000002"
        consul.http.put(anonymous, json={"Policies": granted}).raise_for_status()

    granted = []
    gateway.wait_until(lambda: "see no service; `token` must have" in gateway.output)
    grant_to_anyone("service")
    gateway.reload()
    gateway.wait_until(lambda: "see no node" in gateway.output)
    grant_to_anyone("node")
    gateway.wait_for("work")


@pytest.mark.parametrize("has_common_name", [True, False])
def test_etcd_with_client_certificates(
    start_server, start_gateway, fake_plugin, tmp_path, has_common_name
):
    authority = Authority(tmp_path)
    etcd = start_server(EtcdWithClientCertificates, authority)
    etcd.register("service", fake_plugin().port)
    etcd.require_password("password")
    cert, key = authority.issue("gateway", has_common_name=has_common_name)
    access = {"ca_cert": authority.cert, "client_cert": cert, "client_key": key}
    access |= {"username": "root", "password": "password"}
    gateway = start_gateway(discovery={"type": "etcd", "endpoints": [etcd.tls_url], **access})
    if has_common_name:
        gateway.wait_until(lambda: "issue `client_cert` with no CN" in gateway.output, 10)
    else:
        gateway.wait_for("work")
