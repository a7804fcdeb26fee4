"""Room in the memory budget for a plugin's answer, taken before the answer is read."""

from cordis_harness.core.failure import Blame, Delivery, failure_of
from cordis_protocol import json_weight, sse
from cordis_runtime import memory
from cordis_runtime.http import HttpError

STREAM_WINDOW = 256 * 1024  # what an HTTP/2 plugin may send of an answer that is not being read
_COPIES = 2  # beside the decoded value: its pieces and their join, later its encoding and a copy
_MAX_INFLATION = 1032  # of deflate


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
        return events

    async def expect(self, size: int) -> None:
        """Makes room for so many bytes of text in all."""
        await self._grow((_COPIES + 1) * size, min(size, STREAM_WINDOW))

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
            failure = failure_of(error)
            raise failure.replace(blame=Blame.NOBODY, delivery=Delivery.UNKNOWN) from None
        self._taken = needed
        self._waited_for += more
        self._budget.note_reading(self._plugin, more)
