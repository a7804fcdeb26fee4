import json

import pytest

from cordis_harness.config.harness import ConfigFile
from cordis_runtime.ports import free_port
from tests.support.cluster import Redis
from tests.support.gateway import TOOLBOX
from tests.support.processes import ROOT, cordis
from tests.support.runs import ENV, submit

ETCD = {"type": "etcd", "endpoints": ["http://127.0.0.1:1"]}


def test_a_registry_takes_several_endpoints_and_consul_needs_none(tmp_path):
    (tmp_path / "config.yaml").write_text(
        "cordis:\n"
        "  registry:\n"
        "    type: etcd\n"
        "    endpoints: [http://etcd1:2379, http://etcd2:2379]\n"
        "discovery: {type: consul}\n"
    )
    settings = ConfigFile(tmp_path / "config.yaml").settings
    assert settings.cordis.registry.endpoints == ("http://etcd1:2379", "http://etcd2:2379")
    assert settings.discovery.services == ("*",)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"cordis": {"registry": ETCD | {"type": "redis"}}}, "such as redis://"),
        ({"cordis": {"registry": {"endpoints": ETCD["endpoints"]}}}, "needs `type: redis`"),
        ({"cordis": {"registry": ETCD | {"ca_cert": "absent.pem"}}}, "absent.pem: cannot be read"),
        ({"discovery": {"type": "consul", "endpoints": ["consul:8500"]}}, "such as http://"),
        ({"discovery": ETCD | {"token": "a\nb"}}, "HTTP does not allow"),
        ({"discovery": ETCD | {"token_file": "absent"}}, "absent: cannot be read"),
        ({"discovery": ETCD | {"plugin_ca_cert": "harness.yaml"}}, "not in PEM format"),
        ({"discovery": ETCD | {"services": ["a"], "bind": {"x": "b"}}}, "not among `services`"),
        ({"discovery": ETCD | {"bind": {"toolbox": "b"}}, "plugins": [TOOLBOX]}, "`endpoint`"),
        ({"discovery": {"type": "kubernetes"}}, "outside a pod"),
    ],
)
def test_a_fault_stops_the_start_with_its_place(tmp_path, config, message):
    (tmp_path / "harness.yaml").write_text(json.dumps(config | {"server": {"port": 0}}))
    done = cordis("serve", cwd=tmp_path, env={"KUBERNETES_SERVICE_HOST": ""})
    assert done.returncode == 1
    assert "harness.yaml:1: " in done.stderr
    assert message in done.stderr


def test_check_finds_a_missing_file_but_needs_no_pod(tmp_path):
    for discovery, status in ((ETCD | {"ca_cert": "absent.pem"}, 1), ({"type": "kubernetes"}, 0)):
        (tmp_path / "harness.yaml").write_text(json.dumps({"discovery": discovery}))
        assert cordis("check", cwd=tmp_path).returncode == status


def test_the_configuration_of_the_compose_file_serves(
    start_server, start_plugin, start_gateway, postgres_url
):
    redis, secret = start_server(Redis), "s" * 64
    weather = start_plugin(ROOT / "examples" / "weather", env={"CORDIS_JWT_SECRET": secret})
    text = (ROOT / "deploy" / "harness.yaml").read_text()
    for in_compose, here in {
        "0.0.0.0, port: 8080": "127.0.0.1, port: 0",
        "postgresql://cordis:${POSTGRES_PASSWORD}@postgres/cordis": postgres_url,
        "/var/lib/cordis/data": "data",
        "redis://redis:6379": redis.url,
        "http://weather:8000": weather.url,
    }.items():
        assert in_compose in text
        text = text.replace(in_compose, here)
    env = {"CORDIS_ADMIN_KEY": "k" * 32, "WEATHER_SECRET": secret, **ENV}
    gateway, other = (
        start_gateway(text.replace("port: 0", f"port: {free_port()}"), env=env, key="k" * 32)
        for _ in range(2)
    )
    gateway.wait_for("weather")
    assert "temperature" in gateway.result("weather.forecast", {"city": "Beijing"})
    run = submit(gateway, "weather", {"city": "Beijing"})
    assert "temperature" in other.http.get(f"/v1/runs/{run}?wait_ms=30000").json()["result"]
    assert gateway.patch("weather", {"timeout_ms": 500}).status_code == 200
