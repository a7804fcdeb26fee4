"""Background maintenance of the audit log: syncing, signing, rotation and retention."""

import asyncio
import contextlib
import errno
import logging
import os
import shutil
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import msgspec

from cordis_harness.audit.checkpoints import HEAD_FILE, Checkpoint, Kind
from cordis_harness.audit.records import event
from cordis_harness.audit.retention import first_to_keep
from cordis_harness.audit.segments import UNREADABLE, Segment, segments_in
from cordis_harness.audit.writer import Writer
from cordis_harness.config.governance import AuditSettings
from cordis_harness.core.files import replace_file
from cordis_protocol.findings import ConfigError, Finding
from cordis_runtime.tasks import spawn

log = logging.getLogger("cordis.audit")

_SYNC_EVERY_S = 0.5
_TIDY_EVERY_S = 60
_MAX_SEGMENT_S = 86_400
_MAX_BETWEEN_CHECKPOINTS = 10_000
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_NO_FILES = (errno.EMFILE, errno.ENFILE)


class Upkeep:
    """Maintains the log. `write_counts` appends what was counted instead of recorded singly."""

    def __init__(
        self,
        writer: Writer,
        settings: Callable[[], AuditSettings],
        write_counts: Callable[[], None] = lambda: None,
    ) -> None:
        self._writer = writer
        self._settings = settings
        self._write_counts = write_counts
        self._signed: tuple[int, int] | None = None  # the first and last record of the head
        self._checkpoint_seq, self._checkpoint_at = 0, time.monotonic()
        self._syncing = asyncio.Lock()
        self._tidying = asyncio.Lock()
        self._stopping = asyncio.Event()
        self._untidy = asyncio.Event()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Opens the log and maintains it. Raises ConfigError if calls could never go on."""
        writer = self._writer
        with contextlib.closing(writer):
            try:
                await self._resume()
            except UNREADABLE as error:
                writer.problem = getattr(error, "strerror", None) or str(error)
                fault = Finding(
                    f"the audit log cannot be opened: {writer.problem}", writer.directory
                )
                settings = self._settings()
                will_recover = settings.retention_s and getattr(error, "errno", 0) in _NO_ROOM
                if settings.on_failure == "refuse" and not will_recover:
                    raise ConfigError(fault) from None
                log.error("%s", fault)
            jobs = [
                spawn(self._repeat(self.tick, self._stopping, _SYNC_EVERY_S)),
                spawn(self._repeat(self.tidy, self._untidy, _TIDY_EVERY_S)),
            ]
            try:
                yield
            finally:
                self._stopping.set()
                self._untidy.set()
                await asyncio.wait(jobs)
                await self._finish()

    async def tick(self) -> None:
        writer, settings = self._writer, self._settings()
        try:
            if writer.problem:
                await self._resume()
                log.warning("the audit log can be written again")
            await self._replace_if_gone()
            if (
                time.monotonic() - self._checkpoint_at >= settings.checkpoint_interval_s
                or writer.end.seq - self._checkpoint_seq >= _MAX_BETWEEN_CHECKPOINTS
            ):
                self._checkpoint()
            await self._rotate_or_sync(settings)
        except OSError as error:
            writer.fail(error)

    async def sync(self, kind: Kind = "head") -> None:
        """Flushes every record so far to disk, and then signs the head. Raises OSError."""
        async with self._syncing:
            await self._store_head(self._writer.checkpoint(kind), self._writer.descriptor)

    async def tidy(self) -> None:
        writer, settings = self._writer, self._settings()
        writer.save_clock()
        try:
            async with self._tidying:
                if not writer.problem:
                    await self._delete_and_compress()
        except UNREADABLE as error:
            log.error("old audit files could not be compressed or deleted: %s", error)
        with contextlib.suppress(OSError):
            if (free := shutil.disk_usage(writer.directory).free) < settings.low_disk_bytes:
                log.warning("only %d MiB is free for the audit log", free >> 20)

    async def _rotate_or_sync(self, settings: AuditSettings) -> None:
        """While no file can be opened, records still reach the open one, and the rest can wait."""
        writer = self._writer
        if self._segment_is_done(settings):
            with _unless_out_of_files():
                await self._rotate()
        if self._signed != (writer.end.first_seq, writer.end.seq):
            with _unless_out_of_files():
                await self.sync()

    async def _delete_and_compress(self) -> None:
        if expired := self._expire():
            await self.sync()  # the new start is signed first, so the rest always verifies
            for segment in expired:
                await asyncio.to_thread(segment.delete)
        async with self._syncing:  # so that no rotation is half done
            closed = self._closed_segments()
        for segment in closed:
            if segment.plain.exists() and not self._stopping.is_set():
                await asyncio.to_thread(segment.compress)

    async def _open(self) -> None:
        writer = self._writer
        end, damage = writer.end, writer.end.damage
        if not damage:  # no longer final
            await self._store_head(writer.checkpoint("head"), end.segment)
        writer.open(end.segment)
        if damage:
            log.error("the audit log is damaged: %s; see `cordis audit verify`", damage)
        self._checkpoint_seq = end.seq
        if end.torn_bytes:
            writer.append(event("recovery", detail={"torn_bytes": end.torn_bytes}))

    async def _resume(self) -> None:
        """Makes the log writable, at the start or after a failure. Raises OSError."""
        writer = self._writer
        is_emptied = writer.end.first_seq > writer.end.seq > 0  # no file shows its end any more
        if not (writer.is_open or is_emptied):
            writer.claim()
        try:
            await self._catch_up()
        except OSError as error:
            if error.errno not in _NO_ROOM or not await self._make_room():
                raise
            await self._catch_up()
        self._untidy.set()

    async def _catch_up(self) -> None:
        writer = self._writer
        await (self._replace_if_gone() if writer.is_open else self._open())
        await self.sync()  # before the held records take what room there is
        writer.write_held()
        await self.sync()
        writer.write_held()
        writer.problem = None

    async def _replace_if_gone(self) -> None:
        writer = self._writer
        in_use, path = os.fstat(writer.descriptor), writer.segment.plain
        if path.exists() and os.path.samestat(in_use, path.stat()):
            return
        if not in_use.st_nlink:
            os.ftruncate(writer.descriptor, 0)  # or it would go on filling a full disk
        writer.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        await self._rotate()
        log.error("%s was deleted, moved or replaced while it was in use", path)

    async def _repeat(
        self, job: Callable[[], Awaitable[None]], due: asyncio.Event, interval_s: float
    ) -> None:
        """Runs a job periodically. Cancelling it would leave a thread at work on a closed log."""
        while not self._stopping.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(interval_s):
                    await due.wait()
            if not self._stopping.is_set():
                due.clear()
                try:
                    await job()
                except Exception:  # here, as a backoff would delay the next sync and the shutdown
                    log.exception("the upkeep of the audit log failed")

    def _checkpoint(self) -> None:
        writer = self._writer
        self._write_counts()
        if writer.end.seq > self._checkpoint_seq:
            writer.write_checkpoint()
        self._checkpoint_seq, self._checkpoint_at = writer.end.seq, time.monotonic()

    def _segment_is_done(self, settings: AuditSettings) -> bool:
        writer = self._writer
        age_s = (writer.clock.earliest() - writer.opened_at).total_seconds()
        max_age_s = min(_MAX_SEGMENT_S, settings.retention_s or _MAX_SEGMENT_S)
        is_due = writer.size >= settings.segment_bytes or age_s >= max_age_s
        return is_due and writer.end.seq > writer.segment.first_seq

    async def _rotate(self) -> None:
        writer = self._writer
        async with self._syncing:
            closed = writer.descriptor
            writer.open()
            try:
                await asyncio.to_thread(os.fsync, closed)
            finally:
                os.close(closed)
            await self._store_head(writer.checkpoint("head"), writer.descriptor)
        self._untidy.set()

    def _expire(self) -> list[Segment]:
        """Moves the log's start past what has expired, and gives the files before it."""
        writer, retention_s = self._writer, self._settings().retention_s
        if not retention_s:
            return []
        first_seq = first_to_keep(writer, retention_s)
        if first_seq > writer.end.first_seq:
            removed = {"from_seq": writer.end.first_seq, "to_seq": first_seq - 1}
            writer.end.first_seq = first_seq
            writer.append(event("retention", detail=removed))
        return [s for s in segments_in(writer.directory) if s.first_seq < first_seq]

    async def _make_room(self) -> bool:
        """Deletes what has expired before the new start is signed, which itself takes room.

        After a crash in between, the next deletion signs that start.
        """
        writer = self._writer
        async with self._tidying:
            expired = self._expire()
            for segment in expired:
                await asyncio.to_thread(segment.delete)
        if expired and writer.is_open:
            if writer.segment in expired:
                os.ftruncate(writer.descriptor, 0)
                await self._rotate()
        elif expired:
            if writer.end.segment in expired:
                writer.end.segment = None
            await self._open()
        return bool(expired)

    def _closed_segments(self) -> list[Segment]:
        writer = self._writer
        return [s for s in segments_in(writer.directory) if s.first_seq < writer.segment.first_seq]

    async def _store_head(self, head: Checkpoint, records: int | Segment | None) -> None:
        def store() -> None:
            if isinstance(records, Segment):
                with records.plain.open("rb") as file:
                    os.fsync(file.fileno())
            elif records is not None:
                os.fsync(records)
            replace_file(self._writer.directory / HEAD_FILE, msgspec.json.encode(head) + b"\n")

        await asyncio.to_thread(store)
        self._signed = (head.first_seq, head.seq)

    async def _finish(self) -> None:
        writer = self._writer
        writer.save_clock()
        try:
            if not writer.is_open:
                raise OSError(0, writer.problem)
            writer.write_held()
            writer.problem = None
            self._checkpoint()
            writer.problem = "it is closed"
            await self.sync("final")
        except OSError as error:
            log.error(
                "the audit log was not closed (%s); %d records are lost",
                error.strerror,
                writer.unwritten,
            )


@contextlib.contextmanager
def _unless_out_of_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_FILES:
            raise
