"""What happens besides a call's own outcome. Logs, metrics and the audit log subscribe."""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from cordis_harness.core.call import Call, PipelineNode
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller, Principal

E = TypeVar("E")

log = logging.getLogger("cordis.gateway")


@dataclass(frozen=True)
class Refused:
    """A request turned away before it reached any target. No caller: it was not let in."""

    caller: Caller | None
    failure: Failure
    trace_id: str


@dataclass(frozen=True)
class ContractViolated:
    """Once for each bad answer, even if a retry or a fallback then hides it from the caller."""

    call: Call
    plugin: str
    method: str
    reason: str


@dataclass(frozen=True)
class NodeNotCalled:
    """A pipeline's node ended without a call, which would have had a record of its own."""

    run: Call
    node: PipelineNode
    plugin: str
    method: str | None
    status: str  # the node's
    error: str | None  # the kind, also if a fallback covered it


@dataclass(frozen=True)
class BreakerChanged:
    plugin: str
    method: str
    state: str


@dataclass(frozen=True)
class AdminAction:
    caller: Caller
    action: str  # such as "reload" or "patch"
    subject: str | None
    succeeded: bool
    detail: dict[str, Any] | None = None


@dataclass(frozen=True)
class RunAction:
    """Something that befell a stored run, and is not one of its calls."""

    action: str  # "approve", "reject", "cancel", "expire", "repeat" or "interrupt"
    run_id: str
    caller: str  # who did it
    trace_id: str
    target: str
    node: str | None = None
    user: Any = None
    is_intent: bool = False  # it is about to be stored, and another's may come first


@dataclass(frozen=True)
class CatalogChanged:
    """The set of targets, or one of their contracts, is different."""


@dataclass(frozen=True)
class ServerNotice:
    """An MCP server's notification. `is_for` says whether it came on a principal's session."""

    plugin: str
    method: str
    params: dict[str, Any]
    is_for: Callable[[Principal], bool]


@dataclass(frozen=True)
class ToolChanged:
    """A tool's definition is not what it was. With no `method`, the plugin's instructions."""

    plugin: str
    method: str | None
    change: str  # "added", "changed" or "removed"
    fields: tuple[str, ...]  # those that changed
    is_withheld: bool


class Events:
    def __init__(self) -> None:
        self._listeners: defaultdict[type, list[Callable[[Any], None]]] = defaultdict(list)

    def subscribe(self, kind: type[E], listener: Callable[[E], None]) -> None:
        self._listeners[kind].append(listener)

    def emit(self, event: object) -> None:
        """A listener that raises harms neither the emitter nor the other listeners."""
        for listener in self._listeners[type(event)]:
            try:
                listener(event)
            except Exception:
                log.exception("a listener for %s failed", type(event).__name__)
