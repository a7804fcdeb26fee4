"""The requests of an OAuth client. Authlib builds them, and this module sends them."""

import asyncio
import math
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

import msgspec
import pyqwest
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from cordis_harness.backends.loose import members, text_of
from cordis_harness.core.redactor import Redactor
from cordis_harness.credentials.steps import CLIENT_DOCUMENT
from cordis_protocol import json_codec
from cordis_protocol.names import shorten
from cordis_runtime.http import is_loopback
from cordis_runtime.outgoing import USER_AGENT
from cordis_runtime.transport import DIRECT, TRANSPORT_ERRORS, connect_problem

TIMEOUT_S = 15
MAX_TOKEN = 8192
BASIC, POST, PUBLIC = "client_secret_basic", "client_secret_post", "none"
_MAX_ANSWER = 1024 * 1024
_REGISTRATION_S = 3600
_FORM_TYPE = "application/x-www-form-urlencoded"
_FORM = {"content-type": _FORM_TYPE}
_SECRET_FIELDS = ("code", "code_verifier", "refresh_token", "subject_token", "token")
_STANDARD_CODES = {  # for those of GitHub and Slack
    "bad_refresh_token": "invalid_grant",
    "invalid_refresh_token": "invalid_grant",
    "incorrect_client_credentials": "invalid_client",
    "bad_client_secret": "invalid_client",
}


class OAuthError(Exception):
    """Its text is for the operator, and holds no secret. `code` is the server's, if it refused."""

    def __init__(self, reason: str, code: str | None = None) -> None:
        super().__init__(reason)
        self.code = code

    @property
    def is_grant_gone(self) -> bool:
        return self.code == "invalid_grant"


class Unreachable(OAuthError):
    """It says nothing of the request, which may work later."""


class AuthServer(msgspec.Struct, frozen=True):
    """An authorization server, and what is to be asked of it for one backend."""

    token_url: str
    authorization_url: str | None = None
    issuer: str | None = None
    registration_url: str | None = None
    auth_methods: tuple[str, ...] = ()
    known_scopes: tuple[str, ...] = ()
    has_pkce: bool = False  # it says so
    names_itself: bool = False  # in each authorization response (RFC 9207)
    scopes: tuple[str, ...] = ()
    resource: str | None = None
    audience: str | None = None
    revocation_url: str | None = None
    reads_client_documents: bool = False  # it takes the URL of a client's metadata for its id

    def takes_new_client(self, gateway_url: str | None) -> bool:
        return bool(self.registration_url) or self.takes_document_at(gateway_url)

    def takes_document_at(self, url: str | None) -> bool:
        return self.reads_client_documents and (url or "").startswith("https:")


class Client(msgspec.Struct, frozen=True):
    """A client at one token endpoint."""

    token_url: str
    id: str
    secret: str | None
    auth_method: str
    resource: str | None = None
    is_registered: bool = False  # by the gateway itself, or by its metadata document
    revocation_url: str | None = None


class Token(msgspec.Struct, frozen=True):
    """Its times are Unix times, and have a margin."""

    access: str
    refresh: str | None = None
    renew_at: float = math.inf
    expires_at: float = math.inf


def is_sendable(token: Any) -> bool:
    """Whether a header and a variable can hold it, and it is long enough to be redacted."""
    return isinstance(token, str) and bool(
        re.fullmatch(rf"[!-~][ -~]{{4,{MAX_TOKEN - 2}}}[!-~]", token)
    )


def known_client(server: AuthServer, id: str, secret: str | None, auth: str | None) -> Client:
    offered = server.auth_methods
    uses_post = auth == "post" or (auth is None and POST in offered and BASIC not in offered)
    method = PUBLIC if secret is None else POST if uses_post else BASIC
    return _client_at(server, id, secret, method, is_registered=False)


def _client_at(
    server: AuthServer, id: str, secret: str | None, method: str, *, is_registered: bool
) -> Client:
    return Client(
        server.token_url, id, secret, method, server.resource, is_registered, server.revocation_url
    )


def client_document(redirect_uri: str) -> dict[str, Any]:
    """A Client ID Metadata Document, which is served beside its redirect URI."""
    return {"client_id": urljoin(redirect_uri, CLIENT_DOCUMENT), **_about(redirect_uri, PUBLIC)}


def _about(redirect_uri: str, auth_method: str) -> dict[str, Any]:
    is_local = is_loopback(urlsplit(redirect_uri).hostname or "")
    return {
        "client_name": "Cordis",
        "application_type": "native" if is_local else "web",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": auth_method,
    }


def authorization_url(
    server: AuthServer, client: Client, redirect_uri: str, state: str, verifier: str
) -> str:
    assert server.authorization_url
    # OpenID Connect ignores `offline_access` without it.
    asks_consent = "offline_access" in server.scopes and server.issuer
    return prepare_grant_uri(
        server.authorization_url, client.id, "code", redirect_uri, server.scopes or None, state,
        code_challenge=create_s256_code_challenge(verifier), code_challenge_method="S256",
        resource=server.resource, audience=server.audience,
        prompt="consent" if asks_consent else None,
    )  # fmt: skip


class OAuthHttp:
    """It follows no redirect. Only https to another machine uses a proxy. Raises OAuthError."""

    def __init__(self, ca_cert: bytes | None) -> None:
        self._ca_cert = ca_cert
        self._transports: dict[bool, pyqwest.HTTPTransport] = {}
        self._registered: dict[tuple[str, str, str], tuple[Client, float]] = {}

    async def get(self, url: str) -> dict[str, Any] | None:
        """None unless a JSON object is there."""
        status, answer = await self._send("GET", url, {}, None)
        return answer if status == 200 and answer else None

    async def token(self, client: Client, grant_type: str, **fields: Any) -> Token:
        body = prepare_token_request(grant_type, resource=client.resource, **fields)
        asked_at = time.time()
        answer = await self._post_as(client, "the token endpoint", client.token_url, body)
        if not is_sendable(answer.get("access_token")):
            raise OAuthError("the token endpoint gave no usable `access_token`")
        if text_of(answer.get("token_type")).lower() == "dpop":
            raise OAuthError("the token endpoint gave a DPoP token, and not a bearer token")
        refresh = text_of(answer.get("refresh_token")) or fields.get("refresh_token")
        return Token(answer["access_token"], refresh, *_times(asked_at, answer.get("expires_in")))

    async def revoke(self, client: Client, token: Token) -> None:
        """By RFC 7009, in which a refresh token takes its access tokens with it."""
        assert client.revocation_url
        kind = "refresh_token" if token.refresh else "access_token"
        body = urlencode({"token": token.refresh or token.access, "token_type_hint": kind})
        await self._post_as(client, "the revocation endpoint", client.revocation_url, body)

    async def new_client(self, server: AuthServer, redirect_uri: str) -> Client:
        """Registering comes first: an issuer cannot read the document of a private gateway."""
        has_document = server.takes_document_at(redirect_uri)
        if server.registration_url:
            try:
                return await self._register(server, redirect_uri)
            except OAuthError as error:
                if isinstance(error, Unreachable) or not has_document:
                    raise
        assert has_document
        id = client_document(redirect_uri)["client_id"]
        return _client_at(server, id, None, PUBLIC, is_registered=True)

    async def _register(self, server: AuthServer, redirect_uri: str) -> Client:
        """By RFC 7591. A server may forget a client, so only an hour's users share one."""
        assert server.registration_url
        scope, offered = " ".join(server.scopes), server.auth_methods
        key = server.registration_url, redirect_uri, scope
        client, until = self._registered.get(key, (None, 0.0))
        if client and time.monotonic() < until and client.token_url == server.token_url:
            return msgspec.structs.replace(client, resource=server.resource)
        method = next((one for one in (PUBLIC, BASIC, POST) if one in offered), PUBLIC)
        about = _about(redirect_uri, method)
        headers = {"content-type": "application/json"}
        # Some servers grant only registered scopes, and others refuse to register any.
        for asked in (about | {"scope": scope}, about) if scope else (about,):
            status, answer = await self._send("POST", key[0], headers, json_codec.encode(asked))
            if status in (200, 201):
                break
        if status not in (200, 201) or not text_of(answer.get("client_id")):
            raise _refusal("the registration endpoint", status, answer, [])
        secret = text_of(answer.get("client_secret")) or None
        given = answer.get("token_endpoint_auth_method", method)
        method = PUBLIC if not secret else given if given in (PUBLIC, POST) else BASIC
        client = _client_at(server, answer["client_id"], secret, method, is_registered=True)
        self._registered[key] = client, time.monotonic() + _REGISTRATION_S
        return client

    async def _post_as(self, client: Client, who: str, url: str, form: str) -> dict[str, Any]:
        auth = ClientAuth(client.id, client.secret, client.auth_method)
        url, headers, body = auth.prepare("POST", url, dict(_FORM), form)
        status, answer = await self._send("POST", url, headers, body.encode())
        if status in (200, 204) and not answer.get("error"):
            return answer
        login = headers.get("Authorization", "").removeprefix("Basic ")
        sent = [client.secret, login, *map(dict(parse_qsl(form)).get, _SECRET_FIELDS)]
        refusal = _refusal(who, status, answer, [secret for secret in sent if secret])
        if refusal.code == "invalid_client":
            self._registered.clear()
        raise refusal

    async def _send(
        self, verb: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> tuple[int, dict[str, Any]]:
        parts, data = urlsplit(url), b""
        sent = pyqwest.Headers({**USER_AGENT, "accept": "application/json", **headers})  # type: ignore[arg-type]
        try:
            async with asyncio.timeout(TIMEOUT_S):
                transport = self._transport(is_loopback(parts.hostname or ""))
                response = await transport.execute(pyqwest.Request(verb, url, sent, body))
                try:
                    async for chunk in response.content:
                        if len(data := data + chunk) > _MAX_ANSWER:
                            raise OAuthError(f"{parts.netloc} answers with over 1 MiB")
                finally:
                    await response.aclose()
        except TimeoutError:
            raise Unreachable(f"{parts.netloc} does not answer in time") from None
        except TRANSPORT_ERRORS as error:
            cause = connect_problem(error, "`ca_cert`") or "the connection failed"
            raise Unreachable(f"{parts.netloc} cannot be reached: {cause}") from None
        if response.status >= 500 or response.status in (408, 429):
            raise Unreachable(f"{parts.netloc} answered HTTP {response.status}")
        try:
            return response.status, members(json_codec.decode(data, exact=False))
        except json_codec.JsonError:
            is_form = response.headers.get("content-type", "").startswith(_FORM_TYPE)
            return response.status, dict(
                parse_qsl(data.decode(errors="replace") if is_form else "")
            )

    def _transport(self, is_direct: bool) -> pyqwest.HTTPTransport:
        if is_direct not in self._transports:
            self._transports[is_direct] = pyqwest.HTTPTransport(
                **{name: value for name, value in DIRECT.items() if is_direct or name != "proxy"},
                tls_ca_cert=self._ca_cert,
                tls_include_system_certs=True,
                # A refresh that crossed the closing of an idle connection could not be repeated.
                pool_max_idle_per_host=0,
            )
        return self._transports[is_direct]


def _times(asked_at: float, expires_in: Any) -> tuple[float, float]:
    """When to renew a token in the background, and from when calls wait for that."""
    try:
        lifetime = float(expires_in)
    except (TypeError, ValueError, OverflowError):
        lifetime = 0
    if not 0 < lifetime < math.inf:
        return math.inf, math.inf
    end = asked_at + lifetime
    return end - min(lifetime / 5, 60), end - min(lifetime / 10, 5)


def _refusal(who: str, status: int, answer: dict[str, Any], sent: Sequence[str]) -> OAuthError:
    redactor = Redactor(sent)
    code, said = (redactor.text(text_of(answer.get(k))) for k in ("error", "error_description"))
    told = ": ".join(filter(None, (shorten(code), shorten(said, 300)))) or f"HTTP {status}"
    return OAuthError(f"{who} answered {told}", _STANDARD_CODES.get(code, shorten(code) or None))
