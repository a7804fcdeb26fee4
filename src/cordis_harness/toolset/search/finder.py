"""Finds the best tools for a query, and keeps the indexes in step with the catalog."""

import asyncio
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from cordis_harness.config.curation import SearchSettings
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller
from cordis_harness.toolset.search.documents import Document, document
from cordis_harness.toolset.search.embedder import Embedder
from cordis_harness.toolset.selection import Selection
from cordis_harness.toolset.tools import Tool, Toolset, entries_of
from cordis_protocol.pacing import paced
from cordis_runtime import tasks
from cordis_runtime.worker import Worker

if TYPE_CHECKING:
    from cordis_harness.toolset.search.words import WordIndex

T = TypeVar("T")
DEFAULT_LIMIT, MAX_LIMIT = 5, 100
MAX_QUERY_CHARS = 2000


class Finder:
    """One index serves all callers. What a caller may not use is dropped from the ranking."""

    def __init__(self, toolset: Toolset) -> None:
        self.toolset = toolset
        self._worker = Worker("cordis-search")
        self._embedder: Embedder | None = None
        self._warming: asyncio.Task[None] | None = None
        # Only the worker writes these.
        self._words: WordIndex | None = None
        self._tools: dict[str, Tool] | None = None
        self._documents: dict[int, Document] = {}  # by row; a changed tool gets a new row
        self._new_rows = itertools.count()

    def configure(self, settings: SearchSettings, directory: Path) -> None:
        """A model that has failed is tried again."""
        source = _source(settings.model, directory) if settings.model else None
        old = self._embedder
        if old and old.source == source and not old.has_failed:
            return
        if old:
            old.stop()
        self._embedder = Embedder(source) if source else None

    async def aclose(self) -> None:
        await tasks.cancel([self._warming])
        if self._embedder:
            self._embedder.stop()

    def warm_up(self) -> None:
        """Starts indexing for a search that is about to come."""
        if self._warming is None or self._warming.done():
            self._warming = tasks.spawn(self._prepare())

    async def _prepare(self) -> None:
        """Indexes what has changed."""
        tools = await self.toolset.current()
        if tools is not self._tools:
            await self._worker.run(self._index, tools)
        if self._embedder:
            self._embedder.follow(self._documents)

    async def find(
        self,
        caller: Caller,
        selection: Selection,
        query: str,
        limit: int,
        entry: Callable[[Tool], T],
    ) -> list[T]:
        """`entry` of each of the best matches, best first. Raises Failure."""
        if not query.strip() or len(query) > MAX_QUERY_CHARS:
            raise Failure(
                "invalid_request", f"A query is 1 to {MAX_QUERY_CHARS} characters of text"
            )
        await self._prepare()
        if self._embedder and await self._embedder.briefly_awaited():
            await self._prepare()  # a tool may have been disabled meanwhile

        def found() -> list[T]:
            tools = self._tools or {}
            ranked = (tools[name] for name in paced(self._ranked(query)))
            shown = (
                t.shown_to(caller) for t in ranked if selection.shows(caller, t.name, t.target)
            )
            return entries_of(itertools.islice(shown, limit), entry)

        return await self._worker.run(found)

    def _ranked(self, query: str) -> Iterator[str]:
        assert self._words and self._tools is not None
        documents, embedder = self._documents, self._embedder
        scores = self._words.scores(query)
        if meaning := embedder.index_of(documents) if embedder else None:
            rows = meaning.ranked(query, scores)
        else:
            rows = sorted(scores, key=scores.__getitem__, reverse=True)
        if quoted := self._words.quoted(query) if scores else None:
            rows.sort(key=quoted.__contains__, reverse=True)
        exact = [query.strip()] if query.strip() in self._tools else []
        names = (documents[row].tool for row in rows)
        return itertools.chain(exact, (name for name in names if name not in exact))

    def _index(self, tools: dict[str, Tool]) -> None:
        from cordis_harness.toolset.search.words import WordIndex

        if tools is self._tools:
            return
        self._words = self._words or WordIndex()
        old = {one: row for row, one in paced(self._documents.items())}
        documents, added = {}, {}
        for one in paced(entries_of(tools.values(), lambda tool: tool.view(document))):
            row = old.pop(one, None)
            if row is None:
                added[row := next(self._new_rows)] = one
            documents[row] = one
        if added or old:
            self._words.update(added, old.values())
            self._documents = documents
        self._tools = tools


def _source(model: str, directory: Path) -> Path | str:
    """A folder, if there is one or it is written like one; else a name on Hugging Face."""
    folder = directory / Path(model).expanduser()
    return folder if model.startswith((".", "/", "~")) or folder.is_dir() else model
