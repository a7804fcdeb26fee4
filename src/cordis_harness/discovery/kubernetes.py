"""Services in Kubernetes, by their EndpointSlices, which carry the Service's labels."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from cordis_harness.config.fleet import DiscoverySettings
from cordis_harness.discovery.listing import Listing, Publish, addresses, is_wanted
from cordis_protocol.findings import ConfigError, read_file
from cordis_runtime.cluster.client import TIMEOUT_S, Client
from cordis_runtime.http import url_of

PLUGIN_LABEL = "cordis/plugin"
PORT_NAME = "cordis"
_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_WATCH_S = 30
_BETWEEN_WATCHES_S = 0.2


class Kubernetes:
    def __init__(self, settings: DiscoverySettings, environ: Mapping[str, str]) -> None:
        self._settings = settings = settings if settings.endpoints else _in_pod(settings, environ)
        self._client = Client(settings)
        namespace = quote(settings.namespace or "default", safe="")
        self._path = f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"
        self._query = {"labelSelector": settings.filter or PLUGIN_LABEL}

    async def follow(self, publish: Publish) -> None:
        while True:
            found, _ = await self._client.request("GET", self._path, None, self._query)
            slices = {item["metadata"]["name"]: item for item in found["items"] or ()}
            publish(self._listing(slices.values()))
            version: str | None = found["metadata"]["resourceVersion"]
            while version:
                version = await self._watch(slices, version, publish)
                await asyncio.sleep(_BETWEEN_WATCHES_S)

    async def _watch(self, slices: dict[str, Any], version: str, publish: Publish) -> str | None:
        """Gives the version to go on from, or None if the server no longer has it."""
        query = self._query | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(_WATCH_S),
        }
        async with self._client.stream(
            "GET", self._path, None, query, timeout_s=_WATCH_S + TIMEOUT_S
        ) as events:
            async for event in events:
                if event["type"] == "ERROR":
                    return None
                metadata = event["object"]["metadata"]
                version = metadata["resourceVersion"]
                if event["type"] == "DELETED":
                    slices.pop(metadata["name"], None)
                elif event["type"] != "BOOKMARK":
                    slices[metadata["name"]] = event["object"]
                publish(self._listing(slices.values()))
        return version

    def _listing(self, slices: Iterable[Any]) -> Listing:
        """A dual-stack pod is in a slice of each family. Most servers listen only on IPv4."""
        pods: defaultdict[str, dict[str, frozenset[str]]] = defaultdict(dict)
        for item in sorted(slices, key=lambda item: item.get("addressType") == "IPv4"):
            service = item["metadata"].get("labels", {}).get("kubernetes.io/service-name", "")
            if is_wanted(service, self._settings.services):
                pods[service] |= _ready_pods(item)
        return {service: frozenset().union(*found.values()) for service, found in pods.items()}


def _ready_pods(item: Any) -> dict[str, frozenset[str]]:
    """The address of each, by the pod's name, or by the address itself if it is no pod's."""
    ports = [port for port in item.get("ports") or () if port.get("protocol", "TCP") == "TCP"]
    ports.sort(key=lambda port: port.get("name") != PORT_NAME)
    return {
        endpoint.get("targetRef", {}).get("name") or min(found): found
        for endpoint in item.get("endpoints") or ()
        if endpoint.get("conditions", {}).get("ready") is not False
        if (found := addresses((endpoint["addresses"][0], p.get("port")) for p in ports[:1]))
    }


def _in_pod(settings: DiscoverySettings, environ: Mapping[str, str]) -> DiscoverySettings:
    host, port = environ.get("KUBERNETES_SERVICE_HOST"), environ.get("KUBERNETES_SERVICE_PORT", "")
    if not (host and port.isdecimal()):
        raise ConfigError("outside a pod, Kubernetes discovery needs `endpoints`")
    return msgspec.structs.replace(
        settings,
        endpoints=(url_of(host, int(port), "https"),),
        token_file=settings.token_file or (None if settings.token else _ACCOUNT / "token"),
        ca_cert=settings.ca_cert or _ACCOUNT / "ca.crt",
        namespace=settings.namespace or read_file(_ACCOUNT / "namespace").decode().strip(),
    )
