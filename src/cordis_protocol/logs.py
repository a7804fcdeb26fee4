"""JSON log lines on standard error, written by a thread so a slow reader stalls no call."""

import atexit
import contextlib
import logging
import os
import sys
import threading
import time
from collections import deque
from datetime import UTC, datetime
from typing import Any

import msgspec

MAX_WAITING_LINES = 20_000
_FLUSH_INTERVAL_S = 0.02
_encode_lines = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode_lines


class LogWriter(logging.Handler):
    """Takes `logging` records, whose `extra={"fields": {...}}` join the line, or ready lines."""

    def __init__(self) -> None:
        super().__init__()
        self.dropped = 0
        self._lines: deque[dict[str, Any]] = deque()
        self._readable = sys.stderr.isatty()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="log-writer", daemon=True)
        self._thread.start()
        atexit.register(self._finish)  # not `close`, which any dictConfig() calls

    def write(self, line: dict[str, Any]) -> None:
        """`line` has `level`, `time` (seconds since the epoch) and `message`."""
        if len(self._lines) < MAX_WAITING_LINES:
            self._lines.append(line)
        else:
            self.dropped += 1

    def emit(self, record: logging.LogRecord) -> None:
        level = "WARN" if record.levelno == logging.WARNING else record.levelname
        line = {"level": level, "time": record.created, "message": record.getMessage()}
        line.update(getattr(record, "fields", {}))
        if record.exc_info:
            line["traceback"] = logging.Formatter().formatException(record.exc_info)
        self.write(line)

    def _finish(self) -> None:
        self._closing.set()
        self._thread.join(timeout=2)

    def _run(self) -> None:
        while not self._closing.wait(_FLUSH_INTERVAL_S):
            self._drain()
        self._drain()

    def _drain(self) -> None:
        lines = [self._lines.popleft() for _ in range(len(self._lines))]
        if self.dropped:
            message = f"{self.dropped} log lines were dropped because the reader is slow"
            lines.append({"level": "WARN", "time": time.time(), "message": message})
            self.dropped = 0
        for line in lines:
            line["time"] = datetime.fromtimestamp(line["time"], UTC)
        if self._readable:
            data = "".join(map(_for_terminal, lines)).encode(errors="replace")
        else:
            data = _encode_lines(lines)
        with contextlib.suppress(OSError):
            while data:
                data = data[os.write(2, data) :]


def printable(text: str) -> str:
    """Text from callers or plugins, made harmless for a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _for_terminal(line: dict[str, Any]) -> str:
    head = f"{line.pop('time').astimezone():%H:%M:%S} {line.pop('level'):<5} {line.pop('message')}"
    traceback = line.pop("traceback", "").splitlines()
    fields = "".join(f"  {key}={value}" for key, value in line.items() if value is not None)
    return "".join(printable(text) + "\n" for text in [head + fields, *traceback])


def start_logging(level: str = "INFO") -> LogWriter:
    """Libraries stay at WARNING whatever the level: their debug lines hold URLs and headers."""
    writer = LogWriter()
    logging.basicConfig(handlers=[writer], level=logging.WARNING, force=True)
    logging.getLogger("cordis").setLevel(level.upper())
    return writer
