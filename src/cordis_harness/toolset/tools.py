"""The catalog's targets as tools, showing each caller only what it may use."""

import bisect
import hashlib
import itertools
import logging
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from cordis_harness.catalog.catalog import Catalog
from cordis_harness.catalog.index import Index
from cordis_harness.core.call import Reply
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller
from cordis_harness.core.target import Outcome, Target
from cordis_harness.toolset.selection import EVERYTHING, Selection
from cordis_harness.toolset.tool import Tool
from cordis_protocol import json_codec
from cordis_protocol.pacing import paced
from cordis_runtime.worker import Worker

__all__ = ["Tool", "Toolset", "entries_of"]

log = logging.getLogger("cordis.toolset")

T = TypeVar("T")
PAGE_SIZE = 500  # large, since a client that reads only the first page loses the rest


class Toolset:
    """Whatever takes time with the number of tools is done in a thread, and only when asked for."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._worker = Worker("cordis-tools")
        self._named: tuple[Index | None, dict[str, Tool]] = None, {}
        self._by_method: dict[tuple[str, str], Tool] = {}
        self._digests = weakref.WeakKeyDictionary[Caller, tuple[Selection, str]]()

    async def current(self) -> dict[str, Tool]:
        """All of them by name, whoever may use them. A change of the catalog gives a new dict."""
        await self._catalog.settled()
        index, tools = self._named
        return tools if index is self._catalog.index else await self._worker.run(self._refreshed)

    async def listing(
        self, caller: Caller, entry: Callable[[Tool], T], selection: Selection = EVERYTHING
    ) -> list[T]:
        """`entry` of each visible tool."""
        tools = _visible((await self.current()).values(), caller, selection)
        return await self._worker.run(entries_of, tools, entry)

    async def page(
        self, caller: Caller, entry: Callable[[Tool], T], selection: Selection, after: str
    ) -> tuple[list[T], str | None]:
        """A listing from after that name, and its last name if more follow.

        Going by name, a change between two pages neither repeats nor skips a tool that stays.
        """
        tools = await self.current()

        def paged() -> tuple[list[T], str | None]:
            rest = itertools.islice(tools.values(), bisect.bisect(list(tools), after), None)
            found = list(itertools.islice(_visible(rest, caller, selection), PAGE_SIZE + 1))
            page = found[:PAGE_SIZE]
            return entries_of(page, entry), page[-1].name if found[PAGE_SIZE:] else None

        return await self._worker.run(paged)

    async def digest(self, caller: Caller, selection: Selection = EVERYTHING) -> str:
        """It changes only with what this caller is listed."""
        if selection.is_search:
            return "search"
        await self.current()
        digests = self._digests  # a change of the catalog meanwhile replaces it
        known_for, digest = digests.get(caller, (None, ""))
        if known_for != selection:
            each = await self.listing(caller, lambda tool: tool.view(_digest), selection)
            digest = hashlib.sha256("".join(each).encode()).hexdigest()
            digests[caller] = selection, digest
        return digest

    def restore(self, target: Target, arguments: dict[str, Any], text: str = "") -> dict[str, Any]:
        """The params that a model's arguments stand for. Raises Failure."""
        return self.of(target).listed.restore(arguments, text)

    def result_of(self, outcome: Outcome) -> Reply | Failure:
        """With a refusal in the names that the model was shown."""
        if isinstance(outcome.result, Failure) and outcome.target:
            return self.of(outcome.target).listed.reworded(outcome.result)
        return outcome.result

    def of(self, target: Target) -> Tool:
        """For a call, which waits for no listing; so it may not bear its listed name."""
        key = target.plugin, target.method.name
        tool = self._by_method.get(key)
        if tool is None or tool.target is not target:
            tool = self._by_method[key] = Tool(target.id, target)
        return tool

    def has(self, name: str, caller: Caller) -> bool:
        target = self._catalog.index.tool(name)
        return target is not None and target.allows(caller)

    def _refreshed(self) -> dict[str, Tool]:
        index, (known, before) = self._catalog.index, self._named
        if index is known:
            return before
        tools, by_method = {}, {}
        for name, target in paced(index.tools.items()):
            tool = before.get(name)
            if tool is None or tool.target is not target:
                tool = Tool(name, target, tool)
            tools[name] = by_method[target.plugin, target.method.name] = tool
        self._by_method, self._digests = by_method, weakref.WeakKeyDictionary()
        self._named = index, tools
        return tools


def entries_of(tools: Iterable[Tool], entry: Callable[[Tool], T]) -> list[T]:
    """For a thread. It outlives a tool that fails."""
    entries = []
    for tool in paced(tools):
        try:
            entries.append(entry(tool))
        except Exception:
            log.exception("%s is listed without its schemas", tool.name)
            entries.append(entry(tool.without_schemas))
    return entries


def _visible(tools: Iterable[Tool], caller: Caller, selection: Selection) -> Iterator[Tool]:
    for tool in paced(tools):
        if selection.shows(caller, tool.name, tool.target):
            yield tool.shown_to(caller)


def _digest(tool: Tool) -> str:
    return json_codec.digest(
        [tool.name, tool.target.idempotent, tool.target.lists_output, tool.method.digest]
    )
