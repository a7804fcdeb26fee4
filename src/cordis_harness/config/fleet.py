"""Settings for scaling, the registry and discovery."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from cordis_harness.config.policy import Positive
from cordis_protocol.contract import Settings
from cordis_runtime.cluster.access import SERVICES_PREFIX, ServerAccess

Replicas = Annotated[int, Meta(ge=1, le=256)]
Prefix = Annotated[str, Meta(min_length=1)]


class Scaling(Settings, frozen=True, kw_only=True):
    min: Replicas = 1
    """The fewest replicas."""
    max: Replicas
    """The most replicas."""
    target_p95_ms: Positive | None = None
    """Replicas are added while the P95 of calls is above this, in milliseconds."""
    target_in_flight: Positive | None = None
    """Local replicas are added while each has more calls than this; 4 if neither target is set."""
    cooldown_s: Positive = 30
    """How long fewer replicas must have been enough before any is removed, in seconds."""

    def __post_init__(self) -> None:
        if self.min > self.max:
            raise ValueError("`min` is above `max`")


class RegistrySettings(ServerAccess, frozen=True, kw_only=True):
    type: Literal["local", "memory", "redis", "etcd"] = "local"
    """Where overrides and discovered plugins are kept. Gateways can share `redis` or `etcd`."""
    prefix: Prefix = "/cordis/registry/"
    """The start of its keys in etcd, or its one key in Redis."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.type == "etcd":
            self.require_urls("http://127.0.0.1:2379", "http", "https")
        elif self.type == "redis":
            self.require_urls("redis://127.0.0.1:6379", "redis", "rediss")
            if self.ca_cert or self.client_cert:
                self.require_urls("rediss://redis.internal:6379 when TLS is set up", "rediss")
            if len(self.endpoints) > 1:
                raise ValueError("Redis takes one endpoint: the address of its primary")
        elif self.endpoints and self.type == "local":
            raise ValueError("`endpoints` needs `type: redis` or `type: etcd`")


class DiscoverySettings(ServerAccess, frozen=True, kw_only=True):
    type: Literal["consul", "etcd", "kubernetes"]
    """Where services are listed."""
    services: tuple[str, ...] = ("*",)
    """Patterns of the names of the services that may be plugins."""
    filter: str | None = None
    """A Consul filter on instances, or a Kubernetes label selector (`cordis/plugin` if unset)."""
    prefix: Prefix = SERVICES_PREFIX
    """The start of the services' keys in etcd."""
    namespace: str | None = None
    """The Kubernetes namespace; the gateway's own if unset."""
    context_fields: tuple[str, ...] = ()
    """The only fields of a caller's context that a discovered plugin may get."""
    bind: dict[str, str] = {}
    """The one service that supplies a plugin's replicas, by the plugin's name."""
    grace_s: Positive = 30
    """After an outage, how long instances have to be listed again, in seconds."""
    plugin_ca_cert: Path | None = None
    """If set, discovered plugins are called over TLS, and must be signed by this CA."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.endpoints or self.type == "etcd":  # the others have a usual address
            ports = {"consul": 8500, "etcd": 2379, "kubernetes": 6443}
            self.require_urls(f"http://127.0.0.1:{ports[self.type]}", "http", "https")
        if self.filter and self.type == "etcd":
            raise ValueError("etcd has no `filter`; use `prefix` or `services`")
        if self.namespace and self.type != "kubernetes":
            raise ValueError("`namespace` is for `type: kubernetes`")
