"""The base of the MCP and OpenAPI backends, which keeps their imported contract current."""

import asyncio
import logging
from abc import abstractmethod
from typing import Generic

from cordis_harness.backends.base import Backend
from cordis_harness.backends.offer import Offer, Route
from cordis_harness.config.harness import PluginSource
from cordis_harness.core.failure import Failure
from cordis_protocol.contract import Contract, Method
from cordis_protocol.findings import ConfigError
from cordis_runtime import tasks

log = logging.getLogger("cordis.catalog")

FETCH_TIMEOUT_S = 30
_MAX_HEAD = 32 * 1024


class ExistingBackend(Backend, Generic[Route]):
    """A long listing may take more time than a health check has, so it is read in a task of its
    own. The last one serves meanwhile, and also when the server cannot be asked."""

    def __init__(self, source: PluginSource) -> None:
        self._source = source
        self._gets_baggage = source.gets_baggage
        self._timeout_s = source.config.health_check.timeout_ms / 2000  # half of a check's time
        self._offer: Offer[Route] | None = None
        self._reading: asyncio.Task[Offer[Route]] | None = None

    @property
    def is_describing(self) -> bool:  # type: ignore[override]
        return self._reading is not None

    @abstractmethod
    async def _read_offer(self) -> Offer[Route]:
        """Raises like `describe`. Gives the same instance while nothing has changed."""

    async def describe(self) -> Contract:
        if self._reading is None:
            self._reading = tasks.spawn(self._read_offer(), expected=(Failure, ConfigError))
        reading = self._reading
        await asyncio.wait([reading], timeout=self._timeout_s if self._offer else None)
        if self._offer and not reading.done():
            reading.remove_done_callback(self._read_late)
            reading.add_done_callback(self._read_late)
            return self._offer.contract
        self._reading = None
        if self._offer and isinstance(reading.exception(), Failure):
            return self._offer.contract
        last, self._offer = self._offer, None
        self._offer = offer = reading.result()
        if offer is not last:
            self._report(offer.notes)
        return offer.contract

    async def close(self) -> None:
        await tasks.cancel([self._reading])

    def _route(self, method: Method) -> Route:
        route = self._offer.routes.get(method.name) if self._offer else None
        if route is None:
            raise Failure("unavailable", "The plugin no longer offers this method")
        return route

    def _read_late(self, reading: asyncio.Task[Offer[Route]]) -> None:
        if reading.cancelled() or reading is not self._reading:
            return
        if reading.exception() is None and reading.result() is not self._offer:
            self.on_stale()
        elif reading.exception() is None or isinstance(reading.exception(), Failure):
            self._reading = None  # no news, and the next description must be a fresh one

    def _report(self, notes: tuple[str, ...]) -> None:
        known = set(self.notes)
        self.notes = notes
        for note in (note for note in notes if note not in known):
            log.warning("%s", note, extra={"fields": {"plugin": self._source.config.name}})


def require_short(url: str, headers: dict[str, str]) -> None:
    """Servers hang up on a longer head, which would let one caller open everyone's breaker."""
    if len(url) + sum(map(len, headers.values())) > _MAX_HEAD:
        message = f"The params that go in the URL and headers are over {_MAX_HEAD} bytes"
        raise Failure("too_large", message)
