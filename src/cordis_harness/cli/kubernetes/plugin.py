"""The manifests of a plugin that has an `image`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlsplit

from cordis_harness.cli.kubernetes.parts import DNS_LABEL, Manifest, Options, dns_label, pod
from cordis_harness.config.fleet import Scaling
from cordis_harness.config.plugin import PluginConfig
from cordis_harness.discovery.kubernetes import PLUGIN_LABEL, PORT_NAME
from cordis_protocol.contract import Contract

_DEFAULT_PORT = 8000
_REQUEST_MILLICORES, _REQUEST_MB = 100, 128
_LIMIT_MILLICORES, _LIMIT_MB = 500, 512
_GRACE_S = 30
_CPU_TARGET_PERCENT = 70
_NOT_PUBLIC = ["10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16"]


def p95_query(plugin: str) -> str:
    """PromQL for the P95 in milliseconds, over every gateway. With no calls it is 0, not NaN."""
    rate = f'rate(cordis_plugin_duration_seconds_bucket{{plugin="{plugin}"}}[1m])'
    return f"1000 * histogram_quantile(0.95, sum by (le) ({rate})) > 0 or vector(0)"


@dataclass
class Workload:
    config: PluginConfig
    contract: Contract | None
    options: Options

    def __post_init__(self) -> None:
        """An endpoint that names a Service gives the Service its name and port."""
        url = urlsplit(self.config.urls[0] if self.config.urls else f"//localhost:{_DEFAULT_PORT}")
        first, *rest = (url.hostname or "").split(".")
        is_label = first != "localhost" and DNS_LABEL.fullmatch(first)
        names_service = is_label and (not rest or rest[1:2] == ["svc"])
        self.name = dns_label(first if names_service else self.config.name)
        self.is_tls = url.scheme == "https"
        self.service_port = url.port or (443 if self.is_tls else 80)
        self.port = url.port or _DEFAULT_PORT
        self._path = url.path
        address = f"{self.options.host(self.name)}:{self.service_port}"
        self.endpoint = f"{url.scheme or 'http'}://{address}{url.path}"

    def manifests(
        self, env: list[Manifest], gateway_port: int | None, *, labelled: bool
    ) -> Iterator[Manifest]:
        """`gateway_port` is given if the plugin must reach the gateway. `labelled`: discovered."""
        options, name, scaling = self.options, self.name, self.config.scaling
        labels = options.labels(name)
        yield options.manifest(
            "apps/v1",
            "Deployment",
            name,
            spec={
                **({} if scaling else {"replicas": self.config.replicas}),
                "selector": {"matchLabels": labels},
                "strategy": {"rollingUpdate": {"maxUnavailable": 0}},
                "template": {
                    "metadata": {"labels": labels},
                    "spec": pod(self._container(env), _GRACE_S),
                },
            },
        )
        port = {"name": PORT_NAME, "port": self.service_port, "targetPort": PORT_NAME}
        service = options.manifest(
            "v1", "Service", name, spec={"selector": labels, "ports": [port]}
        )
        if labelled:
            service["metadata"]["labels"][PLUGIN_LABEL] = "true"
        yield service
        yield self._network_policy(gateway_port)
        if scaling:
            by_p95 = scaling.target_p95_ms and options.autoscaler == "keda"
            yield self._scaled_object(scaling) if by_p95 else self._hpa(scaling)

    def _container(self, env: list[Manifest]) -> Manifest:
        listens = {"tcpSocket": {"port": PORT_NAME}}
        health = {
            "path": self._path.rstrip("/") + "/health",
            "port": PORT_NAME,
            "scheme": "HTTPS" if self.is_tls else "HTTP",
        }
        needs_credentials = self.config.headers or self.config.client_cert
        is_open = self.config.is_native and not needs_credentials
        ready: Manifest = {"httpGet": health} if is_open else listens
        usual = {"CORDIS_HOST": "0.0.0.0", "CORDIS_PORT": str(self.port), "HOME": "/tmp"}
        own = {variable["name"] for variable in env}
        return {
            "name": "plugin",
            "image": self.config.image,
            "ports": [{"name": PORT_NAME, "containerPort": self.port}],
            "env": [*({"name": n, "value": v} for n, v in usual.items() if n not in own), *env],
            "resources": self._resources(),
            "startupProbe": ready | {"periodSeconds": 1, "failureThreshold": 600},
            "readinessProbe": ready | {"periodSeconds": 5, "timeoutSeconds": 3},
            "livenessProbe": listens | {"periodSeconds": 10},  # a busy plugin is not restarted
        }

    def _resources(self) -> Manifest:
        """Requests and limits for its most demanding method. A limit is never below its request."""
        methods = self.contract.methods.values() if self.contract else ()
        needs = [m.spec.resource_requirements for m in methods if m.spec.resource_requirements]

        def most(field: str) -> float:
            return max((getattr(need, field) or 0 for need in needs), default=0)

        cpu = math.ceil(round(most("cpu_cores") * 1000, 6)) or _REQUEST_MILLICORES
        memory = math.ceil(most("mem_mb")) or _REQUEST_MB
        gpus = {"nvidia.com/gpu": str(most("gpus"))} if most("gpus") else {}
        return {
            "requests": {"cpu": f"{cpu}m", "memory": f"{memory}Mi", **gpus},
            "limits": {
                "cpu": f"{max(cpu, _LIMIT_MILLICORES)}m",
                "memory": f"{max(memory, _LIMIT_MB)}Mi",
                **gpus,
            },
        }

    def _network_policy(self, gateway_port: int | None) -> Manifest:
        options = self.options
        gateway = [{"podSelector": {"matchLabels": options.labels(options.name)}}]
        public = {"ipBlock": {"cidr": "0.0.0.0/0", "except": _NOT_PUBLIC}}
        egress: list[Manifest] = [
            {"ports": [{"port": 53, "protocol": protocol} for protocol in ("UDP", "TCP")]},
            {"to": [{"ipBlock": {"cidr": cidr}} for cidr in options.egress]}
            if options.egress
            else {"to": [public], "ports": [{"port": 443}]},
        ]
        if gateway_port:
            egress.append({"to": gateway, "ports": [{"port": gateway_port}]})
        spec = {
            "podSelector": {"matchLabels": options.labels(self.name)},
            "policyTypes": ["Ingress", "Egress"],
            "ingress": [{"from": gateway, "ports": [{"port": self.port}]}],
            "egress": egress,
        }
        return options.manifest("networking.k8s.io/v1", "NetworkPolicy", self.name, spec=spec)

    def _scaled_object(self, scaling: Scaling) -> Manifest:
        trigger = {
            "type": "prometheus",
            "metricType": "Value",  # the usual AverageValue would divide the P95 by the pods
            "metadata": {
                "serverAddress": self.options.prometheus,
                "query": p95_query(self.config.name),
                "threshold": str(scaling.target_p95_ms),
            },
        }
        spec = {
            "scaleTargetRef": {"name": self.name},
            "minReplicaCount": scaling.min,
            "maxReplicaCount": scaling.max,
            "advanced": {"horizontalPodAutoscalerConfig": {"behavior": _behavior(scaling)}},
            "triggers": [trigger],
        }
        return self.options.manifest("keda.sh/v1alpha1", "ScaledObject", self.name, spec=spec)

    def _hpa(self, scaling: Scaling) -> Manifest:
        target = {"type": "Utilization", "averageUtilization": _CPU_TARGET_PERCENT}
        spec = {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": self.name},
            "minReplicas": scaling.min,
            "maxReplicas": scaling.max,
            "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
            "behavior": _behavior(scaling),
        }
        kind = "HorizontalPodAutoscaler"
        return self.options.manifest("autoscaling/v2", kind, self.name, spec=spec)


def _behavior(scaling: Scaling) -> Manifest:
    """The HPA's behavior: one step for each minute that the P95 covers, so that each shows."""
    return {
        "scaleUp": {"policies": [{"type": "Percent", "value": 100, "periodSeconds": 60}]},
        "scaleDown": {
            "stabilizationWindowSeconds": min(math.ceil(scaling.cooldown_s), 3600),
            "policies": [{"type": "Percent", "value": 25, "periodSeconds": 60}],
        },
    }
