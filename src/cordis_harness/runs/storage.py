"""The event loop's way to stored runs and their checkpoints. It imports each on first use."""

import asyncio
import base64
import contextlib
import functools
import logging
import queue
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from cordis_harness.config.runs import RunSettings
from cordis_harness.core.failure import Delivery
from cordis_harness.database.cipher import CannotDecrypt
from cordis_harness.database.database import Database
from cordis_harness.database.errors import DatabaseError, Unanswered
from cordis_harness.runs.record import UNFINISHED, Entry, Run
from cordis_protocol import json_codec

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from cordis_harness.runs.store import Store
    from cordis_harness.runs.workflows import Workflows

T = TypeVar("T")
Work = Callable[["Store", "Connection"], T]

log = logging.getLogger("cordis.runs")

_TIMEOUT_S = 30  # DBOS itself waits for a lost database without end


class Storage:
    """Each method raises DatabaseError."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.gateway = secrets.token_hex(8)  # this process
        self.checkpoints_s = 0.0  # the CPU time that storing them has taken
        self.checkpointed: Counter[str] = Counter()  # bytes, by owner, of the runs executing here
        self._launched: Workflows | None = None
        self._launching = threading.Lock()

    async def read(self, work: Work[T]) -> T:
        return await self.database.read(lambda connection: work(self._store, connection))

    async def write(self, work: Work[T]) -> T:
        def bounded(connection: "Connection") -> T:
            if self.database.is_shared:  # or a frozen gateway's locks would hold up all others
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '5s'")
            return work(self._store, connection)

        return await self.database.run(bounded)

    async def get(self, run_id: str, *, with_payload: bool = True) -> Run | None:
        if not self.database.may_have_data:
            return None
        return await self.read(lambda store, db: store.get(db, run_id, with_payload))

    async def newest(
        self, owner: str | None, status: str | None, before: str | None, limit: int
    ) -> list[Run]:
        return await self.read(lambda store, db: store.newest(db, owner, status, before, limit))

    async def add(self, run: Run, limits: RunSettings) -> Run | None:
        """None if another run has its key. Raises Failure, in doubt if it may have been stored."""
        checkpointed = self.checkpointed[run.owner], self.checkpointed.total()
        verdicts: dict[str, str] = {}  # whichever thread comes first decides

        def add(store: "Store", connection: "Connection") -> Run | None:
            added = store.add(connection, run, limits, checkpointed)
            if verdicts.setdefault("first", "commit") != "commit":
                raise DatabaseError("it answered too late")
            return added

        try:
            return await self.write(add)
        except Unanswered as error:
            if verdicts.setdefault("first", "refuse") == "refuse":
                raise
            # If it is stored, any gateway may take it up before this one could withdraw it.
            doubt = {"run_id": run.id}
            raise error.replace(doubt, delivery=Delivery.UNKNOWN, retry_after_s=None) from None

    async def unfinished(self) -> dict[str, int]:
        """How many runs have each such status, on all gateways. Empty if that is not known soon."""
        if not self.database.may_have_data:
            return dict.fromkeys(UNFINISHED, 0)
        try:
            return await asyncio.wait_for(self.read(lambda store, db: store.unfinished(db)), 1)
        except (DatabaseError, TimeoutError):
            return {}

    async def change(self, run: Run, **changes: Any) -> Run | None:
        """None if the run is no longer as it was read."""
        return await self.write(lambda store, db: store.change(db, run, changes))

    async def take_checkpoints(self, run: Run) -> list[Entry] | None:
        """Those of its earlier executions, which can add none from now on. None if damaged."""
        first = run.payload.first_execution if run.payload else 0
        ids = [_workflow_id(run, number) for number in range(first, run.execution)]

        def take() -> list[Entry] | None:
            batches = map(base64.b64decode, self._workflows().take(ids))
            plain = (self.database.cipher.decrypt(batch, _place(run)) for batch in batches)
            try:
                return [entry for text in plain for entry in json_codec.decode_trusted(text)]
            except CannotDecrypt:
                return None

        return await _aside(take) if ids else []

    async def delete_checkpoints(self, runs: Iterable[Run]) -> None:
        if ids := [_workflow_id(run, n) for run in runs for n in range(run.execution + 1)]:
            await _aside(lambda: self._workflows().delete(ids))

    def record(self, run: Run, batches: Iterator[bytes], ended: Callable[[], None]) -> None:
        """Blocks until the execution ends. See `Workflows.record`."""

        workflows, counted_s = self._workflows(), time.thread_time()

        def count() -> None:
            nonlocal counted_s
            before_s, counted_s = counted_s, time.thread_time()
            self.checkpoints_s += counted_s - before_s

        def sealed() -> Iterator[str]:
            # A gateway that took the run before this workflow existed could not cancel it.
            found = self.database.run_blocking(
                lambda connection: self._store.get(connection, run.id, False), writes=False
            )
            is_ours = found and (found.execution, found.status) == (run.execution, "running")
            for batch in batches if is_ours else ():
                yield base64.b64encode(self.database.cipher.encrypt(batch, _place(run))).decode()
                count()

        workflows.record(_workflow_id(run, run.execution), sealed(), ended)
        count()

    @functools.cached_property
    def _store(self) -> "Store":
        from cordis_harness.runs.store import Store

        return Store(self.database.cipher)

    def _workflows(self) -> "Workflows":
        with self._launching:
            if self._launched is None:
                from cordis_harness.runs.workflows import Workflows

                self._launched = Workflows(self.database.url, self.database.is_shared, self.gateway)
            return self._launched


class Checkpoints:
    """Stores one execution's journal, in a thread. What is added during a write joins the next."""

    def __init__(self, storage: Storage, run: Run) -> None:
        self.has_ended = False  # the database has failed, or another gateway has the run
        self._is_closed = False
        self._loop = asyncio.get_running_loop()
        self._entries: list[Entry] = []
        self._queue: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._writing: asyncio.Event | None = asyncio.Event()  # at first, the workflow itself
        self._next = asyncio.Event()
        self._unstarted: tuple[Storage, Run] | None = storage, run
        self._totals, self._owner, self._size = storage.checkpointed, run.owner, 0

    def add(self, entry: Entry) -> None:
        self._start()
        if not self._entries:  # soon, so that a result goes with the next node's intent
            self._loop.call_soon(self._write)
        self._entries.append(entry)

    async def flush(self) -> bool:
        """Whether all that was added is stored."""
        self._start()
        if not self.has_ended and (done := self._next if self._entries else self._writing):
            await done.wait()
        return not self.has_ended

    def close(self) -> None:
        self._is_closed = True
        self._queue.put(None)
        self._totals -= Counter({self._owner: self._size})
        self._end()

    def _start(self) -> None:
        """Only now, so that a run which waits for its first turn has no thread."""
        if self._unstarted and not self.has_ended:
            threading.Thread(target=self._record, args=self._unstarted, daemon=True).start()
            self._unstarted = None

    def _end(self) -> None:
        self.has_ended = True
        self._next.set()
        if self._writing:
            self._writing.set()

    def _write(self) -> None:
        if self._entries and not (self._writing or self.has_ended):
            self._queue.put(batch := json_codec.encode(self._entries))
            self._size += (size := len(batch) * 4 // 3)  # as base64
            self._totals[self._owner] += size
            self._entries, self._writing, self._next = [], self._next, asyncio.Event()

    def _written(self) -> None:
        if self._writing:
            self._writing.set()
        self._writing = None
        self._write()

    def _record(self, storage: Storage, run: Run) -> None:
        def batches() -> Iterator[bytes]:
            _tell(self._loop, self._written)
            for batch in iter(self._queue.get, None):
                yield batch
                _tell(self._loop, self._written)

        try:
            storage.record(run, batches(), lambda: _tell(self._loop, self._end))
        except BaseException as error:  # DBOS tells of a cancellation with one
            if not self._is_closed:  # else the run may have ended, and its workflow be deleted
                log.warning("a run's checkpoints have stopped: %s", _reason(error))
        finally:
            _tell(self._loop, self._end)


async def _aside(work: Callable[[], T]) -> T:
    """In a thread that the process does not wait for when it stops."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    results: list[T] = []

    def run() -> None:
        try:
            results.append(work())
        except Exception as error:
            log.warning("a run's checkpoints cannot be used: %s", _reason(error))
        _tell(loop, done.set)

    threading.Thread(target=run, daemon=True).start()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(done.wait(), _TIMEOUT_S)
    if not results:
        raise DatabaseError("its checkpoints cannot be used")
    return results[0]


def _tell(loop: asyncio.AbstractEventLoop, callback: Callable[[], None]) -> None:
    with contextlib.suppress(RuntimeError):  # the loop has closed
        loop.call_soon_threadsafe(callback)


def _reason(error: BaseException) -> str:
    """Later lines quote the statement."""
    return f"{type(error).__name__}: {getattr(error, 'orig', error)}".partition("\n")[0]


def _workflow_id(run: Run, execution: int) -> str:
    return f"{run.id}.{execution}"


def _place(run: Run) -> bytes:
    return f"runs/{run.id}/checkpoint".encode()
