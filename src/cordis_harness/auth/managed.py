"""Managed keys: those that are added and revoked on running gateways, and kept in the database.

Each gateway holds them all in memory, and follows the changes, so a call reads no database.
"""

import logging
import math
import secrets
import time
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec

from cordis_harness.auth.callers import BucketOf, KnownCaller, holder_of
from cordis_harness.config.governance import ApiKey
from cordis_harness.core.failure import Failure
from cordis_harness.database.changes import Changes, announce
from cordis_harness.database.cipher import CannotDecrypt
from cordis_harness.database.database import Database
from cordis_harness.database.errors import DatabaseError
from cordis_protocol.names import did_you_mean, shorten

if TYPE_CHECKING:
    from sqlalchemy import Connection, Row

log = logging.getLogger("cordis.auth")

MAX_STALE_S = 10
_TOPIC = "keys"


@dataclass(frozen=True)
class ManagedKey:
    """It has no `settings` and no `holder` if this gateway cannot read its entry."""

    id: str
    name: str
    added_at: str
    added_by: str
    settings: ApiKey | None = None
    holder: KnownCaller | None = None


class ManagedKeys:
    """`on_revoked` is given the hashes of keys that have just stopped working here."""

    def __init__(
        self,
        database: Database,
        changes: Changes,
        bucket_of: BucketOf,
        on_revoked: Callable[[Container[str]], None],
    ) -> None:
        self.holders: dict[str, KnownCaller] = {}  # by the hash of their key
        self._keys: dict[str, ManagedKey] = {}  # by id
        self._database, self._bucket_of, self._on_revoked = database, bucket_of, on_revoked
        self._changes, self._watch = changes, changes.watch(_TOPIC, self._catch_up)

    @property
    def were_ever_added(self) -> bool:
        """Raises DatabaseError until that is known."""
        if self._watch.current_at == -math.inf:
            raise DatabaseError("the managed keys have not been read yet")
        return bool(self._watch.counter or self._keys)

    def require_current(self) -> None:
        """Raises DatabaseError if a revocation may have been missed for too long."""
        if time.monotonic() - self._watch.current_at > MAX_STALE_S:
            raise DatabaseError("the managed keys are out of date")

    async def listed(self) -> list[ManagedKey]:
        await self._changes.catch_up(self._watch)
        return list(self._keys.values())

    async def add(self, key: ApiKey, by: str, *, is_additional: bool) -> ManagedKey:
        """A name that has no key gets a new account, so it inherits nothing. Raises Failure."""
        id, added_at = _new_id(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        # Without its defaults, so that a gateway which lacks a newer setting can still read it.
        fields = {
            field.name: value
            for field in msgspec.structs.fields(key)
            if (value := getattr(key, field.name)) != field.default
        }

        def insert(connection: "Connection") -> None:
            from cordis_harness.database.tables import keys

            announce(connection, _TOPIC)  # first, as it makes other changes wait
            earlier = connection.execute(keys.select().where(keys.c.name == key.name)).first()
            if earlier and not is_additional:
                message = f"There is a key named {key.name!r}; revoke it, or add an additional one"
                raise Failure("invalid_request", message, status=409)
            if is_additional and not earlier:
                raise _no_such(key.name, ())
            account = earlier.account if earlier else id
            entry = self._database.cipher.encrypt(msgspec.json.encode(fields), _place(id, account))
            row = {"id": id, "account": account, "name": key.name, "entry": entry}
            connection.execute(keys.insert().values(**row, added_at=added_at, added_by=by))

        await self._database.run(insert)
        await self._apply_own_change()
        return ManagedKey(id, key.name, added_at, by, key)

    async def revoke(self, name_or_id: str) -> list[tuple[str, str]]:
        """Gives the id and name of each key that it revoked. Raises Failure."""

        def delete(connection: "Connection") -> list[tuple[str, str]]:
            from cordis_harness.database.tables import keys

            announce(connection, _TOPIC)
            named = (keys.c.name == name_or_id) | (keys.c.id == name_or_id)
            gone = connection.execute(keys.delete().where(named).returning(keys.c.id, keys.c.name))
            if not (found := [(row.id, row.name) for row in gone]):
                raise _no_such(name_or_id, (key.name for key in self._keys.values()))
            return found

        if not (self._database.may_have_data and name_or_id.isprintable()):
            raise _no_such(name_or_id, ())
        revoked = await self._database.run(delete)
        await self._apply_own_change()
        return revoked

    async def _apply_own_change(self) -> None:
        try:
            await self._changes.catch_up(self._watch)
        except DatabaseError:
            log.warning("a change of keys is stored, and takes effect when it can be read")

    async def _catch_up(self) -> None:
        def read(connection: "Connection") -> dict[str, ManagedKey]:
            from cordis_harness.database.tables import keys

            rows = connection.execute(keys.select().order_by(keys.c.name, keys.c.added_at))
            return {row.id: self._keys.get(row.id) or self._decoded(row) for row in rows}

        now = await self._database.read(read)
        before, self._keys = self.holders, now
        self.holders = {
            k.settings.digest: k.holder for k in now.values() if k.settings and k.holder
        }
        if revoked := before.keys() - self.holders.keys():
            for digest in revoked:
                before[digest].is_revoked = True
            self._on_revoked(revoked)

    def _decoded(self, row: "Row[Any]") -> ManagedKey:
        listed = row.id, row.name, row.added_at, row.added_by
        try:
            entry = self._database.cipher.decrypt(row.entry, _place(row.id, row.account))
            key = msgspec.json.decode(entry, type=ApiKey)
        except (CannotDecrypt, msgspec.DecodeError):
            log.error("the key %s is refused: it is damaged, or from a newer Cordis", row.id)
            return ManagedKey(*listed)
        return ManagedKey(*listed, key, holder_of(key, self._bucket_of, row.account))


def _new_id() -> str:
    """No name has a colon, so the two are never confused."""
    return f"key:{secrets.token_hex(6)}"


def _place(id: str, account: str) -> bytes:
    return f"key {id} {account}".encode()


def _no_such(name: str, known: Iterable[str]) -> Failure:
    hint = did_you_mean(name, set(known))
    return Failure("not_found", f"There is no managed key {shorten(name)!r}{hint}")
