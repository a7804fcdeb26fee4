"""Room in the memory budget for a plugin's answer, taken before the answer is read."""

import asyncio
from typing import Any

from cordis_harness.core.failure import Blame, Delivery, Failure, failure_of
from cordis_protocol import json_weight, sse
from cordis_runtime import memory
from cordis_runtime.http import HttpError

# What an HTTP/2 plugin may send of an answer that is not being read, and so in one round trip.
STREAM_WINDOW, WIDE_WINDOW = 256 * 1024, 4 * 1024 * 1024
_WIDE_PART = 1 / 8  # of the budget
_COPIES = 2  # beside the decoded value: its pieces and their join, later its encoding and a copy
_MAX_INFLATION = 1032  # of deflate


def affords_wide_window(requests: int) -> bool:
    """Whether a plugin may send freely, with so many requests awaiting it.

    Only while memory is plentiful, so that its answers are unlikely to be left waiting.
    """
    if budget := memory.current().root.budget:
        return budget.bytes.used + requests * WIDE_WINDOW < budget.bytes.ceiling * _WIDE_PART
    return True


class SharedReading:
    """Room for answers that all come on one stream.

    While a message arrives it is not known whose it is, so it counts as its plugin's, and waits
    for room in that share. Once whole it cannot wait for its caller's, as that would hold up the
    answers to other callers.
    """

    def __init__(self, plugin: str) -> None:
        self._plugin = plugin
        self._unclaimed = memory.Hold(None, f"\0{plugin}")  # no caller's name

    def asker(self) -> memory.Hold:
        """The hold of the request that is being served, to `claim` its answer with."""
        hold = memory.current()
        self._unclaimed.budget = self._unclaimed.budget or hold.root.budget
        return hold

    async def arriving(self, size: int) -> None:
        """Makes room for so many bytes of a message in all."""
        hold = self._unclaimed
        if hold.budget and (more := _COPIES * size - hold.size) > 0:
            try:
                await hold.wait_for(more, self._plugin)
            except HttpError:  # its plugin's one oversize message, which has its own limit
                hold.add(more)
            hold.budget.note_reading(self._plugin, more)

    def arrived(self) -> None:
        """The message is whole, or will never be."""
        hold = self._unclaimed
        if hold.budget and (hold.size or hold.is_oversize):
            hold.budget.note_reading(self._plugin, -hold.size)
            hold.add(-hold.size)

    @staticmethod
    def claim(hold: memory.Hold, value: Any, size: int) -> Failure | None:
        """Gives the reason if the asker has no room for its answer."""
        try:
            hold.take(json_weight.of_value(value) + _COPIES * size)
        except HttpError as error:
            return _unread(error)
        return None


class Reading:
    """An answer that finds no room waits at its plugin, within the call's deadline.

    Its methods raise Failure. What it has taken stays with the request, unless it is dropped.
    """

    def __init__(self, plugin: str) -> None:
        self._plugin = plugin
        self._hold = memory.current()
        self._budget = self._hold.root.budget
        self._taken = self._waited_for = self._unparsed = 0

    def __enter__(self) -> "Reading":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.end(drop=kind is not None)

    async def events(
        self, parser: sse.Parser, chunk: bytes | bytearray | memoryview
    ) -> list[sse.Event]:
        """Those that a stream's next chunk completes. The earlier ones must be done with."""
        if self._taken and not self._unparsed:
            self.end(drop=True)
        self._unparsed += len(chunk)
        if self._unparsed >= memory.SMALL:
            await self.expect(self._unparsed)
        if events := parser.feed(chunk):
            self._unparsed = 0
            if self._taken:
                await self.decode(b"".join(event.data for event in events))
        else:
            self._unparsed = parser.unparsed  # less any comments, which it has dropped
        return events

    async def expect(self, size: int) -> None:
        """Makes room for so many bytes of text in all."""
        await self._grow((_COPIES + 1) * size, min(size, STREAM_WINDOW))

    async def take_turn(self, size: int) -> None:
        """Before the work on an answer of so many bytes, as many may be whole at once."""
        root = self._hold.root
        if self._budget and not self._budget.turns.take(root.caller, size):
            try:
                await self._budget.turns.wait(root.caller, size)
            except asyncio.CancelledError:
                root.has_waited = True  # so the timeout is not its plugin's
                raise

    async def expect_inflated(self, size: int, limit: int) -> None:
        await self._grow(size + 2 * min(size * _MAX_INFLATION, limit))

    async def decode(self, text: bytes) -> None:
        """Makes room for the text's value, and gives back any that is over."""
        needed = json_weight.of_text(text) + _COPIES * len(text)
        await self._grow(needed)
        self._hold.add(needed - self._taken)
        self._taken = needed

    def end(self, *, drop: bool = False) -> None:
        if drop:
            self._hold.add(-self._taken)
            self._taken = 0
        if self._budget and self._waited_for:
            self._budget.note_reading(self._plugin, -self._waited_for)
        self._waited_for = 0

    async def _grow(self, needed: int, arriving: int = 0) -> None:
        """`arriving` bytes come whether they are read or not, so they cannot wait for room."""
        if not self._budget or needed <= self._taken:
            return
        try:
            if arriving > self._taken:
                self._hold.take(arriving - self._taken)
                self._taken = arriving
            await self._hold.wait_for(more := needed - self._taken, self._plugin)
        except HttpError as error:
            raise _unread(error) from None
        self._taken = needed
        self._waited_for += more
        self._budget.note_reading(self._plugin, more)


def _unread(error: HttpError) -> Failure:
    return failure_of(error).replace(blame=Blame.NOBODY, delivery=Delivery.UNKNOWN)
