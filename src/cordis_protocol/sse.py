"""Server-sent events: writing one, and reading a stream chunk by chunk."""

import codecs
from typing import NamedTuple

CONTENT_TYPE = "text/event-stream"
HEADERS = [
    ("content-type", CONTENT_TYPE),
    ("cache-control", "no-store"),
    ("x-accel-buffering", "no"),  # or nginx holds events back
]
KEEP_ALIVE = b":\n\n"


class Event(NamedTuple):
    name: str
    data: bytes


class EventTooLargeError(ValueError):
    pass


def encode(data: bytes, name: str = "message") -> bytes:
    """One event as bytes. `data` must be one line, as compact JSON always is."""
    return b"event: %b\ndata: %b\n\n" % (name.encode(), data)


class Parser:
    """A parser for events of up to `limit` bytes. It drops comments and events with no data."""

    def __init__(self, limit: int) -> None:
        self.last_id = ""  # of the last whole event: where the stream can be resumed
        self.retry_ms: int | None = None  # how long the server wants a client to wait first
        self._limit = limit
        self._id = ""
        self._line = bytearray()  # not ended yet
        self._data = bytearray()
        self._name = b""
        self._after_cr = False

    @property
    def unparsed(self) -> int:
        """The bytes that it holds of an event that has not ended."""
        return len(self._line) + len(self._data)

    def feed(self, chunk: bytes | bytearray | memoryview) -> list[Event]:
        """The events that this chunk completes. Raises EventTooLargeError."""
        events = []
        for piece in bytes(chunk).splitlines(keepends=True):
            rest_of_crlf = self._after_cr and piece == b"\n"
            self._after_cr = piece.endswith(b"\r")
            if rest_of_crlf:
                continue
            self._line += piece
            if self.unparsed > self._limit:
                raise EventTooLargeError(f"an event is larger than {self._limit} bytes")
            if piece.endswith((b"\n", b"\r")) and (event := self._end_line()):
                events.append(event)
        return events

    def _end_line(self) -> Event | None:
        line, self._line = self._line.rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8), bytearray()
        if not line:
            event = Event(self._name.decode(errors="replace") or "message", bytes(self._data[:-1]))
            self._name, self._data, self.last_id = b"", bytearray(), self._id
            return event if event.data else None
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._data += value + b"\n"
        elif field == b"event":
            self._name = bytes(value)
        elif field == b"id":
            self._id = value.decode(errors="replace")
        elif field == b"retry" and value.isdigit() and len(value) < 10:
            self.retry_ms = int(value)
        return None
