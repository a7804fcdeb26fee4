"""Appends records to the chain. It is used from the event loop only."""

import contextlib
import fcntl
import logging
import os
from collections import deque
from datetime import datetime
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from cordis_harness.audit.checkpoints import Checkpoint, Kind
from cordis_harness.audit.clock import SteadyClock
from cordis_harness.audit.records import FORMAT, Record, chained, event
from cordis_harness.audit.recovery import ChainEnd, find_end
from cordis_harness.audit.segments import Segment, private
from cordis_harness.core.cohorts import regroup
from cordis_harness.core.principal import GATEWAY
from cordis_protocol.findings import ConfigError, Finding

log = logging.getLogger("cordis.audit")

MAX_HELD = 20_000
_OWN = GATEWAY.name


class Writer:
    """Appends records. While it cannot, `problem` says why and they are held in memory."""

    segment: Segment
    opened_at: datetime

    def __init__(self, directory: Path, key: Ed25519PrivateKey) -> None:
        self.directory = directory
        self.problem: str | None = "it is not open"
        self.descriptor = -1
        self.size = 0
        self.latest_news = 0  # the last record that is not the log's own housekeeping
        self._key = key
        self._group: list[Record] = []
        self._held: deque[Record] = deque()
        self._lost = 0
        self._torn = 0  # bytes of a failed write that are still in the file
        self._lock = -1
        self.end = ChainEnd()
        self.clock = SteadyClock()

    def claim(self) -> None:
        """Locks the directory for this process and finds the chain's end. Raises OSError."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self._lock < 0:
            self._lock = private(self.directory / ".lock", os.O_RDWR | os.O_CREAT)
            self.clock.resume(os.fstat(self._lock).st_mtime)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = "another gateway is using this data_dir; give each its own"
            raise ConfigError(Finding(message, self.directory.parent)) from None
        self.end = find_end(self.directory, self._key.public_key())

    def save_clock(self) -> None:
        """Leaves the believed time for the next start, on the lock file: that takes no room."""
        now = self.clock.believed()
        with contextlib.suppress(OSError):
            os.utime(self._lock, (now, now))

    def open(self, segment: Segment | None = None) -> None:
        """Opens `segment` or a new one, and writes a checkpoint. Raises OSError.

        The descriptor that was in use is left for the caller to sync and close.
        """
        segment = segment or Segment(self.directory, self.end.seq + 1)
        opening = segment.opening() if segment.plain.exists() else None
        before = self.descriptor, self.size, self._torn
        self.descriptor = private(segment.plain, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self.size, self._torn = os.fstat(self.descriptor).st_size, 0
        try:
            self.write_checkpoint()
        except OSError:
            os.close(self.descriptor)
            if not self.size:
                segment.plain.unlink()
            self.descriptor, self.size, self._torn = before
            raise
        self.end.damage = None
        now = self.clock.earliest()
        self.segment, self.opened_at = segment, min(opening.time, now) if opening else now

    def append(self, *records: Record) -> bool:
        """Appends all of them or none, and says whether they have reached the operating system."""
        if self.problem is None:
            try:
                self._write(*records)
                return True
            except OSError as error:
                self.fail(error)
        room = MAX_HELD - len(self._held)
        self._held += records[:room]
        self._lost += len(records[room:])
        return False

    async def append_in_group(self, record: Record) -> None:
        """Group commit: the first call of a cohort to go on appends the records of all."""
        self._group.append(record)
        try:
            await regroup()
        finally:
            if group := self._group:
                self._group = []
                self.append(*group)

    def fail(self, error: OSError) -> None:
        if self.problem is None:
            log.error("the audit log in %s cannot be written: %s", self.directory, error.strerror)
            self.end.written_by = self.clock.latest()
        self.problem = error.strerror or "unknown error"

    def write_held(self) -> None:
        """Writes the records that are held in memory. Raises OSError."""
        while self._held:
            self._write(self._held[0])
            self._held.popleft()
        if self._lost:
            self._write(event("gap", "ERROR", detail={"records_lost": self._lost}))
            self._lost = 0

    @property
    def is_open(self) -> bool:
        return self.descriptor >= 0

    @property
    def unwritten(self) -> int:
        return len(self._held) + self._lost

    def checkpoint(self, kind: Kind) -> Checkpoint:
        end = self.end
        return Checkpoint(
            format=FORMAT,
            kind=kind,
            chain=end.chain,
            first_seq=end.first_seq,
            seq=end.seq,
            hash=end.hash.decode(),
            time=self.clock.latest(),  # retention goes by it, so it must not be early
            key=self._key.public_key().public_bytes_raw().hex(),
            damage=end.damage,
        ).signed(self._key)

    def has_signed(self, checkpoint: Checkpoint) -> bool:
        return checkpoint.is_signed_by(self._key.public_key())

    def write_checkpoint(self) -> None:
        """Appends a checkpoint. It signs the previous record, so is never held. Raises OSError."""
        self._write(event("checkpoint", detail=self.checkpoint("inline")))

    def close(self) -> None:
        self.problem = "it is closed"
        for descriptor in (self.descriptor, self._lock):
            if descriptor >= 0:
                os.close(descriptor)
        self.descriptor = self._lock = -1

    def _cut_torn_write(self) -> None:
        os.ftruncate(self.descriptor, max(0, os.fstat(self.descriptor).st_size - self._torn))
        self._torn = 0

    def _write(self, *records: Record) -> None:
        end, lines = self.end, []
        seq, digest, news = end.seq, end.hash, self.latest_news
        for record in records:
            record.seq = seq = seq + 1
            line, digest = chained(record, digest)
            lines.append(line)
            if record.caller != _OWN:
                news = seq
        text = b"".join(lines)
        if self._torn:
            self._cut_torn_write()
        written = 0
        try:
            written = os.write(self.descriptor, text)
            while written < len(text):  # the next write says why
                written += os.write(self.descriptor, text[written:])
        except OSError:
            self._torn = written
            with contextlib.suppress(OSError):
                self._cut_torn_write()
            raise
        self.size += written
        end.seq, end.hash, self.latest_news = seq, digest, news
        if self.problem:
            end.written_by = self.clock.latest()
