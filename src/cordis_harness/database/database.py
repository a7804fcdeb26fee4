"""The database, which is opened on first use: a gateway that stores nothing pays nothing."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote

from cordis_harness.database.cipher import Cipher
from cordis_harness.database.errors import DatabaseError, Unanswered, WrongDatabase

if TYPE_CHECKING:
    from sqlalchemy import Connection, Engine

T = TypeVar("T")
Work = Callable[["Connection"], T]

log = logging.getLogger("cordis.database")

FILE_NAME = "cordis.db"
_WRITERS, _READERS = 8, 3
_CONNECTIONS = _WRITERS + _READERS
_TIMEOUT_S = 15
_COMMIT_S = 2  # from SQLite's last write to its log until readers see that, as a rule
_MAX_UNREAD_S = 10


class Database:
    """The PostgreSQL at `url`, or else SQLite in `data_dir`. `derive` is the master key's.

    Each way to use it raises DatabaseError, and lets SQLAlchemy's IntegrityError through.
    """

    def __init__(self, url: str | None, data_dir: Path, derive: Callable[[str], bytes]) -> None:
        self.is_shared = url is not None
        self._path = data_dir.absolute() / FILE_NAME
        self.url = (  # as SQLAlchemy takes it; a secret
            f"postgresql+psycopg://{url.partition('://')[2]}"
            if url
            else f"sqlite:///{quote(str(self._path))}"
        )
        self.cipher = Cipher(derive("database"))
        self._master_key_id = derive("database-id").hex()
        self._engine: Engine | None = None
        self._opening = threading.Lock()
        # Its own, so that a database that hangs holds up nothing else.
        # SQLite's writers poll for its one lock, so among several threads one may never get it.
        self._writers = ThreadPoolExecutor(_WRITERS if self.is_shared else 1, "cordis-database")
        self._readers = ThreadPoolExecutor(_READERS, "cordis-database")  # no lock holds them up
        self._failing: dict[ThreadPoolExecutor, type] = {}  # writes may fail while reads work

    @property
    def may_have_data(self) -> bool:
        """While this is false, there is nothing to read, and reading would create the file."""
        return self.is_shared or self._engine is not None or os.path.exists(self._path)

    def is_unchanged(self, read_at: float) -> bool:
        """Whether a poll can be left out, given the monotonic time at which the last one began.

        A read takes a thread, and so delays calls. SQLite's log shows any process's writes.
        """
        unread_s = time.monotonic() - read_at
        if self.is_shared or unread_s > _MAX_UNREAD_S:
            return False
        try:
            return os.path.getmtime(f"{self._path}-wal") + _COMMIT_S < time.time() - unread_s
        except OSError:
            return False

    async def run(self, work: Work[T]) -> T:
        """Runs `work(connection)` in one transaction, in a thread.

        If this is cancelled or times out, the transaction may still commit.
        """
        return await self._in_thread(self._writers, lambda: self.run_blocking(work))

    async def read(self, work: Work[T]) -> T:
        """As `run`, for work that writes nothing, and so need not wait for SQLite's one writer."""
        return await self._in_thread(self._readers, lambda: self.run_blocking(work, writes=False))

    def run_blocking(self, work: Work[T], *, writes: bool = True) -> T:
        """For code that is already in a thread."""
        from cordis_harness.database.engine import transaction

        with transaction(self._opened(), writes=writes) as connection:
            return work(connection)

    async def scrub(self) -> bool:
        """Removes what has been deleted from SQLite's log too. False if a reader is in the way."""

        def scrub() -> bool:
            from cordis_harness.database.engine import empty_log

            return empty_log(self._opened())

        return self.is_shared or await self._in_thread(self._writers, scrub)

    async def aclose(self) -> None:
        for threads in (self._writers, self._readers):
            threads.shutdown(wait=False, cancel_futures=True)
        if self._engine:
            from cordis_harness.database.engine import close

            close(self._engine)

    def _opened(self) -> "Engine":
        from cordis_harness.database.engine import open_postgres, open_sqlite

        with self._opening:
            if self._engine is None:
                self._engine = (
                    open_postgres(self.url, _CONNECTIONS, self._master_key_id)
                    if self.is_shared
                    else open_sqlite(self.url, self._path, _CONNECTIONS, self._master_key_id)
                )
            return self._engine

    async def _in_thread(self, threads: ThreadPoolExecutor, work: Callable[[], T]) -> T:
        use = "read" if threads is self._readers else "written"
        future = asyncio.get_running_loop().run_in_executor(threads, work)
        try:
            if not (await asyncio.wait([future], timeout=_TIMEOUT_S))[0]:
                raise Unanswered(f"it has not answered for {_TIMEOUT_S} s")
            result = future.result()
        except DatabaseError as error:
            kind = WrongDatabase if isinstance(error, WrongDatabase) else DatabaseError
            if self._failing.get(threads) is not kind:
                log.error("the database cannot be %s: %s", use, error.reason)
            self._failing[threads] = kind
            raise
        finally:
            future.cancel()
        if self._failing.pop(threads, None):
            log.info("the database can be %s again", use)
        return result
