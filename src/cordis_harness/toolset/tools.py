"""The catalog's targets as tools, showing each caller only what it may use."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from cordis_harness.catalog.catalog import Catalog
from cordis_harness.catalog.index import Index
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import Target
from cordis_protocol import json_codec, mcp

T = TypeVar("T")


class Tool:
    """A target under the name that models see, with its cached listings."""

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
        await self._catalog.settled()
        return [tool for tool in self.by_name().values() if tool.target.allows(caller)]

    async def digest(self, caller: Caller) -> str:
        """It changes only with what this caller sees."""
        await self._catalog.settled()
        tools = self.by_name().values()
        if caller.allow not in self._digests:
            digests = [tool.view(_digest) for tool in tools if tool.target.allows(caller)]
            self._digests[caller.allow] = json_codec.digest(digests)
        return self._digests[caller.allow]

    def by_name(self) -> dict[str, Tool]:
        """All of them, whoever may use them."""
        if self._index is not self._catalog.index:
            self._index = self._catalog.index
            self._tools = {name: Tool(name, target) for name, target in self._index.tools.items()}
            self._digests = {}
        return self._tools


def _digest(tool: Tool) -> str:
    return json_codec.digest(
        [tool.name, tool.target.idempotent, tool.target.lists_output, tool.method.digest]
    )
