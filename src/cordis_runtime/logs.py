"""JSON log lines on standard error, written by a thread so a slow reader stalls no call."""

import atexit
import logging
import os
import select
import threading
from collections import deque
from datetime import UTC, datetime
from typing import Any

import msgspec

MAX_WAITING_LINES = 20_000
MAX_WAITING_TEXT = 16 * 1024 * 1024  # characters
_FLUSH_INTERVAL_S = 0.02
_encode_lines = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode_lines

Line = dict[str, Any] | msgspec.Struct  # with `level`, `time` (a datetime) and `message`


class LogWriter(logging.Handler):
    """A log handler for ready lines and for records, whose `extra={"fields": {...}}` it adds."""

    def __init__(self, descriptor: int = 2) -> None:
        super().__init__()
        self.dropped = 0  # since the start
        self._drops_reported = 0
        self._lines: deque[Line] = deque()
        self._waiting_text = 0
        self._descriptor = descriptor
        self._render = _for_terminal if os.isatty(descriptor) else _encode_lines
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="log-writer", daemon=True)
        self._thread.start()
        atexit.register(self.finish)  # not `close`, which any dictConfig() calls

    def write(self, line: Line) -> None:
        if len(self._lines) < MAX_WAITING_LINES:
            self._lines.append(line)
        else:
            self.dropped += 1

    def write_long(self, line: Line, length: int) -> None:
        """Queues a line that may be long, so that the backlog is bounded in bytes too."""
        if self._waiting_text < MAX_WAITING_TEXT:
            self._waiting_text += length
            self.write(line)
        else:
            self.dropped += 1

    def emit(self, record: logging.LogRecord) -> None:
        level = "WARN" if record.levelno == logging.WARNING else record.levelname
        try:
            own = _line(level, record.getMessage(), record.created)
            if record.exc_info:
                own["traceback"] = logging.Formatter().formatException(record.exc_info)
            line = {**own, **getattr(record, "fields", {}), **own}
        except Exception as error:
            place = f"{record.filename}:{record.lineno}"
            line = _line(level, f"the log call at {place} raised {type(error).__name__}")
        self.write_long(line, sum(len(value) for value in line.values() if type(value) is str))

    def finish(self) -> None:
        """Writes what is waiting, unless the reader is stuck."""
        self._closing.set()
        self._thread.join(timeout=2)

    def _run(self) -> None:
        while not self._closing.wait(_FLUSH_INTERVAL_S):
            self._drain()
        self._drain()

    def _drain(self) -> None:
        self._waiting_text = 0
        lines = [self._lines.popleft() for _ in range(len(self._lines))]
        if lost := self.dropped - self._drops_reported:
            self._drops_reported += lost
            lines.append(_line("WARN", f"{lost} log lines were dropped because the reader is slow"))
        try:
            data = self._render(lines)
        except Exception:
            data = b"".join(map(self._render_odd, lines))
        self._send(memoryview(data))

    def _render_odd(self, line: Line) -> bytes:
        try:
            return self._render([line])
        except Exception:
            fields = {
                str(_serializable(key)): _serializable(value)
                for key, value in _fields(line).items()
            }
            return self._render([fields])

    def _send(self, data: memoryview) -> None:
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:  # another process that shares the pipe made it non-blocking
                select.select([], [self._descriptor], [])
            except OSError:
                return


def printable(text: str) -> str:
    """Text from callers or plugins, made harmless for a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _line(level: str, message: str, created: float | None = None) -> dict[str, Any]:
    time = datetime.fromtimestamp(created, UTC) if created else datetime.now(UTC)
    return {"level": level, "time": time, "message": message}


def _fields(line: Line) -> dict[str, Any]:
    return dict(line) if isinstance(line, dict) else msgspec.structs.asdict(line)


def _serializable(value: Any) -> Any:
    """A value that can be written, whatever this one holds."""
    if type(value) is str:
        return value.encode(errors="backslashreplace").decode()
    if type(value) is datetime:
        return value
    try:
        return msgspec.json.decode(_encode_lines([value]))
    except Exception:
        return f"<{type(value).__name__} that cannot be logged>"


def _for_terminal(lines: list[Line]) -> bytes:
    rows = []
    for line in map(_fields, lines):
        time = line.pop("time", None)
        clock = f"{time.astimezone():%H:%M:%S}" if isinstance(time, datetime) else time
        head = f"{clock} {line.pop('level', '')!s:<5} {line.pop('message', '')}"
        traceback = str(line.pop("traceback", None) or "").splitlines()
        fields = "".join(f"  {key}={_shown(v)}" for key, v in line.items() if v is not None)
        rows += [head + fields, *traceback]
    return "".join(printable(row) + "\n" for row in rows).encode()


def _shown(value: Any) -> str:
    return value if type(value) is str else _encode_lines([value]).decode().rstrip()


def start_logging(level: str = "INFO") -> LogWriter:
    """Sets up logging. Libraries stay at WARNING: their debug lines hold URLs and headers."""
    writer = LogWriter()
    logging.basicConfig(handlers=[writer], level=logging.WARNING, force=True)
    logging.getLogger("cordis").setLevel(level.upper())
    return writer
