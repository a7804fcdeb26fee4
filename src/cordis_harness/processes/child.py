"""A child process that never outlives the gateway, and whose output joins the gateway's log."""

import asyncio
import contextlib
import functools
import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from io import FileIO
from pathlib import Path
from subprocess import DEVNULL, PIPE

from cordis_harness.config.hidden import Hidden
from cordis_harness.core.redactor import Redactor
from cordis_harness.core.secrets import secrets_of_process
from cordis_harness.processes.covers import keep_covered
from cordis_harness.processes.isolation import confinement
from cordis_harness.processes.output import MAX_LINE, Output
from cordis_runtime.tasks import cancel, spawn

STOP_GRACE_S = 5
_EXIT_GRACE_S = 1
# Reads a pipe that only the gateway holds. It closes even on SIGKILL, and ends the child's group.
_GUARD = 'read _; kill -TERM "-$0" && sleep 1 && kill -KILL "-$0"'


@dataclass(eq=False)
class Child:
    process: asyncio.subprocess.Process
    output: Output
    _guard: asyncio.subprocess.Process
    _relaying: asyncio.Task[None]
    held: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)  # until it is stopped

    @classmethod
    async def start(
        cls,
        plugin: str,
        command: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        *,
        stdio_limit: int | None = None,
        hidden: Hidden | None = None,
        secrets: Sequence[str] = (),
    ) -> "Child":
        """Raises OSError. `stdio_limit` gives the caller stdin and stdout, and bounds its buffer.

        `hidden` is what the child must not read. `secrets` are kept from the log.
        """
        _keep_descriptors_from_children()
        output = Output(plugin, Redactor([*secrets, *secrets_of_process(env, command)]))
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as undo:
            # A pipe of our own, so that it can be closed while a stray descendant holds it.
            printed, prints = _pipe(undo, ours)
            complaint, complains = _pipe(ours, ours)
            confined = confinement(hidden, cwd, complains.fileno())
            process = await asyncio.create_subprocess_exec(
                *confined,
                *command,
                cwd=cwd,
                env=env,
                stdin=PIPE if stdio_limit else DEVNULL,
                stdout=PIPE if stdio_limit else prints,
                stderr=prints,
                pass_fds=[complains.fileno()] if confined else [],
                limit=stdio_limit or MAX_LINE,
                start_new_session=True,
            )
            undo.callback(_signal_group, process.pid, signal.SIGKILL)
            guard = await asyncio.create_subprocess_exec(
                "/bin/sh", "-c", _GUARD, str(process.pid),
                stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL,
                env={"PATH": os.defpath}, start_new_session=True,
            )  # fmt: skip
            undo.callback(_signal_group, guard.pid, signal.SIGKILL)
            with contextlib.suppress(AttributeError, OSError):  # the gateway's tuning is inherited
                if os.sched_getscheduler(process.pid) == os.SCHED_BATCH:
                    os.sched_setscheduler(process.pid, os.SCHED_OTHER, os.sched_param(0))
            complains.close()
            if confined:
                # A copy: the transport closes its descriptor later, when ours may be reused.
                async with _reading(FileIO(os.dup(complaint.fileno()))) as stream:
                    if reason := await stream.read():
                        raise OSError(0, reason.decode())
            undo.pop_all()
        if hidden and confined:
            keep_covered(process, hidden)
        return cls(process, output, guard, spawn(_relay(printed, output)))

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
            self.held.close()
        await self._guard.wait()
        await asyncio.wait([self._relaying], timeout=1)
        await cancel([self._relaying])
        self.output.report_drops()

    async def _wait(self, timeout_s: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.process.wait(), timeout_s)


@functools.cache
def _keep_descriptors_from_children() -> None:
    """Those that this process was started with, which uvloop would pass on."""
    with contextlib.suppress(FileNotFoundError):
        for number in map(int, os.listdir("/dev/fd")):
            if number > 2:
                with contextlib.suppress(OSError):  # closed by now, as the listing's own is
                    os.set_inheritable(number, False)


def _signal_group(leader: int, number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def _pipe(reader: contextlib.ExitStack, writer: contextlib.ExitStack) -> tuple[FileIO, FileIO]:
    """A pipe's two ends, each of which is closed by the given stack."""
    source, sink = os.pipe()
    return reader.enter_context(FileIO(source)), writer.enter_context(FileIO(sink, "w"))


@contextlib.asynccontextmanager
async def _reading(pipe: FileIO) -> AsyncIterator[asyncio.StreamReader]:
    stream, loop = asyncio.StreamReader(MAX_LINE), asyncio.get_running_loop()
    transport, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stream), pipe)
    with contextlib.closing(transport):
        yield stream


async def _relay(pipe: FileIO, output: Output) -> None:
    async with _reading(pipe) as stream:
        await output.relay(stream)
