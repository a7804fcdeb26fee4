"""MCP over stdio: a process that the gateway runs, with one JSON message to a line."""

import asyncio
import contextlib
import re
import time
from collections.abc import Awaitable, Callable, Mapping

from cordis_harness.backends.loose import members
from cordis_harness.backends.mcp.incoming import react
from cordis_harness.backends.mcp.link import Link
from cordis_harness.backends.mcp.messages import (
    Answer,
    Message,
    Session,
    id_of,
    identify,
    is_answer,
)
from cordis_harness.backends.mcp.pending import Pending, answer_in
from cordis_harness.config.harness import PluginSource
from cordis_harness.core.call import Call
from cordis_harness.core.credentials import Credentials
from cordis_harness.core.failure import Blame, Delivery, Failure, violation
from cordis_harness.core.secrets import secrets_of_process
from cordis_harness.processes.child import Child
from cordis_harness.processes.hangs import Silence
from cordis_harness.processes.output import Output
from cordis_harness.processes.supervisor import Supervisor
from cordis_protocol import json_codec, mcp

_MAX_SILENT_WAIT_S = 0.5  # a longer pause before a restart is reported, not sat out
_HUNG_AFTER_S = 30  # from the start of a silence, or the end of a call that excused it
_BUFFER_BYTES = 256 * 1024  # small, as a flood fills it
_PIECE_BYTES = 64 * 1024
_EDGE_BYTES = 100
# SDKs write the id first or last, so it can be found in a line that cannot be read.
_ID_AT_START = re.compile(rb'\s*\{\s*(?:"jsonrpc":\s*"2.0",\s*)?"id":\s*(\d+),\s*"(?!method)')
_ID_AT_END = re.compile(rb'"id":\s*(\d+)(?:,\s*"jsonrpc":\s*"2.0")?\s*\}\s*$')


class StdioLink(Link):
    """The process is started by a handshake, so one that ends is started again by the next."""

    handshake_timeout_s = 300  # `npx` and `uvx` may first have to install the server

    def __init__(
        self,
        source: PluginSource,
        environ: Mapping[str, str],
        max_reply_bytes: int,
        on_change: Callable[[], None],
    ) -> None:
        super().__init__(on_change)
        config = source.config
        directory = config.path or source.directory

        async def launch() -> Child:
            return await Child.start(
                config.name,
                config.command,
                directory,
                environ,
                stdio_limit=_BUFFER_BYTES,
                hidden=source.hidden,
                secrets=self.credentials.secrets,
            )

        self._supervisor = Supervisor(config, launch, self._serve, self._on_exit)
        self._max_reply_bytes = max_reply_bytes
        self.credentials = Credentials(secrets=tuple(secrets_of_process(environ, config.command)))
        self._pending = Pending(config.name)
        self.has_new_tools = False  # it has announced a change
        self._problem = "Its process is not running"
        self._checks = config.health_check
        self._silence: Silence | None = None  # it begins with a probe
        self._silent_from_id = 0

    async def check(self, timeout_s: float) -> None:
        """Many servers do one thing at a time, so one that is busy with a call passes."""
        await self.connect()
        if (silence := self._silence) is None:
            silence = self._silence = Silence(self._checks, time.monotonic() + _HUNG_AFTER_S)
            self._silent_from_id = next(self._ids)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await self._probe(timeout_s)
            if self._silence is not silence:
                return
        if any(w.call and sent < self._silent_from_id for sent, w in self._pending.items()):
            silence.excused_until = time.monotonic() + _HUNG_AFTER_S
            return
        if silence.miss_check():
            self._supervisor.replace()
        raise TimeoutError

    async def close(self) -> None:
        await super().close()
        await self._supervisor.stop()

    async def _open(self) -> Session:
        if not await self._supervisor.start(_MAX_SILENT_WAIT_S):
            raise Failure("unavailable", self._problem)
        try:
            return await self._greet()
        except BaseException as error:
            await self._supervisor.stop()
            if not isinstance(error, Failure):
                raise
            if error.kind != "unavailable":  # else how the process ended says more
                self._problem = f"The MCP handshake failed: {error.message}"
            raise Failure("unavailable", self._problem) from None

    async def _greet(self) -> Session:
        """The older handshake comes first, as some older servers exit at any other opening."""
        if self.era == "modern":
            return await self._discover()
        try:
            return await self._initialize()
        except Failure:
            with contextlib.suppress(Failure):
                return await self._discover()
            raise

    async def _serve(self, child: Child) -> None:
        assert child.process.stdout
        try:
            with contextlib.suppress(OSError):
                await self._read(child.process.stdout, child.output)
        finally:
            self._pending.room.arrived()
            if self.session:
                self._forget(self.session)

    def _on_exit(self, problem: str) -> None:
        self._problem = problem[0].upper() + problem[1:]
        lost = Failure(
            "unavailable", self._problem, blame=Blame.TRANSPORT, delivery=Delivery.UNKNOWN
        )
        self._silence = None
        self._pending.fail_all(lost)

    async def _read(self, stdout: asyncio.StreamReader, output: Output) -> None:
        head, limit = bytearray(), self._max_reply_bytes  # of a line whose end has yet to come
        while piece := await stdout.read(_PIECE_BYTES):
            *lines, rest = piece.split(b"\n")
            if head and lines:
                lines[0], head = b"".join((head, lines[0])), bytearray()
                self._pending.room.arrived()
            for line in lines:
                if aside := self._receive(line, output):
                    await aside
            if len(head) > limit:  # only its end is still of use
                head[limit + 1 :] = (head[limit + 1 :] + rest)[-_EDGE_BYTES:]
                await output.slow_down(rest)
            elif rest:
                if len(head) + len(rest) > _PIECE_BYTES:
                    await self._pending.room.arriving(len(head) + len(rest))
                head += rest

    def _receive(self, line: bytes, output: Output) -> Awaitable[None] | None:
        """Settles an awaited answer at once. Any other line gives work to be awaited."""
        if len(line) > self._max_reply_bytes:
            cause = f"it is larger than the limit of {self._max_reply_bytes} bytes"
            return self._refuse(line, cause, output)
        try:
            message = members(json_codec.decode(line, repair=True))
        except json_codec.JsonError as error:
            return self._salvage(line, str(error), output)
        if "method" in message:
            return self._react(message, line, output)
        if not (is_answer(message) and (request_id := id_of(message))):
            return output.discard(line)
        is_awaited = request_id in self._pending
        self._settle(request_id, (message, len(line)))
        return None if is_awaited else output.slow_down(line)

    async def _react(self, message: Message, line: bytes, output: Output) -> None:
        self.has_new_tools = self.has_new_tools or message["method"] == mcp.LIST_CHANGED
        session = self.session or Session(is_modern=False)
        await react(self, session, message, self._pending.progress_for(message))
        await output.slow_down(line)

    async def _salvage(self, line: bytes, cause: str, output: Output) -> None:
        """A progress bar ends its text with a bare carriage return, so a message may follow."""
        bar, _, last = line.strip().rpartition(b"\r")
        if last and not bar:
            await self._refuse(line, cause, output)
            return
        await output.slow_down(line)
        if aside := last and self._receive(last, output):
            await aside

    async def _refuse(self, line: bytes, cause: str, output: Output) -> None:
        found = _ID_AT_START.match(line[:_EDGE_BYTES]) or _ID_AT_END.search(line[-_EDGE_BYTES:])
        if found and line.lstrip().startswith(b"{"):
            self._settle(int(found[1]), violation(f"its answer was refused: {cause}"))
        else:
            await output.discard(line)

    def _settle(self, request_id: int, outcome: Answer | Failure) -> None:
        self._silence = None
        self._pending.settle(request_id, outcome)

    async def _exchange(
        self,
        session: Session,
        request: Message,
        headers: Mapping[str, str] | None,
        call: Call | None,
    ) -> Answer:
        stdin = self._stdin()
        if stdin.get_write_buffer_size() > _PIECE_BYTES:
            await self._drain(stdin)
        identify(request, next(self._ids), call.progress if call else None)
        stdin.write(json_codec.encode(request) + b"\n")
        try:
            return answer_in(await self._pending.add(request, call))
        except asyncio.CancelledError:
            self._pending.pop(request["id"], None)
            self._abandon(session, request)
            raise

    async def tell(self, session: Session, message: Message) -> None:
        self._stdin().write(json_codec.encode(message) + b"\n")

    def _stdin(self) -> asyncio.WriteTransport:
        child = self._supervisor.child
        if (
            child
            and (writer := child.process.stdin)
            and not (pipe := writer.transport).is_closing()
        ):
            return pipe
        raise self._not_running()

    async def _drain(self, stdin: asyncio.WriteTransport) -> None:
        """So that calls to a stuck process do not pile up unread."""
        child = self._supervisor.child
        assert child and child.process.stdin
        with contextlib.suppress(OSError):
            await child.process.stdin.drain()
        if stdin is not self._stdin():
            raise self._not_running()

    def _not_running(self) -> Failure:
        return Failure("unavailable", "Its process has ended", blame=Blame.TRANSPORT)
