"""The catalog's targets as tools, showing each caller only what it may use."""

import dataclasses
import functools
import logging
import time
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from cordis_harness.catalog.catalog import Catalog
from cordis_harness.catalog.index import Index
from cordis_harness.core.call import Reply
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import Outcome, Target
from cordis_harness.toolset.listed import Listed
from cordis_protocol import json_codec, large_json, mcp
from cordis_protocol.contract import Method

log = logging.getLogger("cordis.toolset")

T = TypeVar("T")
_SLICE_S = 0.01  # of listing, before other calls get a turn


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

    @functools.cached_property
    def listed(self) -> Listed:
        return Listed(self.method)

    @functools.cached_property
    def without_schemas(self) -> "Tool":
        anything = {"input_schema": {"type": "object"}, "output_schema": {}}
        method = Method(msgspec.structs.replace(self.method.spec, **anything))
        return Tool(self.name, dataclasses.replace(self.target, method=method))

    def view(self, make: Callable[..., T], *options: Any) -> T:
        """`make(self, *options)`, kept until the target changes."""
        key = (make, *options)
        if key not in self._views:
            self._views[key] = make(self, *options)
        return self._views[key]  # type: ignore[no-any-return]


class Toolset:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._index: Index | None = None
        self._tools: dict[str, Tool] = {}
        self._by_target: dict[int, Tool] = {}
        self._digests: dict[tuple[str, ...], str] = {}

    async def visible(self, caller: Caller) -> list[Tool]:
        await self._catalog.settled()
        return [tool for tool in self.by_name().values() if tool.target.allows(caller)]

    async def listing(self, caller: Caller, entry: Callable[[Tool], T]) -> list[T]:
        """`entry` of each visible tool. It lets other calls run, and outlives a tool that fails."""
        entries, since = [], time.monotonic()
        for tool in await self.visible(caller):
            try:
                entries.append(entry(tool))
            except Exception:
                log.exception("%s is listed without its schemas", tool.name)
                entries.append(entry(tool.without_schemas))
            if time.monotonic() - since > _SLICE_S:
                await large_json.let_others_run()
                since = time.monotonic()
        return entries

    async def digest(self, caller: Caller) -> str:
        """It changes only with what this caller sees."""
        await self._catalog.settled()
        self.by_name()
        digests = self._digests  # a change of the catalog meanwhile replaces it
        if caller.allow not in digests:
            each = await self.listing(caller, lambda tool: tool.view(_digest))
            digests[caller.allow] = json_codec.digest(each)
        return digests[caller.allow]

    def restore(self, target: Target, arguments: dict[str, Any]) -> dict[str, Any]:
        """The params that a model's arguments stand for. Raises Failure."""
        return self.of(target).listed.restore(arguments)

    def result_of(self, outcome: Outcome) -> Reply | Failure:
        """With a refusal in the names that the model was shown."""
        if isinstance(outcome.result, Failure) and outcome.target:
            return self.of(outcome.target).listed.reworded(outcome.result)
        return outcome.result

    def of(self, target: Target) -> Tool:
        self.by_name()
        return self._by_target.get(id(target)) or Tool(target.id, target)  # it has just left

    def by_name(self) -> dict[str, Tool]:
        """All of them, whoever may use them."""
        if self._index is not self._catalog.index:
            self._index, before = self._catalog.index, self._tools
            self._tools = {
                name: before[name]
                if name in before and before[name].target is target
                else Tool(name, target)
                for name, target in self._index.tools.items()
            }
            self._by_target = {id(tool.target): tool for tool in self._tools.values()}
            self._digests = {}
        return self._tools


def _digest(tool: Tool) -> str:
    return json_codec.digest(
        [tool.name, tool.target.idempotent, tool.target.lists_output, tool.method.digest]
    )
