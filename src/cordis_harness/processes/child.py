"""A child process that never outlives the gateway, and whose output joins the gateway's log."""

import asyncio
import contextlib
import logging
import os
import re
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

from cordis_harness.core.redactor import REDACTED, Redactor
from cordis_harness.core.secrets import secrets_of_process
from cordis_protocol import json_codec
from cordis_protocol.names import shorten
from cordis_runtime.tasks import spawn

log = logging.getLogger("cordis.plugin")

STOP_GRACE_S = 5
_EXIT_GRACE_S = 1
_MAX_LINE = 64 * 1024
# Reads a pipe that only the gateway holds. It closes even on SIGKILL, and ends the child's group.
_GUARD = 'read _; kill -TERM "-$0" && sleep 1 && kill -KILL "-$0"'
_TOKEN_IN_URL = re.compile(r"(?<=context_token=)[\w.-]+")
_SDK_CALL_LINE = b'"message":"call","plugin":'  # the gateway's own line says the same
_LEVELS = logging.getLevelNamesMapping()


@dataclass(eq=False)
class Child:
    process: asyncio.subprocess.Process
    _guard: asyncio.subprocess.Process
    _output: asyncio.Task[None]

    @classmethod
    async def start(
        cls,
        plugin: str,
        command: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        *,
        stdio_limit: int | None = None,
    ) -> "Child":
        """Raises OSError. `stdio_limit` gives the caller stdin and stdout, and bounds a line."""
        process = await asyncio.create_subprocess_exec(
            *command,
            cwd=cwd,
            env=env,
            stdin=PIPE if stdio_limit else DEVNULL,
            stdout=PIPE,
            stderr=PIPE if stdio_limit else STDOUT,
            limit=stdio_limit or _MAX_LINE,
            start_new_session=True,
        )
        try:
            guard = await asyncio.create_subprocess_exec(
                "/bin/sh", "-c", _GUARD, str(process.pid),
                stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL,
                env={"PATH": os.defpath}, start_new_session=True,
            )  # fmt: skip
        except BaseException:
            _signal_group(process.pid, signal.SIGKILL)
            raise
        with contextlib.suppress(AttributeError, OSError):  # the gateway's own tuning is inherited
            if os.sched_getscheduler(process.pid) == os.SCHED_BATCH:
                os.sched_setscheduler(process.pid, os.SCHED_OTHER, os.sched_param(0))
        redactor = Redactor(secrets_of_process(env, command))
        output = process.stderr if stdio_limit else process.stdout
        assert output is not None
        return cls(process, guard, spawn(_relay(plugin, output, redactor)))

    async def close_stdin(self) -> None:
        """Asks a stdio server to exit, and gives it a moment."""
        if self.process.stdin:
            self.process.stdin.close()
            await self._wait(_EXIT_GRACE_S)

    async def stop(self) -> None:
        """Ends the child and all that it started, with SIGTERM and then SIGKILL."""
        try:
            _signal_group(self.process.pid, signal.SIGTERM)
            await self._wait(STOP_GRACE_S)
        finally:
            _signal_group(self.process.pid, signal.SIGKILL)
            _signal_group(self._guard.pid, signal.SIGKILL)
        await self._guard.wait()
        await asyncio.wait([self._output], timeout=1)
        self._output.cancel()

    async def _wait(self, timeout_s: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.process.wait(), timeout_s)


def _signal_group(leader: int, number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


async def _relay(plugin: str, output: asyncio.StreamReader, redactor: Redactor) -> None:
    pending = b""
    while chunk := await output.read(_MAX_LINE):
        *lines, pending = (pending + chunk).split(b"\n")
        if len(pending) > _MAX_LINE:
            lines, pending = [*lines, pending], b""
        for line in lines:
            if _SDK_CALL_LINE not in line or log.isEnabledFor(logging.DEBUG):
                _log_line(plugin, line, redactor)
        await asyncio.sleep(0)  # a plugin that floods its output must not hold the loop
    _log_line(plugin, pending, redactor)


def _log_line(plugin: str, line: bytes, redactor: Redactor) -> None:
    text = redactor.text(_TOKEN_IN_URL.sub(REDACTED, line.decode(errors="replace").rstrip()))
    if not text:
        return
    fields = {"message": shorten(text, _MAX_LINE)}
    if text.startswith("{") and text.endswith("}"):
        with contextlib.suppress(json_codec.JsonError):
            fields = json_codec.decode(text.encode(), exact=False)
    level = _LEVELS.get(str(fields.pop("level", "")).upper(), logging.INFO)
    fields.pop("time", None)
    message = str(fields.pop("message", ""))
    log.log(
        level, "%s", message, extra={"fields": {**fields, "plugin": plugin, "source": "plugin"}}
    )
