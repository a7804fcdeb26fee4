"""Services in Consul, followed with blocking queries."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from typing import Any
from urllib.parse import quote

import msgspec

from cordis_harness.config.fleet import DiscoverySettings
from cordis_harness.discovery.listing import Publish, addresses, is_wanted
from cordis_runtime.cluster.client import TIMEOUT_S, Client, ServerError

_LOCAL_AGENT = ("http://127.0.0.1:8500",)
_WAIT_S = 16  # Consul adds up to a sixteenth
_BETWEEN_QUERIES_S = 0.1
# Each blocking query holds a connection, and an agent allows a client 200.
_MAX_BLOCKING = 40
_MAX_PLAIN = 16
_POLL_S = 10


class Consul:
    """Watches Consul. With many services, those for which `is_plugin` is false may be polled."""

    def __init__(self, settings: DiscoverySettings, is_plugin: Callable[[str], bool]) -> None:
        self._settings = settings
        self._is_plugin = is_plugin
        self._client = Client(
            msgspec.structs.replace(settings, endpoints=settings.endpoints or _LOCAL_AGENT)
        )
        self._blocking = 0
        self._plain = asyncio.Semaphore(_MAX_PLAIN)

    async def follow(self, publish: Publish) -> None:
        await self._require_sight()
        listing: dict[str, frozenset[str]] = {}
        tasks: dict[str, asyncio.Task[None]] = {}
        whole = False

        def changed() -> None:
            nonlocal whole
            whole = whole or len(listing) == len(tasks)
            if whole:
                publish(listing)

        async def follow_service(service: str) -> None:
            async for found in self._instances(service):
                if found != listing.get(service):
                    listing[service] = found
                    changed()

        try:
            async with asyncio.TaskGroup() as group:
                async for catalog in self._answers("/v1/catalog/services", {}, lambda: True):
                    services = {s for s in catalog if is_wanted(s, self._settings.services)}
                    services.discard("consul")  # its own servers, whose port is not HTTP
                    for service in tasks.keys() - services:
                        tasks.pop(service).cancel()
                        listing.pop(service, None)
                    for service in services - tasks.keys():
                        tasks[service] = group.create_task(follow_service(service))
                    changed()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _require_sight(self) -> None:
        """ACLs hide what a token may not read, so a missing right looks like an empty catalog."""
        for kind in ("service", "node") if await self._has_acls() else ():
            found, _ = await self._get(f"/v1/catalog/{kind}s", {}, TIMEOUT_S)
            if not found:
                raise ServerError(
                    f"its ACLs let the gateway see no {kind}; "
                    "`token` must have service:read and node:read"
                )

    async def _has_acls(self) -> bool:
        try:
            await self._client.request("GET", "/v1/agent/self")
        except ServerError as error:
            return error.status == 403
        return False

    async def _instances(self, service: str) -> AsyncIterator[frozenset[str]]:
        query = {"passing": "1"}
        if self._settings.filter:
            query["filter"] = self._settings.filter
        path = f"/v1/health/service/{quote(service)}"
        entries = None

        def is_urgent() -> bool:
            may_be_starting = not entries and self._blocking < 2 * _MAX_BLOCKING
            return may_be_starting or self._is_plugin(service)

        async for entries in self._answers(path, query, is_urgent):
            yield addresses(
                (e["Service"].get("Address") or e["Node"]["Address"], e["Service"].get("Port"))
                for e in entries
            )

    async def _answers(
        self, path: str, query: dict[str, str], is_urgent: Callable[[], bool]
    ) -> AsyncIterator[Any]:
        index = 0
        while True:
            started = time.monotonic()
            if index and (self._blocking < _MAX_BLOCKING or is_urgent()):
                answer, latest = await self._wait_for_change(path, query, index)
            else:
                await asyncio.sleep(_POLL_S if index else 0)
                async with self._plain:
                    answer, latest = await self._get(path, query, TIMEOUT_S)
            index = 0 if latest < index else max(latest, 1)
            yield answer
            await asyncio.sleep(started + _BETWEEN_QUERIES_S - time.monotonic())

    async def _wait_for_change(
        self, path: str, query: dict[str, str], index: int
    ) -> tuple[Any, int]:
        self._blocking += 1
        try:
            blocking = query | {"index": str(index), "wait": f"{_WAIT_S}s"}
            return await self._get(path, blocking, _WAIT_S + 1 + TIMEOUT_S)
        finally:
            self._blocking -= 1

    async def _get(self, path: str, query: dict[str, str], timeout_s: float) -> tuple[Any, int]:
        answer, headers = await self._client.request("GET", path, None, query, timeout_s)
        index = headers.get("x-consul-index", "")
        if not index.isdecimal():
            raise ServerError("the server does not answer as Consul does")
        return answer or (), int(index)
