"""Makes each plugin's accounts, and holds what they share. It imports the rest only if needed."""

import asyncio
import base64
import functools
import time
import weakref
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar, cast
from urllib.parse import quote

import msgspec

from cordis_harness.backends.accounts import Accounts
from cordis_harness.catalog.catalog import Catalog
from cordis_harness.config.governance import AuthSettings
from cordis_harness.config.harness import Config, PluginSource
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Identity, Principal
from cordis_harness.database.changes import Changes
from cordis_harness.database.cipher import CannotDecrypt, Cipher
from cordis_harness.database.database import Database
from cordis_harness.database.errors import DatabaseError
from cordis_protocol.names import shorten
from cordis_runtime import tasks

if TYPE_CHECKING:
    from cordis_harness.credentials.per_user import PerUser
    from cordis_harness.credentials.store import Store

T = TypeVar("T")

TOPIC = "connections"
SIGN_IN_PATH = "/sign-in/callback"
_LINK_S = 86_400
_FINISH_S = 20


class Broker:
    """`derive` is the master key's. One that is not `persistent` leaves the database alone."""

    def __init__(
        self,
        config: Callable[[], Config],
        database: Database,
        changes: Changes,
        derive: Callable[[str], bytes],
        *,
        persistent: bool = True,
    ) -> None:
        self.config, self._changes = config, changes
        self.local_url: str | None = None  # where it listens, if that is on loopback
        self.watch = changes.watch(TOPIC, self._hear)
        self._database, self._derive, self._is_persistent = database, derive, persistent
        self._links = Cipher(derive("connection-link"))
        self._per_user: weakref.WeakSet[PerUser] = weakref.WeakSet()
        self._unfinished: set[asyncio.Task[Any]] = set()
        self._catching_up: asyncio.Task[None] | None = None

    @functools.cached_property
    def store(self) -> "Store | None":
        if not self._is_persistent:
            return None
        from cordis_harness.credentials.store import Store

        return Store(self._database, self._derive("connection-owner"))

    @property
    def url(self) -> str | None:
        """By which a browser reaches the gateway."""
        return self.config().settings.server.base_url or self.local_url

    @property
    def has_connections(self) -> bool:
        """Whether any plugin takes them."""
        return bool(self._per_user)

    def accounts_for(self, source: PluginSource) -> Accounts | None:
        if (settings := source.config.credentials) is None:
            return None
        if settings.type == "per_user":
            from cordis_harness.credentials.per_user import PerUser

            self._per_user.add(accounts := PerUser(source, self))
            return accounts
        from cordis_harness.credentials.machine import ClientCredentials, TokenExchange

        return (TokenExchange if settings.is_personal else ClientCredentials)(source, self)

    def identity_of_key(self, name: str) -> Identity:
        auth = self.config().settings.auth or AuthSettings()
        is_personal = any(key.name == name and not key.acts_for_users for key in auth.keys)
        user = name if is_personal else None
        return Principal(name, user, account=auth.accounts().get(name)).identity

    def link_for(self, plugin: str, identity: Identity) -> str | None:
        """It says whom it is for, to the gateway alone, and grants nothing."""
        if self.url is None:
            return None
        ticket = msgspec.msgpack.encode([*identity, int(time.time()) + _LINK_S])
        sealed = base64.urlsafe_b64encode(self._links.encrypt(ticket, plugin.encode()))
        return f"{self.url}/connect/{_in_path(plugin)}?for={sealed.decode().rstrip('=')}"

    def identity_in(self, plugin: str, ticket: str) -> Identity | None:
        """None if the link is damaged or has expired."""
        try:
            plain = self._links.decrypt(base64.urlsafe_b64decode(f"{ticket}=="), plugin.encode())
        except (CannotDecrypt, ValueError):
            return None
        owner, user, expires_at = msgspec.msgpack.decode(plain)
        return (owner, user) if time.time() < expires_at else None

    def finish(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Runs work that even a shutdown must not cut in half."""
        task = tasks.spawn(work)
        self._unfinished.add(task)
        task.add_done_callback(self._unfinished.discard)
        return task

    async def catch_up(self) -> None:
        """Learns of every change so far. Raises DatabaseError."""
        await self._changes.catch_up(self.watch)

    async def catch_up_together(self) -> None:
        """One poll serves all who wait, so it may have begun a moment ago. Raises Failure."""
        if self._catching_up is None or self._catching_up.done():
            self._catching_up = tasks.spawn(self.catch_up(), expected=(DatabaseError,))
        try:
            await asyncio.shield(self._catching_up)
        except DatabaseError as error:
            raise error.replace() from None

    async def aclose(self) -> None:
        if self._unfinished:
            await asyncio.wait(self._unfinished, timeout=_FINISH_S)
        await tasks.cancel([*self._unfinished, self._catching_up])

    async def _hear(self) -> None:
        if any(accounts.is_in_use for accounts in self._per_user) and self.store:
            for plugin, owner, change in await self.store.changed_since(self.watch.counter):
                for accounts in self._per_user:
                    if accounts.plugin == plugin:
                        accounts.hear_of(owner, change)
            purged = await self.store.purged_since(self.watch.counter)
            for accounts in self._per_user:
                if accounts.plugin in purged:
                    accounts.hear_of_purge(*purged[accounts.plugin])


def accounts_at(catalog: Catalog, plugin: str) -> "PerUser":
    """Raises Failure."""
    accounts = catalog.plugins[plugin].pool.accounts if plugin in catalog.plugins else None
    if accounts is None or accounts.settings.type != "per_user":
        raise takes_no_connections(plugin)
    return cast("PerUser", accounts)


def takes_no_connections(plugin: str) -> Failure:
    return Failure("not_found", f"No plugin named {shorten(plugin)!r} takes connections")


def callback_path(plugin: str) -> str:
    """Each plugin has its own, so that one's issuer cannot pass off another's answer."""
    return f"/connect/{_in_path(plugin)}/callback"


def _in_path(plugin: str) -> str:
    return quote(plugin, safe="")
