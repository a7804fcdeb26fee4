"""A link's subscriptions to resources. One with the server serves all who want the same URI."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from cordis_harness.core.failure import Failure

# Subscribes, sets the event, and lasts for as long as the subscription does.
Keep = Callable[[str, asyncio.Event], Awaitable[None]]


@dataclass
class _Subscription:
    settled: asyncio.Event = field(default_factory=asyncio.Event)  # it was accepted, or has ended
    holders: set[asyncio.Event] = field(default_factory=set)
    failure: Failure | None = None
    task: asyncio.Task[None] | None = None


class Subscriptions:
    def __init__(
        self, keep: Keep, spawn: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]
    ) -> None:
        self._keep, self._spawn = keep, spawn
        self._by_uri: dict[str, _Subscription] = {}

    def __bool__(self) -> bool:
        return bool(self._by_uri)

    @contextlib.asynccontextmanager
    async def held(self, uri: str, lost: asyncio.Event) -> AsyncIterator[None]:
        """Sets `lost` if the server ends it. Raises Failure if the server refuses it."""
        own = self._by_uri.get(uri)
        if own is None or not own.holders:
            earlier, own = own, _Subscription()
            self._by_uri[uri] = own
            own.task = self._spawn(self._run(uri, own, earlier))
            own.task.add_done_callback(lambda _: self._ended(uri, own))
        own.holders.add(lost)
        try:
            await own.settled.wait()
            if own.failure:
                raise own.failure.replace()
            yield
        finally:
            own.holders.discard(lost)
            if own.task and not own.holders:
                own.task.cancel()

    def acknowledge(self, uri: str) -> None:
        if uri in self._by_uri:
            self._by_uri[uri].settled.set()

    async def _run(self, uri: str, own: _Subscription, earlier: _Subscription | None) -> None:
        if earlier and earlier.task:
            await asyncio.wait([earlier.task])  # or its unsubscribing could come last
        try:
            await self._keep(uri, own.settled)
        except Failure as failure:
            own.failure = failure.detached()

    def _ended(self, uri: str, own: _Subscription) -> None:
        if self._by_uri.get(uri) is own:
            del self._by_uri[uri]
        own.settled.set()
        for lost in own.holders:
            lost.set()
