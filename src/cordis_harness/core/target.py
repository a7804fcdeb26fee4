"""What can be called, and how one part of the gateway calls another."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

from cordis_harness.core.call import Service
from cordis_harness.core.principal import Caller
from cordis_protocol.contract import Method

# "unknown" stands for a plugin with no contract yet. It can only fail or fall back.
Kind = Literal["method", "pipeline", "unknown"]


@dataclass(frozen=True, slots=True)
class Target:
    """A plugin's method, or a pipeline (whose `plugin` and method name are both its id)."""

    plugin: str
    method: Method
    service: Service
    idempotent: bool = False
    kind: Kind = "method"

    @property
    def id(self) -> str:
        return f"{self.plugin}/{self.method.name}" if self.kind == "method" else self.plugin

    def allows(self, caller: Caller) -> bool:
        return caller.unrestricted or caller.may(self.plugin, self.method.name)


# Wraps every target. It is applied when the catalog changes, never per call.
Layer = Callable[[Target, Service], Service]


class Dispatch(Protocol):
    """Both raise Failure. Access is checked here, so backups and nodes ask as GATEWAY."""

    def find(self, plugin: str | None, method: str | None, caller: Caller) -> Target: ...

    def resolve(self, name: str, caller: Caller) -> Target:
        """A pipeline, a plugin with one method, a unique method name or `plugin/method`."""
