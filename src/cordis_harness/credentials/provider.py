"""The authorization server of one plugin: from its settings, or else discovered."""

import asyncio
import time
from typing import TYPE_CHECKING

import msgspec

from cordis_harness.backends.accounts import Published
from cordis_harness.backends.http import HttpClient
from cordis_harness.config.harness import PluginSource
from cordis_harness.credentials import discovery, oauth
from cordis_harness.credentials.oauth import AuthServer, Client, OAuthError, OAuthHttp, Unreachable
from cordis_harness.database.errors import DatabaseError
from cordis_runtime import tasks

if TYPE_CHECKING:
    from cordis_harness.credentials.broker import Broker

_KEEP_S = 600
_MAX_METADATA = 1024 * 1024


class Provider:
    def __init__(self, source: PluginSource, broker: "Broker") -> None:
        assert source.config.credentials
        self._source, self._broker, self._settings = source, broker, source.config.credentials
        self.http = OAuthHttp(source.issuer_ca_cert)
        self._finding: dict[str | None, asyncio.Task[AuthServer]] = {}
        self._known: dict[str | None, tuple[AuthServer, float]] = {}  # by the issuer asked for

    async def server(self, published: Published | None, issuer: str | None = None) -> AuthServer:
        """`issuer` is used if the settings name none. Raises OAuthError, or DatabaseError."""
        server, until = self._known.get(issuer, (None, 0.0))
        if server and time.monotonic() < until:
            return server
        finding = self._finding.get(issuer)
        if finding is None or finding.done():  # one search, and its failure, serves all who wait
            finding = self._finding[issuer] = tasks.spawn(
                self._learn(published, issuer, server), expected=(OAuthError, DatabaseError)
            )
        try:
            return await asyncio.shield(finding)
        except DatabaseError as error:
            raise error.replace() from None

    def client(self, server: AuthServer) -> Client:
        own = self._settings
        assert own.client_id
        return oauth.known_client(server, own.client_id, own.client_secret, own.client_auth)

    async def _learn(
        self, published: Published | None, issuer: str | None, earlier: AuthServer | None
    ) -> AuthServer:
        try:
            server = self._as_set(await self._find(published, issuer))
        except (Unreachable, DatabaseError):
            if earlier is None:
                raise
            server = earlier
        self._known[issuer] = server, time.monotonic() + _KEEP_S
        return server

    async def _find(self, published: Published | None, issuer: str | None) -> AuthServer:
        own, config = self._settings, self._source.config
        if own.token_url:
            return AuthServer(
                own.token_url, own.authorization_url, revocation_url=own.revocation_url
            )
        if issuer := own.issuer or issuer:
            return await discovery.of_issuer(self.http, issuer)
        if config.command:
            raise discovery.NotPublished("a command publishes no addresses")
        if config.protocol == "openapi":
            server = await discovery.of_document(self.http, published, own.type)
        else:
            backend = HttpClient(self._source, config.urls[0], _MAX_METADATA)
            try:
                async with asyncio.timeout(2 * oauth.TIMEOUT_S):
                    server = await discovery.of_mcp_server(self.http, backend, own.resource)
            except TimeoutError:
                raise Unreachable("its metadata does not arrive in time") from None
            if own.type == "per_user" and not server.has_pkce:
                raise OAuthError("its authorization server does not say that it supports PKCE")
        await self._require_same_as_before(server)
        return server

    async def _require_same_as_before(self, server: AuthServer) -> None:
        """Or a backend could get the client's secret, by naming a token endpoint of its own."""
        own, store = self._settings, self._broker.store
        if own.client_id and own.client_secret and store:
            first = await store.pin(self._source.config.name, own.client_id, server.token_url)
            if first != server.token_url:
                raise OAuthError(
                    f"it now names the token endpoint {server.token_url}, and not {first}; "
                    "if that is right, set `credentials.issuer` or `token_url`"
                )

    def _as_set(self, server: AuthServer) -> AuthServer:
        own, config = self._settings, self._source.config
        scopes, resource = server.scopes, server.resource
        if own.scopes is not None:
            scopes = own.scopes
        elif own.type == "per_user" and scopes and "offline_access" in server.known_scopes:
            scopes = tuple(dict.fromkeys((*scopes, "offline_access")))
        if own.resource is not None:
            resource = own.resource or None
        elif resource is None and config.protocol == "mcp" and config.urls:
            resource = discovery.bare(config.urls[0])
        return msgspec.structs.replace(
            server, scopes=scopes, resource=resource, audience=own.audience
        )
