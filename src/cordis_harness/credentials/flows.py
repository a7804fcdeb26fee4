"""How a person connects an account in a browser.

A link only says whom it is for. The browser first proves that it is that principal, and only then
is sent to the backend's issuer. Each step is a `Flow`, which works once, and only in the browser
that began it.
"""

import contextlib
import hashlib
import hmac
import logging
import secrets
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Literal
from urllib.parse import urlencode

import msgspec

from cordis_harness.config.governance import OidcIssuer, is_oauth_url
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import Caller, Identity, name_in
from cordis_harness.credentials import discovery, oauth
from cordis_harness.credentials.broker import SIGN_IN_PATH, Broker, callback_path
from cordis_harness.credentials.oauth import AuthServer, Client, OAuthError, OAuthHttp, Token
from cordis_harness.credentials.per_user import PerUser
from cordis_harness.credentials.steps import Connected, Form, Redirect, Step
from cordis_protocol.names import shorten
from cordis_runtime.cluster.access import read_pem

log = logging.getLogger("cordis.credentials")

_FLOW_S = 900
_TRY_AGAIN = "To try again, open your link once more."
_SOMEONE_ELSES = "This link was made for someone else. Nothing has been connected."


class Flow(msgspec.Struct, frozen=True):
    step: Literal["sign_in", "confirm", "key", "authorize", "secret"]  # the first three are proofs
    plugin: str
    caller: str  # the two parts of an `Identity`
    user: bytes  # encoded, as it has three types
    browser: bytes  # the hash of its cookie
    proof: str  # a PKCE verifier, or what the application is given for the browser
    client: Client | None = None
    issuer: str | None = None
    names_issuer: bool = False

    @property
    def identity(self) -> Identity:
        return self.caller, msgspec.msgpack.decode(self.user)

    @property
    def path(self) -> str:
        """Where the browser is to come back."""
        return callback_path(self.plugin) if self.step in ("authorize", "secret") else SIGN_IN_PATH


class Flows:
    """Each method raises Failure. `browser` is the value of its cookie.

    `accounts_at` raises for a plugin that takes no connections, and `bearer_of` for a bad key or
    access token. `scopes_of` gives what a client asks an issuer for.
    """

    def __init__(
        self,
        broker: Broker,
        accounts_at: Callable[[str], PerUser],
        bearer_of: Callable[[str], Awaitable[Caller]],
        scopes_of: Callable[[OidcIssuer], list[str]],
    ) -> None:
        assert broker.store
        self._broker, self._store = broker, broker.store
        self._accounts_at, self._bearer_of, self._scopes_of = accounts_at, bearer_of, scopes_of
        self._http: dict[bytes | None, OAuthHttp] = {}  # by the authority that it trusts

    async def begin(
        self, plugin: str, identity: Identity, browser: str, known: Caller | None
    ) -> Redirect | Form:
        """`known` is who the request is without any proof, as on the gateway's own machine."""
        self._accounts_at(plugin)
        flow = Flow(
            "key", plugin, identity[0], msgspec.msgpack.encode(identity[1]), _hash(browser), ""
        )
        auth = self._broker.config().settings.auth
        if known and known.identity == identity:
            return await self._authorize(flow)
        if auth and identity[1] is not None and (url := auth.confirm_urls.get(name_in(identity))):
            state, _ = await self._keep(flow, step="confirm")
            query = urlencode({"plugin": plugin, "state": state})
            return Redirect(f"{url}{'&' if '?' in url else '?'}{query}")
        if issuer := self._issuer_of(identity):
            with _reported(plugin):
                return await self._sign_in(flow, issuer)
        return await self._form(flow, "key")

    async def resume(
        self, plugin: str | None, sent: Mapping[str, str], browser: str | None
    ) -> Step | None:
        """None unless this browser has begun the flow. That ends it, so its URL is of no use."""
        flow = await self._store.flow(sent.get("state", ""), Flow, take=True)
        path = callback_path(plugin) if plugin else SIGN_IN_PATH
        if not (flow and browser and flow.browser == _hash(browser) and flow.path == path):
            return None
        try:
            return await self._advance(flow, sent)
        except Failure as failure:
            is_typo = failure.kind in ("unauthenticated", "invalid_request")
            if not (is_typo and flow.step in ("key", "secret")):
                raise
            return await self._form(flow, flow.step, failure.replace())

    async def _advance(self, flow: Flow, sent: Mapping[str, str]) -> Step:
        accounts = self._accounts_at(flow.plugin)
        if flow.step == "secret":
            await accounts.connect_secret(flow.identity, sent.get("secret", ""))
        elif flow.step == "authorize":
            token = await self._redeem(accounts.provider.http, flow, sent)
            await accounts.connect(flow.identity, token, flow.client)
        elif await self._proves(flow, sent):
            return await self._authorize(flow)
        else:
            raise Failure("forbidden", _SOMEONE_ELSES)
        return Connected(flow.plugin, flow.identity)

    async def _proves(self, flow: Flow, sent: Mapping[str, str]) -> bool:
        if flow.step == "confirm":
            return hmac.compare_digest(_hash(sent.get("code", "")), _hash(flow.proof))
        key = sent.get("secret", "").strip()
        if flow.step == "sign_in":
            if not (issuer := self._issuer_of(flow.identity)):
                return False
            key = (await self._redeem(self._http_for(issuer), flow, sent)).access
        owner, user = (await self._bearer_of(key)).identity
        return owner == flow.caller and user in (None, flow.identity[1])  # None speaks for any

    async def _sign_in(self, flow: Flow, issuer: OidcIssuer) -> Redirect:
        """As an MCP client does, so that the token names the same principal as a call's."""
        if not is_oauth_url(issuer.issuer):
            raise OAuthError(f"the issuer {issuer.name!r} has no URL at which to sign in")
        http, public_url = self._http_for(issuer), self._broker.config().settings.server.base_url
        server = msgspec.structs.replace(
            await discovery.of_issuer(http, issuer.issuer),
            scopes=tuple(self._scopes_of(issuer) or ["openid"]),
            resource=public_url and f"{public_url}/mcp",
        )
        flow = msgspec.structs.replace(flow, step="sign_in")
        if issuer.client_id:
            client = oauth.known_client(server, issuer.client_id, issuer.client_secret, None)
        elif server.takes_new_client(self._broker.url):
            client = await http.new_client(server, self._url(flow))
        else:
            raise OAuthError(f"the issuer {issuer.name!r} needs a `client_id` under `auth.oidc`")
        return await self._redirect(flow, server, client)

    async def _authorize(self, flow: Flow) -> Redirect | Form:
        accounts = self._accounts_at(flow.plugin)
        provider, flow = accounts.provider, msgspec.structs.replace(flow, step="authorize")
        with _reported(flow.plugin):
            if server := await accounts.authorization_server():
                client = (
                    provider.client(server)
                    if accounts.settings.client_id
                    else await provider.http.new_client(server, self._url(flow))
                )
                return await self._redirect(flow, server, client)
        return await self._form(flow, "secret")

    async def _form(self, flow: Flow, step: str, problem: Failure | None = None) -> Form:
        state, flow = await self._keep(flow, step=step)
        return Form(flow.plugin, flow.identity, step == "key", self._url(flow), state, problem)

    async def _redirect(self, flow: Flow, server: AuthServer, client: Client) -> Redirect:
        if not server.authorization_url:
            raise OAuthError(f"{server.issuer} has no `authorization_endpoint`")
        state, flow = await self._keep(
            flow, client=client, issuer=server.issuer, names_issuer=server.names_itself
        )
        return Redirect(oauth.authorization_url(server, client, self._url(flow), state, flow.proof))

    async def _redeem(self, http: OAuthHttp, flow: Flow, sent: Mapping[str, str]) -> Token:
        assert flow.client
        if (
            flow.issuer
            and sent.get("iss", None if flow.names_issuer else flow.issuer) != flow.issuer
        ):
            raise Failure("forbidden", "The answer comes from another issuer than was asked.")
        if not sent.get("code"):
            why = shorten(sent.get("error", "?"))
            if why != "access_denied":  # such as `invalid_scope`, which only the operator can mend
                said = shorten(sent.get("error_description", ""), 300)
                _warn(flow.plugin, f"the issuer answered {why!r}: {said!r}")
            raise Failure("forbidden", f"Access was not granted ({why}). {_TRY_AGAIN}")
        with _reported(flow.plugin):
            return await http.token(
                flow.client, "authorization_code",
                code=sent["code"], code_verifier=flow.proof, redirect_uri=self._url(flow),
            )  # fmt: skip

    async def _keep(self, flow: Flow, **changes: object) -> tuple[str, Flow]:
        state = secrets.token_urlsafe(32)
        flow = msgspec.structs.replace(flow, proof=secrets.token_urlsafe(48), **changes)
        await self._store.put_flow(state, flow.identity, flow, _FLOW_S)
        return state, flow

    def _url(self, flow: Flow) -> str:
        return f"{self._broker.url}{flow.path}"

    def _issuer_of(self, identity: Identity) -> OidcIssuer | None:
        auth = self._broker.config().settings.auth
        issuers = auth.oidc if auth else ()
        return next((one for one in issuers if name_in(identity).startswith(f"{one.name}:")), None)

    def _http_for(self, issuer: OidcIssuer) -> OAuthHttp:
        pem = read_pem(issuer.ca_cert)
        return self._http.setdefault(pem, OAuthHttp(pem))


async def confirm(broker: Broker, plugin: str, state: str, identity: Identity) -> str:
    """For an application that knows its user to be in a browser: where to send that browser next.

    Raises Failure.
    """
    assert broker.store
    flow = await broker.store.flow(state, Flow, take=False)
    if flow is None or (flow.step, flow.plugin) != ("confirm", plugin):
        raise Failure("not_found", "This `state` is unknown, used or expired")
    if flow.identity != identity:
        await broker.store.flow(state, Flow, take=True)
        raise Failure("forbidden", _SOMEONE_ELSES)
    return f"{broker.url}{flow.path}?{urlencode({'state': state, 'code': flow.proof})}"


@contextlib.contextmanager
def _reported(plugin: str) -> Iterator[None]:
    try:
        yield
    except OAuthError as error:
        _warn(plugin, str(error))
        raise Failure("unavailable", f"Connecting does not work now: {error}") from None


def _warn(plugin: str, why: str) -> None:
    log.warning("a user cannot connect: %s", why, extra={"fields": {"plugin": plugin}})


def _hash(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()
