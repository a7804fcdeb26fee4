import time

import httpx
import pytest

from cordis_harness.cli.kubernetes.parts import DNS_LABEL, dns_label
from cordis_harness.cli.kubernetes.plugin import p95_query
from cordis_harness.config.harness import ConfigFile
from cordis_runtime.ports import free_port
from tests.fleet.rendering import Rendered, contract_file, run_render
from tests.support.processes import needs
from tests.support.traffic import Traffic

WEATHER = {
    "name": "weather-forecast",
    "image": "weather:1",
    "endpoint": "http://weather-plugin.default.svc.cluster.local:8000",
}
WITH_SECRETS = """
x-shared: &shared {headers: {x-api-key: marker-1}}
server: {tls_cert: public.pem, tls_key: absent.pem}
auth:
  keys:
    - {name: literal, key: marker-2}
    - {name: set, key: "${SET}"}
    - {name: unset, key: "${UNSET}"}
    - {name: default, key: "${OTHER:-marker-3}"}
tracing: {endpoint: "http://collector:4318", headers: {authorization: "Bearer ${TRACES}"}}
cordis:
  registry: {type: redis, endpoints: "redis://:marker-4@redis:6379"}
plugins:
  - <<: *shared
    name: remote
    endpoint: https://remote.example/?key=marker-5
    client_cert: with-key.pem
    client_key: with-key.pem
    x-note: marker-6
  - {name: in-path, endpoint: "https://remote.example/${SET}/v1"}
  - {name: stdio, protocol: mcp, command: [server, --token, marker-7, --api-key=marker-8, -v]}
  - name: own
    image: own:1
    endpoint: http://own:9000
    jwt_secret: marker-9
    env: {API_TOKEN: marker-10, DB: "postgres://u:marker-11@db/x", FROM: "${SET}", MODE: $(on)}
"""


def test_secrets_are_referred_to_and_never_written_out(tmp_path):
    (tmp_path / "public.pem").write_text("-----BEGIN CERTIFICATE-----\n")
    (tmp_path / "with-key.pem").write_text("-----BEGIN PRIVATE KEY-----\nmarker-12\n")
    rendered = Rendered(tmp_path, WITH_SECRETS, env={"SET": "marker-13"})
    config = rendered.mount(tmp_path / "pod")
    files = "".join(f.read_text() for f in config.parent.rglob("*") if f.is_file())
    for text in (rendered.text, rendered.said, files):
        assert "marker" not in text
        assert "stand-in" not in text

    env = rendered.env("StatefulSet")
    assert all(f"  {source['key']}: " in rendered.said for source in env.values())
    values = {name: f"redis://{name}" if "REGISTRY" in name else f"http://{name}" for name in env}
    settings = ConfigFile(config, values).settings
    assert settings.auth.keys[2].key == "http://UNSET"
    assert settings.tracing.headers == {"authorization": "Bearer http://TRACES"}
    assert settings.plugins[2].command[-1] == "-v"
    own = rendered.env("Deployment")
    assert settings.plugins[3].jwt_secret == values[own["CORDIS_JWT_SECRET"]["key"]]
    assert (own["FROM"]["key"], own["MODE"], own["CORDIS_PORT"]) == ("SET", "$$(on)", "9000")
    assert not (tmp_path / ".cordis").exists()


def test_a_secret_is_known_by_a_short_name_or_by_its_shape(tmp_path):
    headers = ["--header", "Authorization: Bearer marker-1", "--header", "X-Key: ${GIVEN}"]
    env = {"DB_PASS": "marker-2", "GITHUB_PAT": "marker-3", "DB": "host=db password=marker-4"}
    bridge = {"name": "bridge", "protocol": "mcp", "command": ["bridge", *headers]}
    rendered = Rendered(tmp_path, {"plugins": [bridge, WEATHER | {"env": env}]}, env={"GIVEN": "x"})
    assert "marker" not in rendered.text + rendered.said
    assert "X-Key: ${GIVEN}" in rendered.text


def test_the_gateway_gets_the_same_settings_and_files(tmp_path):
    (tmp_path / "flows").mkdir()
    (tmp_path / "flows" / "每日.yaml").write_text("nodes: []\n")
    text = f"""
        pipelines: flows/*.yaml
        plugins:
          name: "no"
          endpoint: http://127.0.0.1:1
          contract: {contract_file(tmp_path, "work")}
          timeout_ms: ${{WAIT:-1500}}
          circuit_breaker: {{key: "work.{{city}}"}}
          fallback: [{{value: {{on: off, n: 1e3, s: "1e3", none: null, t: "杭州\\n$${{x}}"}}}}]
        """
    rendered = Rendered(tmp_path, text)
    given = ConfigFile(tmp_path / "harness.yaml", {}).settings.plugins[0]
    moved = ConfigFile(rendered.mount(tmp_path / "pod"), {"CORDIS_ADMIN_KEY": "key"}).settings
    for field in ("name", "timeout_ms", "circuit_breaker", "fallback"):
        assert getattr(moved.plugins[0], field) == getattr(given, field)
    assert moved.plugins[0].contract.read_bytes() == given.contract.read_bytes()
    assert [(tmp_path / "pod" / path).stem for path in moved.pipelines] == ["每日"]
    assert rendered.env("StatefulSet")["WAIT"]["optional"]
    assert "the gateway's own pod" in rendered.said
    assert rendered.find("Role") is None


def test_resources_come_from_the_contract_with_modest_defaults(tmp_path):
    needs = {"cpu_cores": 2.5, "mem_mb": 256, "gpus": 1}
    heavy = {"name": "heavy", "image": "heavy:1", "endpoint": "http://127.0.0.1:9000"}
    heavy["contract"] = contract_file(tmp_path, "heavy", resource_requirements=needs)
    rendered = Rendered(tmp_path, {"plugins": [WEATHER, heavy]})
    usual = rendered.container("Deployment", "weather-plugin")["resources"]
    assert usual["limits"] == {"cpu": "500m", "memory": "512Mi"}
    assert rendered.container("Deployment", "heavy")["resources"] == {
        "requests": {"cpu": "2500m", "memory": "256Mi", "nvidia.com/gpu": "1"},
        "limits": {"cpu": "2500m", "memory": "512Mi", "nvidia.com/gpu": "1"},
    }


def test_with_eddsa_a_plugin_gets_no_secret_and_may_reach_the_gateway(tmp_path):
    config = {"plugins": [WEATHER], "governance": {"tokens": {"algorithm": "EdDSA"}}}
    rendered = Rendered(tmp_path, config, "--egress", "10.1.0.0/16")
    env = rendered.env("Deployment")
    assert env["CORDIS_JWKS_URL"] == "http://cordis.default.svc:8080/.well-known/jwks.json"
    assert "CORDIS_JWT_SECRET" not in env
    _, network, gateway = rendered.find("NetworkPolicy")["spec"]["egress"]
    assert network == {"to": [{"ipBlock": {"cidr": "10.1.0.0/16"}}]}
    assert gateway["ports"] == [{"port": 8080}]


@pytest.mark.parametrize(
    ("plugins", "options", "message"),
    [
        ([{"name": "local", "path": "."}], [], "harness.yaml:1: plugins[0].path: a cluster needs"),
        ([WEATHER, WEATHER | {"name": "twin"}], [], "would be named weather-plugin"),
        ([WEATHER | {"image": "${IMAGE}"}], [], "IMAGE is not set"),
        ([WEATHER | {"contract": "absent.yaml"}], [], "absent.yaml: cannot be read"),
        ([], ["--namespace", "Not_One"], "--namespace takes"),
    ],
)
def test_what_cannot_be_rendered_is_refused(tmp_path, plugins, options, message):
    done = run_render(tmp_path, {"plugins": plugins}, *options)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr


def test_any_plugin_name_gives_a_service_name():
    labels = {dns_label(name) for name in ("a_b.v1", "天气", "翻译", "1st", "x" * 128, "a-")}
    assert len(labels) == 6
    assert all(map(DNS_LABEL.fullmatch, labels))


def test_the_scaling_query_gives_the_p95(tmp_path, start_gateway, start_process, fake_plugin):
    def answer(params):
        time.sleep(0.3 if len(plugin.hits) % 5 == 0 else 0)
        return {}

    plugin, port = fake_plugin(answer), free_port()
    gateway = start_gateway(plugin.entry("weather-forecast"), directory=tmp_path / "gateway")
    scaled = WEATHER | {"scaling": {"max": 5, "target_p95_ms": 200}}
    trigger = Rendered(tmp_path, {"plugins": [scaled]}).find("ScaledObject")["spec"]["triggers"][0]
    (tmp_path / "prometheus.yml").write_text(
        "scrape_configs: [{job_name: cordis, scrape_interval: 500ms,"
        f" static_configs: [{{targets: ['127.0.0.1:{gateway.port}']}}]}}]"
    )
    command = [needs("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    listen = f"--web.listen-address=127.0.0.1:{port}"
    prometheus = start_process([*command, listen], port=port, cwd=tmp_path)

    def value(query):
        reply = httpx.get(
            f"{prometheus.url}/api/v1/query", params={"query": query}, trust_env=False
        )
        if reply.status_code == 503:
            return 0
        (only,) = reply.json()["data"]["result"]  # KEDA refuses more or fewer
        return float(only["value"][1])

    with Traffic(gateway, callers=1) as traffic:
        prometheus.wait_until(lambda: value(trigger["metadata"]["query"]))
        traffic.next(30)
        p95_ms = value(trigger["metadata"]["query"])
    slowest_ms = max(reply["meta"]["duration_ms"] for reply in traffic.replies)
    assert 300 / 1.6 < p95_ms < slowest_ms * 1.6  # as exact as the histogram's buckets
    assert value(p95_query("never-called")) == 0
