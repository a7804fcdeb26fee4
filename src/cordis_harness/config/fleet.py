"""Settings for scaling, the registry and discovery."""

from typing import Literal

from cordis_harness.config.policy import Count, Positive
from cordis_protocol.contract import Settings


class Scaling(Settings, frozen=True, kw_only=True):
    min: Count = 1
    max: Count
    target_p95_ms: Positive | None = None

    def __post_init__(self) -> None:
        if self.min > self.max:
            raise ValueError("`min` is above `max`")


class RegistrySettings(Settings, frozen=True, kw_only=True):
    type: Literal["local", "memory", "redis", "etcd"] = "local"
    endpoints: tuple[str, ...] = ()


class DiscoverySettings(Settings, frozen=True, kw_only=True):
    type: Literal["consul", "etcd", "kubernetes"]
    endpoints: tuple[str, ...] = ()
    services: tuple[str, ...] = ("*",)
    context_fields: tuple[str, ...] = ()
