"""The table of runs. It imports SQLAlchemy, and each method is one transaction's work."""

import time
from collections.abc import Container, Sequence
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa

from cordis_harness.config.runs import RunSettings
from cordis_harness.core.failure import Failure
from cordis_harness.database.cipher import CannotDecrypt, Cipher
from cordis_harness.database.engine import insert
from cordis_harness.database.tables import run_heartbeats, run_usage, runs
from cordis_harness.runs.record import NEVER, UNFINISHED, Payload, Run, Summary
from cordis_protocol import json_codec

T = TypeVar("T")

_EVERYONE = ""  # the owner under which all runs are counted
_ROW_BYTES = 1024
_LIGHT = [column for column in runs.c if column.name != "payload"]
_PLAIN = [column.name for column in _LIGHT if column.name != "summary"]

# Made once: building a statement costs more than running it.
_IS_ID = runs.c.id == sa.bindparam("run")
_IS_UNCHANGED = sa.and_(
    _IS_ID,
    *(runs.c[name] == sa.bindparam(f"old_{name}") for name in ("status", "execution", "size")),
)
_BY_ID = sa.select(*_LIGHT).where(_IS_ID)
_WHOLE_BY_ID = runs.select().where(_IS_ID)
_BY_KEY = sa.select(*_LIGHT).where(runs.c.key == sa.bindparam("key"))
_INSERT = runs.insert()
_UPDATE = runs.update().where(_IS_UNCHANGED)
_DELETE = runs.delete().where(_IS_UNCHANGED)
_COUNT = sa.text(
    f"INSERT INTO {run_usage.name} AS used (owner, unfinished, bytes) "
    "VALUES (:everyone, :unfinished, :bytes), (:owner, :unfinished, :bytes) "
    "ON CONFLICT (owner) DO UPDATE SET unfinished = used.unfinished + excluded.unfinished, "
    "bytes = used.bytes + excluded.bytes RETURNING owner, unfinished, bytes"
)
_RUNNING = (
    sa.select(runs.c.id, runs.c.execution, runs.c.gateway, run_heartbeats.c.beat)
    .outerjoin(run_heartbeats, runs.c.gateway == run_heartbeats.c.gateway)
    .where(runs.c.status == "running")
    .order_by(runs.c.id)
)
_UNFINISHED = (
    sa.select(runs.c.status, sa.func.count())
    .where(runs.c.status.in_(UNFINISHED))
    .group_by(runs.c.status)
)
_NEXT_DUE = sa.select(sa.func.min(runs.c.due_at))
_DUE = sa.select(*_LIGHT).where(runs.c.due_at <= sa.bindparam("now")).order_by(runs.c.due_at)


class Store:
    """A change applies only if the run is still as it was read, so of two racers one wins."""

    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher

    def add(
        self,
        connection: sa.Connection,
        run: Run,
        limits: RunSettings,
        checkpointed: tuple[int, int] = (0, 0),
    ) -> Run | None:
        """None if another run has its key. Raises Failure past a limit.

        `checkpointed`: further bytes that count against the limits, of its owner and of everyone.
        """
        values = self._values(run, ("summary", "payload"))
        if run.key is None:
            connection.execute(_INSERT, values)
        else:
            statement = insert(connection, runs).on_conflict_do_nothing(index_elements=["key"])
            if not connection.execute(statement.returning(runs.c.id), values).first():
                return None
        for owner, unfinished, size in _count(connection, run.owner, 1, values["size"]):
            of_all = owner == _EVERYONE
            _check_limits(limits, of_all, unfinished, size + checkpointed[of_all])
        return run.replace(size=values["size"])

    def change(self, connection: sa.Connection, old: Run, changes: dict[str, Any]) -> Run | None:
        """None if it has changed meanwhile."""
        new = old.replace(**changes)
        values = self._values(new, changes)
        written = {name: values[name] for name in (*changes, "size")}
        if not connection.execute(_UPDATE, written | _as_read(old)).rowcount:
            return None
        if "payload" in changes or new.has_ended != old.has_ended:
            _count(connection, old.owner, old.has_ended - new.has_ended, values["size"] - old.size)
        return new.replace(size=values["size"])

    def postpone(self, connection: sa.Connection, run: Run, due_at: float) -> bool:
        """Whether this was the first to do so."""
        statement = _UPDATE.where(runs.c.due_at == run.due_at)
        return bool(connection.execute(statement, {"due_at": due_at, **_as_read(run)}).rowcount)

    def _delete(self, connection: sa.Connection, run: Run) -> None:
        if connection.execute(_DELETE, _as_read(run)).rowcount:
            _count(connection, run.owner, 0, -run.size)
            unused = run_usage.c.owner == run.owner, run_usage.c.bytes == 0
            connection.execute(run_usage.delete().where(*unused))

    def retire(self, connection: sa.Connection, ended: list[Run]) -> bool:
        """Erases or deletes each if its time has come, and tells whether any's had.

        Their checkpoints have been deleted.
        """
        now = time.time()
        # Every run before any total, as in all other changes, or two could wait on each other.
        ids = [run.id for run in ended]
        locked = sa.select(runs.c.id).where(runs.c.id.in_(ids)).order_by(runs.c.id)
        connection.execute(locked.with_for_update())
        for run in ended:
            if run.expires_at <= now:
                self._delete(connection, run)
            elif run.summary.erase_by <= now:
                changes = {"payload": None, "has_checkpoints": False, "due_at": run.expires_at}
                self.change(connection, run, changes)
            else:
                due_at = min(run.summary.erase_by, run.expires_at)
                self.change(connection, run, {"has_checkpoints": False, "due_at": due_at})
        return any(min(run.expires_at, run.summary.erase_by) <= now for run in ended)

    def get(self, connection: sa.Connection, run_id: str, with_payload: bool) -> Run | None:
        row = connection.execute(_WHOLE_BY_ID if with_payload else _BY_ID, {"run": run_id}).first()
        return self._run(row) if row else None

    def by_key(self, connection: sa.Connection, key: str) -> Run | None:
        row = connection.execute(_BY_KEY, {"key": key}).first()
        return self._run(row) if row else None

    def newest(
        self,
        connection: sa.Connection,
        owner: str | None,
        status: str | None,
        before: str | None,
        limit: int,
    ) -> list[Run]:
        query = sa.select(*_LIGHT).order_by(runs.c.id.desc()).limit(limit)
        query = query.where(runs.c.owner == owner) if owner else query
        query = query.where(runs.c.status == status) if status else query
        query = query.where(runs.c.id < before) if before else query
        return [self._run(row) for row in connection.execute(query)]

    def running(self, connection: sa.Connection) -> Sequence[Any]:
        """Each one's id, execution and gateway, with that gateway's last heartbeat."""
        return connection.execute(_RUNNING).all()

    def unfinished(self, connection: sa.Connection) -> dict[str, int]:
        """How many there are, by status."""
        rows = connection.execute(_UNFINISHED).tuples().all()
        return dict.fromkeys(UNFINISHED, 0) | dict(rows)

    def due(self, connection: sa.Connection, limit: int) -> list[Run]:
        return [
            self._run(row) for row in connection.execute(_DUE.limit(limit), {"now": time.time()})
        ]

    def next_due(self, connection: sa.Connection) -> float:
        due_at = connection.execute(_NEXT_DUE).scalar()
        return NEVER if due_at is None else float(due_at)

    def beat(self, connection: sa.Connection, gateway: str, beat: int | None) -> None:
        """None removes the gateway's heartbeat."""
        connection.execute(run_heartbeats.delete().where(run_heartbeats.c.gateway == gateway))
        if beat is not None:
            connection.execute(run_heartbeats.insert(), {"gateway": gateway, "beat": beat})

    def _values(self, run: Run, wanted: Container[str]) -> dict[str, Any]:
        """The plain columns, and those encrypted ones that are wanted."""
        values = {name: getattr(run, name) for name in _PLAIN}
        if "summary" in wanted:
            values["summary"] = self._sealed(run.id, "summary", run.summary)
        if "payload" in wanted:
            sealed = self._sealed(run.id, "payload", run.payload) if run.payload else None
            values |= {"payload": sealed, "size": _ROW_BYTES + len(sealed or b"")}
        return values

    def _run(self, row: sa.Row[Any]) -> Run:
        values = row._asdict()
        summary = self._opened(row.id, "summary", row.summary, Summary)
        values["summary"] = summary or Summary(target="", caller="", trace_id="")
        if values.get("payload"):
            values["payload"] = self._opened(row.id, "payload", row.payload, Payload)
        return Run(**values)

    def _sealed(self, run_id: str, column: str, value: object) -> bytes:
        return self._cipher.encrypt(json_codec.encode(value), f"runs/{run_id}/{column}".encode())

    def _opened(self, run_id: str, column: str, sealed: bytes, kind: type[T]) -> T | None:
        """None if it is damaged, which must not keep other runs from being listed or kept up."""
        try:
            plain = self._cipher.decrypt(sealed, f"runs/{run_id}/{column}".encode())
        except CannotDecrypt:
            return None
        return msgspec.convert(json_codec.decode_trusted(plain), kind)


def _as_read(run: Run) -> dict[str, Any]:
    return {
        "run": run.id,
        "old_status": run.status,
        "old_execution": run.execution,
        "old_size": run.size,
    }


def _count(connection: sa.Connection, owner: str, unfinished: int, size: int) -> Sequence[Any]:
    """Keeps the totals that the limits apply to, as counting rows would slow with their number."""
    values = {"everyone": _EVERYONE, "owner": owner, "unfinished": unfinished, "bytes": size}
    return connection.execute(_COUNT, values).all()


def _check_limits(limits: RunSettings, of_all: bool, unfinished: int, size: int) -> None:
    suffix, kind = ("", "overloaded") if of_all else ("_per_principal", "rate_limited")
    for name, used in ((f"max_unfinished{suffix}", unfinished), (f"max_bytes{suffix}", size)):
        if used > (limit := getattr(limits, name)):
            message = f"There is no room for another run: `runs.{name}` is {limit:,}"
            raise Failure(kind, message, retry_after_s=1)
