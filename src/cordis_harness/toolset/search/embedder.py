"""Loads the model and embeds tools in the background. Until it has, search goes by words."""

import asyncio
import logging
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING

from cordis_harness.toolset.search.documents import Document
from cordis_protocol.names import shorten
from cordis_runtime import tasks
from cordis_runtime.worker import Worker

if TYPE_CHECKING:
    from cordis_harness.toolset.search.meaning import MeaningIndex, Model, Vector

log = logging.getLogger("cordis.search")

Documents = Mapping[int, Document]  # by row
_WAITS_S = 10
_BATCH = 16  # tools; a change of the catalog, or a stop, waits for no more


class Embedder:
    def __init__(self, source: Path | str) -> None:
        self.source = source
        self.has_failed = False
        self._worker = Worker("cordis-embed")
        self._model: Model | None = None
        self._vectors: dict[int, Vector] = {}
        self._wanted: Documents = {}
        self._built: tuple[Documents, MeaningIndex] | None = None
        self._task: asyncio.Task[None] | None = None
        self._waits_until = 0.0

    def index_of(self, documents: Documents) -> "MeaningIndex | None":
        built = self._built
        return built[1] if built and built[0] is documents else None

    def follow(self, documents: Documents) -> None:
        """Starts on those that it has no vector of."""
        self._wanted = documents
        is_idle = self._task is None or self._task.done()
        if is_idle and documents and not (self.has_failed or self.index_of(documents)):
            self._task = tasks.spawn(self._catch_up())
            self._waits_until = time.monotonic() + _WAITS_S

    async def briefly_awaited(self) -> bool:
        """Searches wait only for the first seconds of a long job. Whether this one did."""
        if self._task and not self._task.done() and time.monotonic() < self._waits_until:
            await asyncio.wait([self._task], timeout=self._waits_until - time.monotonic())
            return True
        return False

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    async def _catch_up(self) -> None:
        try:
            model = self._model = self._model or await _load(self.source)
            while (documents := self._wanted) and not self.index_of(documents):
                missing = [row for row in documents if row not in self._vectors]
                for start in range(0, len(missing), _BATCH):
                    if documents is not self._wanted:
                        break
                    batch = {row: documents[row] for row in missing[start : start + _BATCH]}
                    await self._worker.run(self._embed, model, batch)
                else:
                    await self._worker.run(self._build, model, documents)
                    counts = {"tools": len(documents), "embedded": len(missing)}
                    log.info("search by meaning is ready", extra={"fields": counts})
        except Exception as error:  # the libraries share no base class
            self.has_failed = True
            why = shorten(f"{type(error).__name__}: {error}", 500)
            if isinstance(error, ImportError):
                why += "; install cordis-harness[search]"
            log.error("search goes by words alone: the model %s is unusable: %s", self.source, why)

    def _embed(self, model: "Model", documents: Documents) -> None:
        self._vectors |= {row: model.embed_tool(one) for row, one in documents.items()}

    def _build(self, model: "Model", documents: Documents) -> None:
        from cordis_harness.toolset.search.meaning import MeaningIndex

        self._vectors = {row: self._vectors[row] for row in documents}
        self._built = documents, MeaningIndex(model, [*documents], [*self._vectors.values()])


async def _load(source: Path | str) -> "Model":
    """In a thread that the gateway's exit does not wait for, as a download may hang."""
    loaded: Future[Model] = Future()
    loaded.set_running_or_notify_cancel()

    def load() -> None:
        try:
            from cordis_harness.toolset.search.meaning import Model

            loaded.set_result(Model(source))
        except Exception as error:
            loaded.set_exception(error)

    threading.Thread(target=load, name="cordis-model", daemon=True).start()
    return await asyncio.wrap_future(loaded)
