"""Connections and sign-in flows in the database. Each value is encrypted for its own row."""

import hashlib
import hmac
import logging
import time
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa

from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Identity, Principal, name_in
from cordis_harness.credentials.broker import TOPIC
from cordis_harness.credentials.oauth import Client, Token
from cordis_harness.database.changes import announce
from cordis_harness.database.cipher import CannotDecrypt
from cordis_harness.database.database import Database
from cordis_harness.database.engine import insert
from cordis_harness.database.tables import connection_flows as flows
from cordis_harness.database.tables import connection_usage as usage
from cordis_harness.database.tables import connections, listings, token_endpoints

T = TypeVar("T")

log = logging.getLogger("cordis.credentials")

_MAX_FLOWS_OF_PRINCIPAL = 16
_MAX_FLOWS_OF_CALLER = 10_000  # under however many user ids

_ADD = connections.insert()
_REPLACE = connections.update().where(
    connections.c.owner == sa.bindparam("of"), connections.c.plugin == sa.bindparam("at")
)
_COUNT = (
    usage.update()
    .where(usage.c.caller == sa.bindparam("of"), usage.c.plugin == sa.bindparam("at"))
    .where(usage.c.rows < sa.bindparam("most", type_=sa.BigInteger))
    .values(rows=usage.c.rows + 1)
)


class Connection(msgspec.Struct, frozen=True):
    """A principal's credential for one plugin."""

    token: Token
    addresses: tuple[str, ...]  # the plugin's when it was made, which are those that it is for
    connected_at: float
    client: Client | None = None  # that can refresh it; a configured secret is left out


class Listing(msgspec.Struct, frozen=True):
    addresses: tuple[str, ...]
    text: bytes


class Row(msgspec.Struct, frozen=True):
    plugin: str
    owner: str
    change: int  # the number of the change that made it
    revision: int  # counts its refreshes
    connection: Connection


Deleted = tuple[str, Connection | None]  # with its plugin; None if it was damaged


class Store:
    """Each method raises DatabaseError."""

    def __init__(self, database: Database, owner_key: bytes) -> None:
        self._database, self._owner_key = database, owner_key

    def owner_of(self, identity: Identity) -> str:
        """A keyed hash, so that the database names no user."""
        return hmac.digest(self._owner_key, msgspec.msgpack.encode(identity), "sha256").hex()

    async def read(self, owner: str, plugin: str | None = None) -> list[Row]:
        if not self._database.may_have_data:
            return []
        query = connections.select().where(*_stored(connections.c.owner == owner, plugin))
        query = query.order_by(connections.c.plugin)
        found = await self._database.read(lambda db: db.execute(query).all())
        return [
            Row(row.plugin, owner, row.change, row.revision, value)
            for row in found
            if (value := self._connection_in(row))
        ]

    async def put(self, identity: Identity, plugin: str, connection: Connection, most: int) -> None:
        """Raises `forbidden` if its caller would have more than `most` at this plugin."""
        owner, name = self.owner_of(identity), name_in(identity)
        names = {"caller": self.owner_of((name, None)), "named": self.owner_of((name, identity[1]))}
        value = self._seal(connection, _place(plugin, owner))

        def write(db: sa.Connection) -> None:
            new = {"change": announce(db, TOPIC), "revision": 0, "leased_until": 0, "value": value}
            if not db.execute(_REPLACE, {"of": owner, "at": plugin, **new}).rowcount:
                _make_room(db, names["caller"], plugin, most)
                db.execute(_ADD, {"owner": owner, "plugin": plugin, **names, **new})

        await self._database.run(write)

    async def delete(self, row: Row) -> None:
        """Unless it has changed."""
        await self._delete(_same(row))

    async def delete_own(self, identity: Identity, plugin: str | None) -> list[Deleted]:
        return await self._delete(_stored(connections.c.owner == self.owner_of(identity), plugin))

    async def delete_named(
        self, caller: str, users: Sequence[Any], plugin: str | None
    ) -> list[Deleted]:
        """Of whoever has had that name. With no `users`: its own, and those of all its users."""
        c = connections.c
        where = _stored(c.caller == self.owner_of((caller, None)), plugin)
        named = [self.owner_of(Principal(caller, user).identity) for user in users]
        return await self._delete([*where, c.named.in_(named)] if named else where)

    async def _delete(self, where: list[sa.ColumnElement[bool]]) -> list[Deleted]:
        """A row stays, empty, so that every gateway learns of it."""
        if not self._database.may_have_data:
            return []

        def write(db: sa.Connection) -> list[Deleted]:
            change = announce(db, TOPIC)
            found = db.execute(connections.select().where(*where).with_for_update()).all()
            db.execute(connections.update().where(*where).values(change=change, value=None))
            return [(row.plugin, self._connection_in(row)) for row in found]

        return await self._database.run(write)

    async def changed_since(self, change: int) -> list[tuple[str, str, int]]:
        """The plugin, the owner and the number of each."""
        c = connections.c
        query = sa.select(c.plugin, c.owner, c.change).where(c.change > change)
        return await self._database.read(lambda db: [(p, o, n) for p, o, n in db.execute(query)])

    async def purged_since(self, change: int) -> dict[str, tuple[int, set[str]]]:
        """Where deletions have left no row: by plugin, the last one's number, and who has a row."""
        query = sa.select(usage.c.plugin, usage.c.purged).where(usage.c.purged > change)
        owners = sa.select(connections.c.owner)

        def read(db: sa.Connection) -> dict[str, tuple[int, set[str]]]:
            last = {row.plugin: row.purged for row in db.execute(query.order_by(usage.c.purged))}
            return {
                plugin: (n, set(db.scalars(owners.where(connections.c.plugin == plugin))))
                for plugin, n in last.items()
            }

        return await self._database.read(read)

    async def lease(self, row: Row, seconds: float) -> bool:
        """Whether the row is unchanged, and no one else may refresh it for so long."""
        now = time.time()
        update = connections.update().where(*_same(row), connections.c.leased_until < now)
        return await self._changes(update.values(leased_until=now + seconds))

    async def release(self, row: Row, refreshed: Connection | None) -> None:
        new: dict[str, Any] = {"leased_until": 0}
        if refreshed:
            place = _place(row.plugin, row.owner)
            new |= {"revision": row.revision + 1, "value": self._seal(refreshed, place)}
        await self._changes(connections.update().where(*_same(row)).values(**new))

    async def pin(self, plugin: str, client_id: str, token_url: str) -> str:
        """The token endpoint that was first seen for this client."""

        def write(db: sa.Connection) -> str:
            c, row = token_endpoints.c, {"plugin": plugin, "client_id": client_id, "url": token_url}
            db.execute(insert(db, token_endpoints).values(**row).on_conflict_do_nothing())
            return str(
                db.scalar(sa.select(c.url).where(c.plugin == plugin, c.client_id == client_id))
            )

        return await self._database.run(write)

    async def put_listing(self, plugin: str, listing: Listing) -> None:
        new = {"value": self._seal(listing, f"listings/{plugin}")}

        def write(db: sa.Connection) -> None:
            row = insert(db, listings).values(plugin=plugin, **new)
            db.execute(row.on_conflict_do_update(index_elements=["plugin"], set_=new))

        await self._database.run(write)

    async def listing(self, plugin: str) -> Listing | None:
        if not self._database.may_have_data:
            return None
        query = sa.select(listings.c.value).where(listings.c.plugin == plugin)
        value = await self._database.read(lambda db: db.scalar(query))
        return self._open(value, Listing, f"listings/{plugin}") if value else None

    async def put_flow(self, state: str, identity: Identity, flow: object, seconds: float) -> None:
        """Past a limit, the oldest of that principal or caller gives way."""
        key, now, c = _hashed(state), time.time(), flows.c
        owner, caller = self.owner_of(identity), self.owner_of((identity[0], None))
        value = self._seal(flow, f"flows/{key}")
        row = {"state": key, "owner": owner, "caller": caller, "value": value}

        def write(db: sa.Connection) -> None:
            db.execute(flows.delete().where(c.expires_at < now))
            for whose, most in (
                (c.owner == owner, _MAX_FLOWS_OF_PRINCIPAL),
                (c.caller == caller, _MAX_FLOWS_OF_CALLER),
            ):
                newest = sa.select(c.state).where(whose).order_by(c.expires_at.desc())
                db.execute(flows.delete().where(c.state.in_(newest.offset(most - 1))))
            db.execute(flows.insert().values(**row, expires_at=now + seconds))

        await self._database.run(write)

    async def flow(self, state: str, kind: type[T], *, take: bool) -> T | None:
        """One that is taken can never be found again."""
        if not self._database.may_have_data:
            return None
        key = _hashed(state)
        is_it = flows.c.state == key, flows.c.expires_at >= time.time()
        query = sa.select(flows.c.value).where(*is_it)
        value = await self._database.read(lambda db: db.scalar(query))  # anyone may ask
        if value is None or (take and not await self._changes(flows.delete().where(*is_it))):
            return None
        return self._open(value, kind, f"flows/{key}")

    async def _changes(self, statement: sa.Update | sa.Delete) -> bool:
        return await self._database.run(lambda db: db.execute(statement).rowcount > 0)

    def _connection_in(self, row: sa.Row[Any]) -> Connection | None:
        return self._open(row.value, Connection, _place(row.plugin, row.owner))

    def _seal(self, value: object, place: str) -> bytes:
        return self._database.cipher.encrypt(msgspec.msgpack.encode(value), place.encode())

    def _open(self, stored: bytes, kind: type[T], place: str) -> T | None:
        try:
            plain = self._database.cipher.decrypt(stored, place.encode())
        except CannotDecrypt:
            log.error("the stored value %s is damaged, and counts as absent", place)
            return None
        return msgspec.msgpack.decode(plain, type=kind)


def _make_room(db: sa.Connection, caller: str, plugin: str, most: int) -> None:
    """For one more row, after `announce`, which keeps other writers out. Raises Failure.

    Empty rows count, or they would pile up; at the limit, the oldest of them gives way.
    """
    if db.execute(_COUNT, {"of": caller, "at": plugin, "most": most}).rowcount:
        return
    counted, c = (usage.c.caller == caller, usage.c.plugin == plugin), connections.c
    if db.scalar(sa.select(usage.c.rows).where(*counted)) is None:
        db.execute(usage.insert().values(caller=caller, plugin=plugin, rows=1, purged=0))
        return
    is_empty = c.caller == caller, c.plugin == plugin, c.value.is_(None)
    oldest = sa.select(c.owner, c.change).where(*is_empty).order_by(c.change).limit(1)
    if not (row := db.execute(oldest).first()):
        message = f"This caller has no room for another connection to {plugin}"
        advice = "Delete those of users who have left, or ask the operator for more"
        limit = f"`credentials.max_per_caller` is {most:,}"
        raise Failure("forbidden", f"{message}: {limit}", suggestion=advice)
    db.execute(connections.delete().where(c.owner == row.owner, c.plugin == plugin))
    db.execute(usage.update().where(*counted).values(purged=row.change))


def _stored(whose: sa.ColumnElement[bool], plugin: str | None) -> list[sa.ColumnElement[bool]]:
    c = connections.c
    if plugin and "\0" in plugin:  # no plugin's name, and PostgreSQL would refuse the query
        return [sa.false()]
    of_plugin = [] if plugin is None else [c.plugin == plugin]
    return [whose, c.value.is_not(None), *of_plugin]


def _same(row: Row) -> list[sa.ColumnElement[bool]]:
    c = connections.c
    return [
        *_stored(c.owner == row.owner, row.plugin),
        c.change == row.change,
        c.revision == row.revision,
    ]


def _place(plugin: str, owner: str) -> str:
    return f"connections/{plugin}/{owner}"


def _hashed(state: str) -> str:
    return hashlib.sha256(state.encode(errors="replace")).hexdigest()
