"""Connects to SQLite or PostgreSQL, and makes or checks the tables. It imports SQLAlchemy."""

import contextlib
import fcntl
import os
import socket
import sqlite3
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from cordis_harness.database import tables
from cordis_harness.database.errors import DatabaseError, Unanswered, WrongDatabase

_BUSY_TIMEOUT_S = 10
_KEPT_LOG_BYTES = 16 << 20  # or it stays as large as the largest transaction
_CREATION_LOCK = int.from_bytes(b"cordis")
# The URL's own parameters outrank these.
_LIBPQ_DEFAULTS = {
    "application_name": "cordis",
    "connect_timeout": "3",
    "keepalives_idle": "10",
    "tcp_user_timeout": "10000",
}
_sockets = weakref.WeakKeyDictionary[Any, sa.Engine]()  # by psycopg's connections


class ErasingConnection(sqlite3.Connection):
    """It overwrites what it deletes, which only some builds of SQLite do by default."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.execute("PRAGMA secure_delete=ON")
        self.execute(f"PRAGMA journal_size_limit={_KEPT_LOG_BYTES}")


def open_sqlite(url: str, path: Path, connections: int, master_key_id: str) -> sa.Engine:
    """Raises DatabaseError."""
    # For the isolation level, see `transaction`.
    arguments = {"timeout": _BUSY_TIMEOUT_S, "isolation_level": None, "factory": ErasingConnection}
    engine = sa.create_engine(
        url, connect_args=arguments, pool_size=connections, hide_parameters=True
    )
    # SQLite does not wait for a busy file when it changes the journal mode.
    with _disposed_on_error(engine), _locked(path.parent):
        with contextlib.suppress(FileExistsError):  # its other files take this one's mode
            path.touch(mode=0o600, exist_ok=False)
        with _translated(engine), engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        with transaction(engine) as connection:
            _prepare(connection, master_key_id)
    return engine


def open_postgres(url: str, connections: int, master_key_id: str) -> sa.Engine:
    """Raises DatabaseError."""
    try:
        parsed = sa.make_url(url)
        engine = sa.create_engine(
            parsed.set(query={**_LIBPQ_DEFAULTS, **parsed.query}),
            pool_size=connections,
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except (ValueError, sa.exc.ArgumentError):  # their words may quote the password
        raise WrongDatabase("its URL is not like postgresql://USER:PASSWORD@HOST/NAME") from None
    sa.event.listen(engine, "connect", lambda raw, _: _sockets.__setitem__(raw, engine))
    with _disposed_on_error(engine), transaction(engine) as connection:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_CREATION_LOCK)))
        _prepare(connection, master_key_id)
    return engine


def empty_log(engine: sa.Engine) -> bool:
    """SQLite's. Writers wait meanwhile, so it gives up on a long reader. Raises DatabaseError."""
    with _translated(engine), engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA busy_timeout=100")
        try:
            return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout={_BUSY_TIMEOUT_S * 1000}")


def close(engine: sa.Engine) -> None:
    """Also frees the threads that wait for a server that hangs, or the process could not exit."""
    engine.dispose()
    for raw in [raw for raw, owner in list(_sockets.items()) if owner is engine]:
        with (
            contextlib.suppress(OSError, engine.dialect.loaded_dbapi.Error),
            socket.socket(fileno=os.dup(raw.fileno())) as duplicate,
        ):
            duplicate.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def transaction(engine: sa.Engine, *, writes: bool = True) -> Iterator[sa.Connection]:
    """Raises DatabaseError."""
    with _translated(engine), engine.begin() as connection:
        if engine.dialect.name == "sqlite":
            # One that took the write lock only later could fail at once, without waiting for it.
            connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
        yield connection


def insert(connection: sa.Connection, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that has `on_conflict_do_update` and `on_conflict_do_nothing`."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def _prepare(connection: sa.Connection, master_key_id: str) -> None:
    tables.schema.create(connection, checkfirst=True)
    found = connection.execute(sa.text("SELECT * FROM cordis_schema")).first()
    if found is None:
        row = {"format": tables.FORMAT, "master_key_id": master_key_id}
        connection.execute(tables.schema.insert(), row)
    elif found.format > tables.FORMAT:
        raise WrongDatabase(
            f"it is in format {found.format}, from a newer Cordis, and this one reads "
            f"format {tables.FORMAT}; upgrade this gateway"
        )
    elif found.master_key_id != master_key_id:
        raise WrongDatabase(
            "it was made under another master key. Give every gateway that shares it that key, as "
            "CORDIS_MASTER_KEY or `master.key`; if the key is lost, start with an empty database"
        )
    tables.metadata.create_all(connection)


@contextlib.contextmanager
def _translated(engine: sa.Engine) -> Iterator[None]:
    try:
        yield
    except sa.exc.IntegrityError:  # the statement's own outcome
        raise
    except sa.exc.TimeoutError:
        raise DatabaseError("all its connections are busy") from None
    except sa.exc.DBAPIError as error:
        reason = str(error.orig).partition("\n")[0]  # later lines quote the statement
        for password in (engine.url.password, *engine.url.normalized_query.get("password", ())):
            reason = reason.replace(password, "***") if password else reason
        raise (Unanswered if error.connection_invalidated else DatabaseError)(reason) from None


@contextlib.contextmanager
def _disposed_on_error(engine: sa.Engine) -> Iterator[None]:
    try:
        yield
    except BaseException:
        engine.dispose()
        raise


@contextlib.contextmanager
def _locked(directory: Path) -> Iterator[None]:
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)
    except OSError as error:
        raise DatabaseError(f"{directory}: {error.strerror}") from None
