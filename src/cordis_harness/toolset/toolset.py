"""The catalog's targets under their tool names, showing each caller only what it may use."""

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

from cordis_harness.catalog.catalog import Catalog
from cordis_harness.catalog.index import Index, not_found
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import Target
from cordis_harness.toolset.names import hashed_name, tool_name
from cordis_protocol import json_codec, mcp

T = TypeVar("T")


class Tool:
    def __init__(self, name: str, target: Target) -> None:
        self.name = name
        self.target = target
        self.method = target.method
        self._views: dict[tuple[Any, ...], Any] = {}

    @property
    def description(self) -> str:
        return self.method.spec.description or f"Calls {self.target.id}."

    @functools.cached_property
    def mirrored(self) -> mcp.Mirrored:
        return mcp.mirrored_params(self.method.input.source)

    def view(self, make: Callable[..., T], *options: Any) -> T:
        """`make(self, *options)`, kept until the catalog changes."""
        key = (make, *options)
        if key not in self._views:
            self._views[key] = make(self, *options)
        return self._views[key]  # type: ignore[no-any-return]


class Toolset:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._index: Index | None = None
        self._tools: dict[str, Tool] = {}
        self._digests: dict[tuple[str, ...], str] = {}

    async def visible(self, caller: Caller) -> list[Tool]:
        """Sorted by name, as a stable order keeps a vendor's prompt cache warm."""
        await self._catalog.settled()
        return [tool for tool in self._current().values() if tool.target.allows(caller)]

    async def digest(self, caller: Caller) -> str:
        """It changes only with what this caller sees."""
        await self._catalog.settled()
        tools = self._current().values()
        if caller.allow not in self._digests:
            terms = [tool.view(_terms) for tool in tools if tool.target.allows(caller)]
            self._digests[caller.allow] = json_codec.digest(terms)
        return self._digests[caller.allow]

    async def find(self, name: str, caller: Caller) -> Tool:
        """Raises Failure. A tool that the caller may not use is one that does not exist."""
        tool = self._current().get(name)
        if tool and tool.target.allows(caller):
            return tool
        await self._catalog.when_found(lambda: self._lookup(name, caller).target)
        return self._lookup(name, caller)

    def _lookup(self, name: str, caller: Caller) -> Tool:
        tools = self._current()
        if name in tools and tools[name].target.allows(caller):
            return tools[name]
        # A model may hold a list from before a restart, of a plugin that is not back yet.
        plugin = self._catalog.plugins.get(name.partition("__")[0])
        for target in plugin.targets[:1] if plugin else ():
            if target.kind == "unknown" and caller.may(target.plugin):
                raise Failure("unavailable", f"The plugin {target.plugin!r} is not up")
        known = (tool.name for tool in tools.values() if tool.target.allows(caller))
        raise not_found("There is no tool", name, known)

    def _current(self) -> dict[str, Tool]:
        if self._index is not self._catalog.index:
            self._index = self._catalog.index
            self._tools = _named([t for t in self._index.targets if t.kind != "unknown"])
            self._digests = {}
        return self._tools


def _named(targets: list[Target]) -> dict[str, Tool]:
    names = [tool_name(target.plugin, target.method.name) for target in targets]
    uses = Counter(names)
    tools = [
        Tool(name if uses[name] == 1 else hashed_name(target.plugin, target.method.name), target)
        for name, target in zip(names, targets, strict=True)
    ]
    return {tool.name: tool for tool in sorted(tools, key=lambda tool: tool.name)}


def _terms(tool: Tool) -> str:
    schemas = tool.method.input.digest, tool.method.output.digest
    return json_codec.digest([tool.name, tool.description, tool.target.idempotent, *schemas])
