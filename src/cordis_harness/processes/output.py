"""A child's output: relayed to the gateway's log, at a bounded cost in time and in volume."""

import asyncio
import contextlib
import logging
import re
import time
from collections import Counter, deque

from cordis_harness.core.redactor import REDACTED, Redactor
from cordis_protocol import json_codec
from cordis_protocol.names import shorten

log = logging.getLogger("cordis.plugin")

MAX_LINE = 64 * 1024
REPORT_EVERY_S = 5
# What may be logged, in bytes. Each line also pays for its time, level and plugin.
_BURST, _PER_SECOND, _LINE_OVERHEAD = 1024 * 1024, 128 * 1024, 200
# A child that writes faster than it is read waits on its pipe.
_READ_PER_SECOND = 8 * 1024 * 1024
# The same for what a stdio server writes that no call waits for.
_UNASKED_LINES_PER_SECOND, _UNASKED_PER_SECOND = 4000, 64 * 1024 * 1024
_MIN_PAUSE_S = 0.005
_LINES_PER_TURN = 50
_LAST_LINES = 30
_TOKEN_IN_URL = re.compile(r"(?<=context_token=)[\w.-]+")
_SDK_CALL_LINE = b'"message":"call","plugin":'  # the gateway's own line says the same
_LEVELS = logging.getLevelNamesMapping()


class Output:
    """Logs one child's lines, and counts those that it drops."""

    def __init__(self, plugin: str, redactor: Redactor) -> None:
        self._plugin = plugin
        self._redactor = redactor
        self._allowance, self._refilled_at = float(_BURST), time.monotonic()
        self._owed_s = 0.0
        self._dropped: Counter[str] = Counter()  # by reason, since the last report
        self._report_timer: asyncio.TimerHandle | None = None
        self._last_dropped: deque[bytes] = deque(maxlen=_LAST_LINES)  # they may explain a crash

    async def relay(self, stream: asyncio.StreamReader) -> None:
        pending = b""
        try:
            while chunk := await stream.read(MAX_LINE):
                whole, newline, pending = (pending + chunk).rpartition(b"\n")
                whole += newline
                if len(pending) > MAX_LINE:
                    whole, pending = whole + pending + b"\n", b""
                await self._take(whole)
                await self._pace(len(chunk) / _READ_PER_SECOND)
        finally:
            self._dropped["it writes too much"] -= len(self._last_dropped)
            for line in (*self._last_dropped, pending):
                self._log(line)

    async def discard(self, line: bytes) -> None:
        """Counts a line on stdout that is no message, and slows down the reader of a flood."""
        self._drop(1, "its stdout is for MCP messages only")
        await self.slow_down(line)

    async def slow_down(self, unasked: bytes) -> None:
        await self._pace(1 / _UNASKED_LINES_PER_SECOND + len(unasked) / _UNASKED_PER_SECOND)

    def report_drops(self) -> None:
        if self._report_timer:
            self._report_timer.cancel()
        for reason, count in (+self._dropped).items():
            lines = "line of its output was" if count == 1 else "lines of its output were"
            fields = {"plugin": self._plugin, "dropped": count}
            log.warning("%d %s dropped: %s", count, lines, reason, extra={"fields": fields})
        self._report_timer = None
        self._dropped.clear()
        self._last_dropped.clear()

    async def _take(self, lines: bytes) -> None:
        """Logs as many of these whole lines as the allowance covers."""
        if _SDK_CALL_LINE in lines and not log.isEnabledFor(logging.DEBUG):
            others = (line for line in lines.splitlines(True) if _SDK_CALL_LINE not in line)
            lines = b"".join(others)
        now = time.monotonic()
        self._allowance = min(_BURST, self._allowance + (now - self._refilled_at) * _PER_SECOND)
        self._refilled_at = now
        start = logged = 0
        while self._allowance > 0 and (end := lines.find(b"\n", start) + 1):
            self._allowance -= end - start + _LINE_OVERHEAD
            self._last_dropped.clear()
            self._log(lines[start:end])
            start, logged = end, logged + 1
            if logged % _LINES_PER_TURN == 0:
                await asyncio.sleep(0)
        if count := lines.count(b"\n", start):
            self._drop(count, "it writes too much")
            self._last_dropped += lines[start:-1].rsplit(b"\n", _LAST_LINES)

    def _drop(self, count: int, reason: str) -> None:
        self._dropped[reason] += count
        if not self._report_timer:
            loop = asyncio.get_running_loop()
            self._report_timer = loop.call_later(REPORT_EVERY_S, self.report_drops)

    async def _pace(self, cost_s: float) -> None:
        self._owed_s += cost_s
        if self._owed_s >= _MIN_PAUSE_S:
            pause_s, self._owed_s = self._owed_s, 0
            await asyncio.sleep(pause_s)

    def _log(self, line: bytes) -> None:
        text = _TOKEN_IN_URL.sub(REDACTED, line.decode(errors="replace").rstrip())
        if not (text := self._redactor.text(text)):
            return
        fields = {"message": shorten(text, MAX_LINE)}
        if text.startswith("{") and text.endswith("}"):
            with contextlib.suppress(json_codec.JsonError):
                fields = json_codec.decode(text.encode(), exact=False)
        level = _LEVELS.get(str(fields.pop("level", "")).upper(), logging.INFO)
        fields.pop("time", None)
        message = str(fields.pop("message", ""))
        fields |= {"plugin": self._plugin, "source": "plugin"}
        log.log(level, "%s", message, extra={"fields": fields})
