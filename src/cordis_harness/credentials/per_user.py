"""Each principal's own token: stored in the database, and served from memory."""

import asyncio
import time
import weakref
from collections import OrderedDict
from typing import TYPE_CHECKING

import msgspec

from cordis_harness.config.harness import PluginSource
from cordis_harness.core.call import Call
from cordis_harness.core.credentials import Account
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Identity
from cordis_harness.credentials import oauth
from cordis_harness.credentials.discovery import NotPublished, bare
from cordis_harness.credentials.oauth import AuthServer, Client, OAuthError, Token, Unreachable
from cordis_harness.credentials.renewal import MAX_ACCOUNTS, RenewedAccount, RenewingAccounts
from cordis_harness.credentials.store import Connection, Listing, Row, Store
from cordis_harness.database.errors import DatabaseError

if TYPE_CHECKING:
    from cordis_harness.credentials.broker import Broker

_TRUSTED_S = 2  # how long memory serves without news from the database
_LEASE_S = 2 * oauth.TIMEOUT_S
_LEASE_POLL_S = 0.05
_SAVE_TRIES = 300


class _Connected(RenewedAccount):
    identity: Identity
    owner: str
    revision = -1
    latest_change = 0  # that has been announced for its row


class PerUser(RenewingAccounts):
    def __init__(self, source: PluginSource, broker: "Broker") -> None:
        super().__init__(source, broker)
        config = source.config
        self._addresses = (
            (f"env:{self.settings.env}",)
            if config.command
            else tuple(bare(url).rstrip("/") for url in config.urls or [config.spec or ""])
        )
        self._watch = broker.watch
        self._recent: OrderedDict[Identity, _Connected] = OrderedDict()
        # These also include what only a session or a call still holds, which must end too.
        self._by_owner = weakref.WeakValueDictionary[str, _Connected]()

    def at_hand(self, call: Call) -> Account | None:
        account = self._recent.get(call.request.principal.identity)
        is_fresh = account and time.time() < account.renew_at
        return account if is_fresh and call.started < self._watch.current_at + _TRUSTED_S else None

    async def of(self, call: Call) -> Account:
        return await self._account_of(call.request.principal.identity)

    async def of_gateway(self) -> Account | None:
        if not (self.settings.list_as and self._broker.store):
            return None
        try:
            return await self._account_of(self._broker.identity_of_key(self.settings.list_as))
        except Failure as failure:
            if failure.kind != "auth_required":
                raise
            return None

    async def keep_listing(self, listing: bytes) -> None:
        if self.settings.list_as and self._broker.store:
            await self._store.put_listing(self.plugin, Listing(self._addresses, listing))

    async def kept_listing(self) -> bytes | None:
        if not (self.settings.list_as and self._broker.store):
            return None
        kept = await self._store.listing(self.plugin)
        return kept.text if kept and self._is_for_this_plugin(kept.addresses) else None

    def refusal(self, call: Call) -> Failure:
        message = f"{self.plugin} refuses the account that you have connected"
        return self._auth_required(call.request.principal.identity, message)

    async def stored(self, identity: Identity) -> Row | None:
        """Raises DatabaseError."""
        rows = await self._store.read(self._store.owner_of(identity), self.plugin)
        return rows[0] if rows and self.is_usable(rows[0].connection) else None

    def is_usable(self, connection: Connection) -> bool:
        """One that was made for another address, or by another client, is never used."""
        client, token = connection.client, connection.token
        is_ours = not client or client.is_registered or client.id == self.settings.client_id
        is_live = token.refresh is not None or time.time() < token.expires_at
        return is_ours and is_live and self._is_for_this_plugin(connection.addresses)

    async def client_of(self, connection: Connection) -> Client | None:
        """The one that can refresh and revoke its token. Raises OAuthError or DatabaseError.

        The secret is for today's token endpoint, and the refresh token for the stored one.
        """
        stored = connection.client
        if not stored or stored.is_registered:
            return stored
        if stored.id != self.settings.client_id:
            return None
        server = await self.provider.server(self.published)
        if server.token_url != stored.token_url:
            return None
        return msgspec.structs.replace(self.provider.client(server), resource=stored.resource)

    async def connect(self, identity: Identity, token: Token, client: Client | None = None) -> None:
        """Raises Failure."""
        if client and not client.is_registered:
            client = msgspec.structs.replace(client, secret=None)
        if token.refresh is None:
            token = msgspec.structs.replace(token, renew_at=token.expires_at)
        connection = Connection(token, self._addresses, time.time(), client)
        await self._store.put(identity, self.plugin, connection, self.settings.max_per_caller)
        await self.catch_up()

    async def connect_secret(self, identity: Identity, typed: str) -> None:
        """Raises Failure."""
        secret = typed.strip().removeprefix("Bearer ")
        if not oauth.is_sendable(secret):
            message = f"A token is 6 to {oauth.MAX_TOKEN:,} characters of ASCII on one line"
            raise Failure("invalid_request", message, path="/token")
        await self.connect(identity, Token(secret))

    async def catch_up(self) -> None:
        await self._broker.catch_up()

    async def authorization_server(self) -> AuthServer | None:
        """None if users are to give a secret instead. Raises OAuthError or DatabaseError."""
        own = self.settings
        is_meant = bool(own.client_id or own.issuer)
        if own.header and not is_meant:
            return None
        try:
            server = await self.provider.server(self.published)
        except NotPublished:
            if is_meant:
                raise
            return None
        if own.client_id or server.takes_new_client(self._broker.url):
            return server
        if is_meant:
            other = ", or an https `server.public_url`" if server.reads_client_documents else ""
            message = f"its issuer lets no client register; set `credentials.client_id`{other}"
            raise OAuthError(message)
        return None

    async def problem(self) -> str | None:
        try:
            if await self.authorization_server() or self.settings.env or self.settings.header:
                return None
        except (OAuthError, DatabaseError) as error:
            return f"users cannot sign in: {error}"
        return "users will be asked for a token; for them to sign in, set `client_id` and `issuer`"

    @property
    def is_in_use(self) -> bool:
        return bool(self._by_owner)

    def hear_of(self, owner: str, change: int) -> None:
        """A connection was made, replaced or deleted, here or on another gateway."""
        if account := self._by_owner.get(owner):
            account.latest_change = change
            if 0 < account.change < change:
                self._end(account)

    def hear_of_purge(self, change: int, kept: set[str]) -> None:
        """Whoever is not in `kept` was deleted, by that change at the latest."""
        for owner in set(self._by_owner) - kept:
            self.hear_of(owner, change)

    @property
    def _store(self) -> Store:
        assert self._broker.store
        return self._broker.store

    def _is_for_this_plugin(self, addresses: tuple[str, ...]) -> bool:
        return not set(addresses).isdisjoint(self._addresses)

    async def _account_of(self, identity: Identity) -> _Connected:
        while True:
            if time.monotonic() >= self._watch.current_at + _TRUSTED_S:
                await self._broker.catch_up_together()
            owner = self._store.owner_of(identity)
            if not (account := self._by_owner.get(owner)):
                account = self._by_owner[owner] = _Connected(self, identity)
                account.owner = owner
            self._recent[identity] = account  # even if it fails, or its pause would be forgotten
            if len(self._recent) > MAX_ACCOUNTS:
                self._recent.popitem(last=False)
            await self._make_usable(account)
            if not account.has_ended:
                return account

    async def _obtain(self, account: RenewedAccount) -> None:
        """Another gateway may have refreshed it, or be doing so: a second refresh could void it."""
        assert isinstance(account, _Connected)
        while not account.has_ended:
            latest, row = account.latest_change, await self.stored(account.identity)
            if account.latest_change != latest:  # the row may be out of date already
                continue
            if row is None or account.change not in (0, row.change):
                self._end(account)
                if not account.change:
                    message = f"Your account at {self.plugin} is not connected"
                    raise self._auth_required(account.identity, message)
                return
            account.change, token = row.change, row.connection.token
            if row.revision != account.revision and time.time() < token.expires_at:
                account.revision = row.revision
                self._adopt(account, token)
                return
            if token.refresh is None:
                return
            if not (client := await self.client_of(row.connection)):
                message = f"Your connection to {self.plugin} was made at an issuer that it has left"
                raise self._auth_required(account.identity, message)
            if await self._store.lease(row, _LEASE_S):
                await self._refresh(account, row, client)
                return
            await asyncio.sleep(_LEASE_POLL_S)

    async def _refresh(self, account: _Connected, row: Row, client: Client) -> None:
        connection = row.connection
        try:
            token = await self.provider.http.token(
                client, "refresh_token", refresh_token=connection.token.refresh
            )
        except OAuthError as error:
            is_clients_fault = error.code == "invalid_client"
            if error.is_grant_gone or (is_clients_fault and client.is_registered):
                await self._store.delete(row)
                self._end(account)
                return
            await self._store.release(row, None)
            if isinstance(error, Unreachable) or is_clients_fault:
                raise
            self.warn(error)
            message = f"Your connection to {self.plugin} cannot be renewed"
            raise self._auth_required(account.identity, message) from None
        await self._save(row, msgspec.structs.replace(connection, token=token))
        account.revision = row.revision + 1
        self._adopt(account, token)

    async def _save(self, row: Row, refreshed: Connection) -> None:
        """The stored refresh token may be void now, so this outlasts an outage."""
        for tries_left in reversed(range(_SAVE_TRIES)):
            try:
                await self._store.release(row, refreshed)
                return
            except DatabaseError:
                if not tries_left:
                    raise
            await asyncio.sleep(1)

    def _end(self, account: _Connected) -> None:
        if not account.has_ended:
            account.has_ended = True
            self._by_owner.pop(account.owner, None)
            self._recent.pop(account.identity, None)
            for tell in self.on_end:
                tell(account)

    def _auth_required(self, identity: Identity, message: str) -> Failure:
        if url := self._broker.link_for(self.plugin, identity):
            advice = f"Open {url} to connect your account at {self.plugin}, then try again."
            return Failure("auth_required", message, url=url, user_message=advice)
        advice = (
            f"PUT /v1/connections/{self.plugin}; a link for a browser needs `server.public_url`"
        )
        return Failure("auth_required", message, suggestion=advice)
