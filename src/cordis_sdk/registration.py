"""Registers a running plugin with Consul or etcd, as the CORDIS_DISCOVERY variables say."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit

from cordis_protocol import json_codec
from cordis_protocol.findings import ConfigError
from cordis_runtime.cluster.access import SERVICES_PREFIX, ServerAccess
from cordis_runtime.cluster.client import Client, ServerError
from cordis_runtime.cluster.contact import Contact
from cordis_runtime.cluster.etcd import Etcd
from cordis_runtime.http import url_of
from cordis_runtime.tasks import supervising

log = logging.getLogger("cordis.sdk")

_DEFAULT_ENDPOINTS = {"consul": "http://127.0.0.1:8500", "etcd": "http://127.0.0.1:2379"}
_RENEW_S = 2
_LEASE_S = 10
_GATEWAYS_NOTICE_S = 0.5


@dataclass(frozen=True)
class _Instance:
    service: str
    host: str
    port: int
    scheme: str

    @property
    def id(self) -> str:
        return f"{self.service}-{self.host}-{self.port}"


class _Consul:
    def __init__(self, access: ServerAccess, instance: _Instance) -> None:
        self._client = Client(access)
        self._instance = instance
        self._id = quote(instance.id, safe="")

    async def register(self) -> None:
        instance = self._instance
        check = {
            "HTTP": url_of(instance.host, instance.port, instance.scheme) + "/health",
            "Interval": "5s",
            "Timeout": "5s",
            "TLSSkipVerify": True,  # Consul need not know the plugins' CA; gateways verify
            "Status": "passing",
            "DeregisterCriticalServiceAfter": "1m",
        }
        service = {
            "ID": instance.id,
            "Name": instance.service,
            "Address": instance.host,
            "Port": instance.port,
            "Tags": ["cordis"],
            "Check": check,
        }
        await self._client.request("PUT", "/v1/agent/service/register", service)

    async def renew(self) -> bool:
        try:
            await self._client.request("GET", f"/v1/agent/service/{self._id}")
        except ServerError as error:
            if error.status != 404:
                raise
            return False
        return True

    async def deregister(self) -> None:
        await self._client.request("PUT", f"/v1/agent/service/deregister/{self._id}")


class _Etcd:
    def __init__(self, access: ServerAccess, instance: _Instance, prefix: str) -> None:
        self._etcd = Etcd(access)
        self._key = f"{prefix.rstrip('/')}/{instance.service}/{instance.id}"
        self._value = json_codec.encode({"address": instance.host, "port": instance.port})
        self._lease: str | None = None

    async def register(self) -> None:
        self._lease = await self._etcd.put_leased(self._key, self._value, _LEASE_S)

    async def renew(self) -> bool:
        return self._lease is not None and await self._etcd.renew(self._lease)

    async def deregister(self) -> None:
        if self._lease:
            await self._etcd.revoke(self._lease)


@contextlib.asynccontextmanager
async def registered(
    name: str, host: str, port: int, environ: Mapping[str, str]
) -> AsyncIterator[None]:
    """Keeps the plugin registered for the block. A server that is down delays nothing."""
    kind = environ["CORDIS_DISCOVERY"]
    access = _access(kind, environ)
    instance = _Instance(
        environ.get("CORDIS_SERVICE_NAME") or name,
        environ.get("CORDIS_ADVERTISE_HOST") or _reachable_host(host, access.endpoints[0]),
        port,
        "https" if environ.get("CORDIS_TLS_CERT") else "http",
    )
    prefix = environ.get("CORDIS_DISCOVERY_PREFIX") or SERVICES_PREFIX
    entry = _Consul(access, instance) if kind == "consul" else _Etcd(access, instance, prefix)
    contact = Contact(kind, "the plugin will register when it can")

    async def keep_registered() -> None:
        await entry.register()
        contact.made()
        log.info("registered in %s as %s", kind, instance.id)
        while await entry.renew():
            await asyncio.sleep(_RENEW_S)

    try:
        async with supervising(lambda: contact.keep(keep_registered)):
            yield
    finally:
        try:
            await entry.deregister()
            await asyncio.sleep(_GATEWAYS_NOTICE_S)
        except ServerError as error:
            log.warning("the plugin could not leave %s: %s", kind, error)


def _access(kind: str, environ: Mapping[str, str]) -> ServerAccess:
    def text(name: str) -> str | None:
        return environ.get(f"CORDIS_DISCOVERY_{name}") or None

    def file(name: str) -> Path | None:
        return Path(path) if (path := text(name)) else None

    if kind not in _DEFAULT_ENDPOINTS:
        raise ConfigError("CORDIS_DISCOVERY must be consul or etcd")
    endpoints = (text("ENDPOINTS") or _DEFAULT_ENDPOINTS[kind]).replace(",", " ").split()
    try:
        access = ServerAccess(
            endpoints=tuple(endpoints),
            token=text("TOKEN"),
            token_file=file("TOKEN_FILE"),
            username=text("USERNAME"),
            password=text("PASSWORD"),
            ca_cert=file("CA_CERT"),
            client_cert=file("CLIENT_CERT"),
            client_key=file("CLIENT_KEY"),
        )
        access.require_urls(_DEFAULT_ENDPOINTS[kind], "http", "https")
    except ValueError as error:
        raise ConfigError(f"in the CORDIS_DISCOVERY_ variables, {error}") from None
    return access


def _reachable_host(host: str, endpoint: str) -> str:
    """The address to advertise: for a wildcard, the one that routes to the discovery server."""
    if host not in ("0.0.0.0", "::"):
        return host
    family = socket.AF_INET6 if host == "::" else socket.AF_INET
    try:
        with socket.socket(family, socket.SOCK_DGRAM) as route:
            route.connect((urlsplit(endpoint).hostname, 1))  # picks a route, and sends nothing
            return str(route.getsockname()[0])
    except OSError:
        return socket.gethostname()
