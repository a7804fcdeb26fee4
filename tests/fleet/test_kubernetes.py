"""The rendered manifests, and discovery, against a real control plane."""

import contextlib
import json
import re
import subprocess

import pytest
from ruamel.yaml import YAML

from cordis_harness.config.fleet import DiscoverySettings
from cordis_harness.discovery.kubernetes import Kubernetes
from cordis_harness.discovery.survey import first_listing
from tests.fleet.rendering import Rendered, contract_file
from tests.support.kubernetes import ControlPlane
from tests.support.processes import ROOT, eventually, needs
from tests.support.traffic import Traffic

pytestmark = pytest.mark.timeout(400)

SLICES = ("discovery.k8s.io/v1", "EndpointSlice")
NODES = {
    "small": {"cpu": "1", "memory": "16Gi"},
    "big": {"cpu": "8", "memory": "16Gi"},
    "with-gpu": {"cpu": "2", "memory": "16Gi", "nvidia.com/gpu": "1"},
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield ControlPlane(tmp_path_factory.mktemp("kubernetes"), stack)


def deploy(cluster, directory, namespace, config, *options):
    strictest = {f"pod-security.kubernetes.io/{m}": "restricted" for m in ("enforce", "warn")}
    cluster.create("v1", "Namespace", {"name": namespace, "labels": strictest})
    rendered = Rendered(directory, config, "--namespace", namespace, *options)
    assert [warning for m in rendered.manifests for warning in cluster.apply(m)] == []
    return rendered


def plugin_entry(directory, name, needs, **more):
    contract = contract_file(directory, name, resource_requirements=needs)
    return {"name": name, "image": "tool:1", "endpoint": "http://localhost:8000", **more} | {
        "contract": contract
    }


def test_the_scheduler_puts_each_plugin_on_the_only_node_that_fits(cluster, tmp_path):
    for name, capacity in NODES.items():
        cluster.create("v1", "Node", {"name": name}, status={"capacity": capacity | {"pods": "99"}})
    plugins = [
        plugin_entry(tmp_path, "speaker_diarization_v1", {"cpu_cores": 3.0, "mem_mb": 3200}),
        plugin_entry(tmp_path, "no", {"gpus": 1}, scaling={"max": 3, "target_p95_ms": 500}),
    ]
    config = {"plugins": plugins, "server": {"tls_cert": "no.yaml", "tls_key": "key.pem"}}
    deploy(cluster, tmp_path, "placing", config, "--autoscaler=hpa", "--replicas=2")

    def placed():
        pods = cluster.items("v1", "Pod", "placing")
        return {
            pod["metadata"]["labels"]["app.kubernetes.io/name"]: pod["spec"]["nodeName"]
            for pod in pods
            if "nodeName" in pod["spec"]
        }

    eventually(lambda: len(placed()) == 2, timeout=120, interval=0.2)
    assert placed() == {"speaker-diarization-v1": "big", "no": "with-gpu"}
    eventually(lambda: len(cluster.items("v1", "PersistentVolumeClaim", "placing")) == 2)

    def labelled():
        slices = cluster.items(*SLICES, "placing")
        return [s for s in slices if "cordis/plugin" in s["metadata"]["labels"]]

    eventually(lambda: len(labelled()) == 2)


def test_the_rendered_gateway_follows_pods_with_its_own_rights(
    cluster, tmp_path, start_gateway, fake_plugin
):
    service, first, second = (fake_plugin(lambda _, n=n: n) for n in ("service", "first", "second"))
    config = {"plugins": [plugin_entry(tmp_path, "work", {})], "discovery": {"type": "kubernetes"}}
    rendered = deploy(cluster, tmp_path, "following", config)
    account = cluster.path("v1", "ServiceAccount", "following") + "/cordis/token"
    token = cluster.http.post(account, json={"spec": {}}).json()["status"]["token"]
    (tmp_path / "token").write_text(token)
    for kind in ("Secret", "Pod"):
        path = cluster.path("v1", kind, "following")
        assert (
            cluster.http.get(path, headers={"authorization": f"Bearer {token}"}).status_code == 403
        )

    # What a kubelet would provide, with every address on loopback.
    moved = YAML(typ="safe").load(rendered.mount(tmp_path / "pod"))
    del moved["server"], moved["data_dir"]
    moved["plugins"][0]["endpoint"] = service.url
    moved["discovery"] |= {
        "token_file": str(tmp_path / "token"),
        "ca_cert": str(cluster.ca_cert),
        "namespace": "following",
    }
    env = {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(cluster.port),
        "CORDIS_ADMIN_KEY": "admin-key-of-the-test",
    }
    gateway = start_gateway(moved, directory=tmp_path / "pod", env=env, key=env["CORDIS_ADMIN_KEY"])

    def list_pod(plugin, *, of="work", ready=True, label="cordis/plugin"):
        labels = {label: "true", "kubernetes.io/service-name": of}
        metadata = {"name": f"pod-{plugin.port}", "namespace": "following", "labels": labels}
        cluster.apply(
            {
                "apiVersion": SLICES[0],
                "kind": SLICES[1],
                "metadata": metadata,
                "addressType": "FQDN",
                "endpoints": [{"addresses": ["127.0.0.1"], "conditions": {"ready": ready}}],
                "ports": [
                    {"name": "other", "port": service.port},
                    {"name": "cordis", "port": plugin.port},
                ],
            }
        )

    def answering():
        return {reply["result"] for reply in traffic.next(20)}

    gateway.wait_for("work")
    with Traffic(gateway) as traffic:
        list_pod(first)
        eventually(lambda: answering() == {"first"})
        list_pod(second)
        list_pod(first, ready=False)
        eventually(lambda: answering() == {"second"})
        list_pod(fake_plugin(name="unlabelled"), of="unlabelled", label="other")
        found = fake_plugin(name="found")
        list_pod(found, of="found")
        gateway.wait_for("found")
        assert gateway.capability("unlabelled") is None

        cluster.api.kill()
        gateway.wait_until(lambda: "discovery is not usable" in gateway.output)
        assert answering() == {"second"}
    cluster.start_api()
    gateway.wait_until(lambda: "discovery is back" in gateway.output)
    cluster.http.delete(f"{cluster.path(*SLICES, 'following')}/pod-{found.port}").raise_for_status()
    gateway.wait_until(lambda: gateway.capability("found") is None)


def test_the_manuals_command_applies_the_largest_configuration(cluster, tmp_path):
    cluster.create("v1", "Namespace", {"name": "large"})
    info = {"title": "t", "version": "1", "description": "x" * 1_040_000}
    (tmp_path / "api.json").write_text(json.dumps({"openapi": "3.1.0", "info": info, "paths": {}}))
    entry = {"name": "api", "protocol": "openapi", "endpoint": "http://api", "spec": "api.json"}
    rendered = Rendered(tmp_path, {"plugins": [entry]}, "--namespace", "large")
    (tmp_path / "cordis.yaml").write_text(rendered.text)
    manual = (ROOT / "docs" / "kubernetes.md").read_text()
    options = re.search(r"^kubectl (apply .*)$", manual, re.MULTILINE)[1].split()
    env = {"HOME": str(tmp_path), "KUBECONFIG": str(cluster.directory / "kubeconfig")}
    for _ in ("create", "update"):
        done = subprocess.run(
            [needs("kubectl"), *options], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
    assert "cordis" in [m["metadata"]["name"] for m in cluster.items("v1", "ConfigMap", "large")]


async def test_a_dual_stack_pod_is_one_instance(cluster):
    """Only listed: nothing is sent to these addresses."""
    cluster.create("v1", "Namespace", {"name": "dual"})
    labels = {"cordis/plugin": "true", "kubernetes.io/service-name": "work"}
    for family, pods in {
        "IPv4": {"both": "192.0.2.1"},
        "IPv6": {"both": "2001:db8::1", "only-six": "2001:db8::2"},
    }.items():
        endpoints = [
            {"addresses": [address], "targetRef": {"kind": "Pod", "name": pod}}
            for pod, address in pods.items()
        ]
        metadata = {"name": family.lower(), "namespace": "dual", "labels": labels}
        ports = [{"port": 8000}]
        cluster.create(*SLICES, metadata, addressType=family, endpoints=endpoints, ports=ports)
    settings = DiscoverySettings(
        type="kubernetes",
        endpoints=(cluster.url,),
        token="admin-token",
        ca_cert=cluster.ca_cert,
        namespace="dual",
    )
    listing = await first_listing(Kubernetes(settings, {}))
    assert listing == {"work": {"192.0.2.1:8000", "[2001:db8::2]:8000"}}
