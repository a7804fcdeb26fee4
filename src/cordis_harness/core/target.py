"""What can be called, and the one function that calls it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import msgspec

from cordis_harness.core.call import Call, Name, Reply, Service
from cordis_harness.core.curation import UNCURATED, Curation
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller
from cordis_protocol.contract import Method
from cordis_protocol.schema import Schema

# "unknown" stands for a plugin with no contract yet. It can only fail or fall back.
# A "feature" is a request for an MCP server's resources or prompts. No list of tools has it.
Kind = Literal["method", "pipeline", "unknown", "feature"]


@dataclass(frozen=True, slots=True)
class IntakeRules:
    """What the intake layer holds a target's calls to."""

    contracts: tuple[Method, ...] = ()  # one must accept the input; several only in a rollout
    timeout_s: float = math.inf
    retry_count: int = 0
    coerce: bool = False
    bounds_in_params: bool = False  # `timeout_ms` and the like may stand among the params
    served_since: float | None = None  # on the clock. Default: since its stack was built


@dataclass(eq=False, slots=True, weakref_slot=True)
class Target:
    """A plugin's method, or a pipeline (whose `plugin` and method name are both its id).

    Only `service` ever changes; see `catalog/stacks.py`. A frozen class is far slower to make.
    """

    plugin: str
    method: Method
    service: Service
    idempotent: bool = False
    kind: Kind = "method"
    intake: IntakeRules = IntakeRules()
    lists_output: bool = True  # whether its output schema may be promised to MCP clients
    is_checked: bool = True  # false for a pipeline that names a plugin with no contract yet
    calls: frozenset[str] = frozenset()  # the plugins and pipelines of its nodes and backups
    nodes: frozenset[tuple[str, str]] = frozenset()  # a pipeline's, at any depth: plugin and method
    curation: Curation = UNCURATED
    has_rules: bool = False  # a `require` or an `approval` applies to it, or may
    approval: bool | str = False  # whether its calls wait for a person; or an expression for that
    is_read: bool = False  # for `approval: writes`: idempotent, and not only by a PATCH
    serves_runs: bool = False  # its stack has the runs' layers; a method's from its first run
    has_ruled_nodes: bool = False  # a pipeline's: so does one to a node, at any depth

    @property
    def input(self) -> Schema:
        """What a pipeline's node must give: the contract's input, less what is `fixed`."""
        return self.curation.input or self.method.input

    @property
    def id(self) -> str:
        is_part = self.kind in ("method", "feature")
        return f"{self.plugin}/{self.method.name}" if is_part else self.plugin

    def allows(self, caller: Caller) -> bool:
        return caller.unrestricted or (
            caller.may(self.plugin, self.method.name) and not (self.nodes and self.denies(caller))
        )

    def denies(self, caller: Caller) -> bool:
        """A pipeline is denied with any of its nodes, so that no run stops halfway."""
        return bool(caller.deny) and any(
            caller.is_denied(*name) for name in ((self.plugin, self.method.name), *self.nodes)
        )


# Wraps a target's service, or gives it back unwrapped. Applied when its stack is built.
Layer = Callable[[Target, Service], Service]
# Gives the params that a way in can read only once it knows the target. Raises Failure.
Adapt = Callable[[Target, dict[str, Any]], dict[str, Any]]


class Outcome(msgspec.Struct, frozen=True):
    result: Reply | Failure
    target: Target | None  # None if the call was refused before it reached one


class Dispatch(Protocol):
    def find(self, name: Name, caller: Caller, within: Call | None = None) -> Target:
        """For reading a target's contract, as a part of the call `within`. Raises Failure."""

    async def call(self, call: Call, adapt: Adapt | None = None) -> Outcome: ...
