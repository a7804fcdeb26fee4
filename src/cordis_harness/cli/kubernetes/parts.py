"""What the manifests of the gateway and of the plugins have in common."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any, Literal

Manifest = dict[str, Any]

DNS_LABEL = re.compile(r"[a-z]([a-z0-9-]{0,48}[a-z0-9])?")
DRAIN_S = 5  # for a stopping pod to leave its Service before it gets SIGTERM
_USER = 10001


@dataclass(frozen=True)
class Options:
    name: str
    namespace: str
    image: str
    replicas: int | None
    storage: str
    autoscaler: Literal["keda", "hpa"]
    prometheus: str
    egress: tuple[str, ...]

    def labels(self, name: str) -> dict[str, str]:
        return {"app.kubernetes.io/name": name, "app.kubernetes.io/instance": self.name}

    def manifest(self, api: str, kind: str, name: str, **body: Any) -> Manifest:
        metadata = {"name": name, "namespace": self.namespace, "labels": self.labels(name)}
        return {"apiVersion": api, "kind": kind, "metadata": metadata, **body}

    def host(self, service: str) -> str:
        return f"{service}.{self.namespace}.svc"


def dns_label(name: str) -> str:
    """The name itself where Kubernetes allows it, else the nearest one."""
    label = re.sub("[_.]", "-", name.lower())
    if DNS_LABEL.fullmatch(label):
        return label
    letters = re.sub("[^a-z0-9]+", "-", label)[:30].strip("-")
    parts = ("plugin", letters, hashlib.sha256(name.encode()).hexdigest()[:8])
    return "-".join(filter(None, parts))


def pod(container: Manifest, grace_s: float, *volumes: Manifest) -> Manifest:
    """A pod spec that meets the `restricted` Pod Security Standard."""
    container = container | {
        "volumeMounts": [*container.get("volumeMounts", ()), {"name": "tmp", "mountPath": "/tmp"}],
        "lifecycle": {"preStop": {"sleep": {"seconds": DRAIN_S}}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    return {
        # Or a Service named cordis would set CORDIS_PORT to a URL in every pod.
        "enableServiceLinks": False,
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": int(grace_s) + 2 * DRAIN_S,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "fsGroup": _USER,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [*volumes, {"name": "tmp", "emptyDir": {}}],
    }
