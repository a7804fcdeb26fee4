"""The gateway's manifests."""

from base64 import b64encode
from collections.abc import Iterator
from pathlib import PurePosixPath

from cordis_harness.cli.kubernetes.parts import Manifest, Options, pod
from cordis_harness.cli.kubernetes.portable import Portable
from cordis_harness.cli.kubernetes.secrets import Secret
from cordis_harness.cli.kubernetes.text import to_yaml
from cordis_harness.policies.admission import memory_limit
from cordis_protocol import json_codec
from cordis_protocol.findings import ConfigError
from cordis_runtime.yaml_file import VARIABLE

CONFIG_DIR = PurePosixPath("/etc/cordis")
VOLUME_DIR = PurePosixPath("/var/lib/cordis")
_MAX_CONFIG_MAP = 1 << 20


def gateway_manifests(
    portable: Portable, secret: Secret, options: Options, replicas: int, watches: str | None
) -> Iterator[Manifest]:
    """The manifests. `watches` is the namespace whose EndpointSlices it reads, if any."""
    name, server = options.name, portable.config.settings.server
    labels = options.labels(name)
    port = portable.settings["server"]["port"]
    config_map, items = _config_map(portable, options)
    secret_items = [{"key": key, "path": path} for path, key in portable.secret_files.items()]
    sources = [{"configMap": {"name": name, "items": items}}]
    sources += [{"secret": {"name": secret.name, "items": secret_items}}] if secret_items else []
    http = {"port": "http", "scheme": "HTTPS" if server.tls_cert else "HTTP"}
    container = {
        "name": "gateway",
        "image": options.image,
        "command": ["cordis", "serve", "--config", str(CONFIG_DIR / "harness.yaml")],
        "ports": [{"name": "http", "containerPort": port}],
        "env": _environment(config_map["data"]["harness.yaml"], secret),
        "resources": {
            "requests": {"cpu": "500m", "memory": "256Mi"},
            "limits": {"memory": f"{memory_limit(server) >> 20}Mi"},
        },
        "readinessProbe": {"httpGet": http | {"path": "/ready"}, "periodSeconds": 2},
        "livenessProbe": {"httpGet": http | {"path": "/health"}, "timeoutSeconds": 5},
        "volumeMounts": [
            {"name": "config", "mountPath": str(CONFIG_DIR), "readOnly": True},
            {"name": "data", "mountPath": str(VOLUME_DIR)},
        ],
    }
    config_volume = {"name": "config", "projected": {"sources": sources}}
    claim = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": options.storage}},
    }
    # A new digest makes `kubectl apply` restart the gateways, one by one.
    annotations = {"cordis/config": json_codec.digest(config_map)}
    ports = [{"name": "http", "port": port, "targetPort": "http"}]

    yield options.manifest("v1", "ServiceAccount", name)
    if watches:
        yield from _access_to_endpoints(options, watches)
    yield config_map
    yield options.manifest("v1", "Service", name, spec={"selector": labels, "ports": ports})
    headless = {"clusterIP": "None", "selector": labels, "ports": ports}
    yield options.manifest("v1", "Service", f"{name}-pods", spec=headless)
    yield options.manifest(
        "apps/v1",
        "StatefulSet",
        name,
        spec={
            "serviceName": f"{name}-pods",
            "replicas": replicas,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels, "annotations": annotations},
                "spec": pod(container, server.shutdown_grace_s, config_volume)
                | {"serviceAccountName": name, "automountServiceAccountToken": bool(watches)},
            },
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
        },
    )


def _config_map(portable: Portable, options: Options) -> tuple[Manifest, list[Manifest]]:
    """The ConfigMap, and the items that give each file its path. Other files go unchanged."""
    text = to_yaml([portable.settings])
    if len(text.encode()) + sum(map(len, portable.files.values())) > _MAX_CONFIG_MAP:
        raise ConfigError(
            "the configuration and its files are larger than a ConfigMap's 1 MiB; "
            "serve a large OpenAPI document or contract from its plugin"
        )
    keys = {path: f"file-{number}" for number, path in enumerate(portable.files)}
    files = {key: b64encode(portable.files[path]).decode() for path, key in keys.items()}
    body = {"data": {"harness.yaml": text}} | ({"binaryData": files} if files else {})
    items = [{"key": k, "path": p} for p, k in ({"harness.yaml": "harness.yaml"} | keys).items()]
    return options.manifest("v1", "ConfigMap", options.name, **body), items


def _environment(config: str, secret: Secret) -> list[Manifest]:
    variables = {secret.require("CORDIS_MASTER_KEY", "the output of `cordis keys master`"): None}
    for name, default in (found.groups() for found in VARIABLE.finditer(config) if found[1]):
        variables[name] = None
        if default is None:
            secret.require(name, f"the value of ${{{name}}}")
    return [secret.variable(name, name) for name in variables]


def _access_to_endpoints(options: Options, namespace: str) -> Iterator[Manifest]:
    group, name = "rbac.authorization.k8s.io", options.name
    rule = {
        "apiGroups": ["discovery.k8s.io"],
        "resources": ["endpointslices"],
        "verbs": ["list", "watch"],
    }
    role = options.manifest(f"{group}/v1", "Role", name, rules=[rule])
    binding = options.manifest(
        f"{group}/v1",
        "RoleBinding",
        name,
        roleRef={"apiGroup": group, "kind": "Role", "name": name},
        subjects=[{"kind": "ServiceAccount", "name": name, "namespace": options.namespace}],
    )
    for manifest in (role, binding):
        manifest["metadata"]["namespace"] = namespace
        yield manifest
