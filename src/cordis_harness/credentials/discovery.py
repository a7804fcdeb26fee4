"""Finds an authorization server's addresses where they are published, and checks them."""

import re
from typing import Any
from urllib.parse import urljoin, urlsplit

import msgspec

from cordis_harness.backends.accounts import Published
from cordis_harness.backends.http import HttpClient
from cordis_harness.backends.loose import items_of, members, text_of
from cordis_harness.backends.openapi.servers import origin_of
from cordis_harness.config.governance import is_oauth_url
from cordis_harness.core.credentials import Credentials
from cordis_harness.core.failure import Failure
from cordis_harness.core.issuers import OPENID_PATH, metadata_urls
from cordis_harness.credentials.oauth import AuthServer, OAuthError, OAuthHttp, Unreachable
from cordis_protocol import mcp
from cordis_protocol.names import shorten
from cordis_runtime.http import is_loopback

_RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
_CHALLENGE = "www-authenticate"
_PROBE = b'{"jsonrpc":"2.0","id":0,"method":"ping"}'
_FLOWS = {  # as OpenAPI 3 and Swagger name them
    "per_user": ("authorizationCode", "accessCode"),
    "client_credentials": ("clientCredentials", "application"),
}


class NotPublished(OAuthError):
    pass


def bare(url: str) -> str:
    """Without a login or a query, which may hold secrets."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{parts.path}"


async def of_issuer(http: OAuthHttp, issuer: str) -> AuthServer:
    """By RFC 8414, else by OpenID discovery. Raises OAuthError."""
    problem: OAuthError = NotPublished(f"{issuer} publishes no metadata")
    for url in metadata_urls(issuer):
        if metadata := await http.get(url):
            if text_of(metadata.get("issuer")).rstrip("/") == issuer.rstrip("/"):
                return _server_in(metadata, issuer)
            problem = OAuthError(f"the metadata of {issuer} names another `issuer`")
    raise problem


async def of_mcp_server(http: OAuthHttp, server: HttpClient, resource: str | None) -> AuthServer:
    """By RFC 9728. `resource` is the operator's name for the server. Raises OAuthError."""
    url = bare(server.url)
    if not is_oauth_url(url):
        raise NotPublished("addresses are not discovered over plain HTTP")
    try:
        challenge, metadata = await _resource_metadata(http, server)
    except Failure as failure:
        raise Unreachable(server.credentials.redactor.message(failure.message)) from None
    if metadata is None:  # in 2025-03-26 a server is its own issuer
        found = await of_issuer(http, urljoin(url, "/"))
        return msgspec.structs.replace(found, scopes=tuple(challenge.get("scope", "").split()))
    named = text_of(metadata.get("resource"))
    if not named or not (named == resource or _covers(named, url)):
        raise OAuthError(f"its metadata is about another resource, {shorten(named, 200)!r}")
    issuer = next(iter(items_of(metadata.get("authorization_servers"))), None)
    found = await of_issuer(http, _checked(issuer, url, "authorization server"))
    scopes = tuple(challenge.get("scope", "").split()) or _words(metadata, "scopes_supported")
    return msgspec.structs.replace(found, scopes=scopes, resource=named)


async def of_document(http: OAuthHttp, published: Published | None, kind: str) -> AuthServer:
    """From the first of an OpenAPI document's security schemes that fits. Raises OAuthError."""
    if published is None:
        raise Unreachable("its OpenAPI document has not been read yet")
    if not published.is_protected:
        raise NotPublished("addresses are not discovered over plain HTTP")
    base, (name_in_3, name_in_2) = published.base_url, _FLOWS[kind]

    def address(holder: dict[str, Any], key: str) -> str:
        try:
            return _checked(text_of(holder.get(key)) and urljoin(base, holder[key]), base, key)
        except ValueError:
            raise OAuthError(f"its {key} is no URL") from None

    for name, scheme in published.schemes.items():
        scopes = tuple(published.scopes.get(name, ()))
        if scheme.get("type") == "openIdConnect":
            issuer = address(scheme, "openIdConnectUrl").replace(OPENID_PATH, "")
            return msgspec.structs.replace(await of_issuer(http, issuer), scopes=scopes)
        flow = scheme if scheme.get("flow") == name_in_2 else members(scheme, "flows", name_in_3)
        if flow:
            sign_in = address(flow, "authorizationUrl") if kind == "per_user" else None
            return AuthServer(address(flow, "tokenUrl"), sign_in, scopes=scopes)
    raise NotPublished(f"its document has no security scheme with the flow {name_in_3}")


async def _resource_metadata(
    http: OAuthHttp, server: HttpClient
) -> tuple[dict[str, str], dict[str, Any] | None]:
    """With the parameters of the server's challenge. Raises Failure or OAuthError."""
    url, anonymous = bare(server.url), Credentials()
    headers = {"content-type": "application/json", "accept": mcp.ACCEPT}
    answer = await server.open("POST", server.url, headers, _PROBE, anonymous)
    said = ", ".join(answer.headers.getall(_CHALLENGE)) if _CHALLENGE in answer.headers else ""
    await answer.aclose()
    challenge = {
        k.lower(): a or b for k, a, b in re.findall(r'(\w+)=(?:"([^"]*)"|([^\s,]+))', said)
    }
    usual = urljoin(url, _RESOURCE_METADATA)
    places = [usual + urlsplit(url).path.rstrip("/"), usual]
    if "resource_metadata" in challenge:
        places.insert(0, _checked(challenge["resource_metadata"], url, "resource_metadata"))
    for place in dict.fromkeys(places):
        if origin_of(place) == origin_of(url):  # with the plugin's own settings for TLS
            reply = await server.send("GET", place, {"accept": "application/json"}, None, anonymous)
            if reply.status >= 500:
                raise Unreachable(f"its metadata answered HTTP {reply.status}")
            metadata = reply.json_object() if reply.status == 200 else None
        else:
            metadata = await http.get(place)
        if metadata:
            return challenge, metadata
    return challenge, None


def _server_in(metadata: dict[str, Any], issuer: str) -> AuthServer:
    def optional(key: str) -> str | None:
        return _checked(metadata[key], issuer, key) if metadata.get(key) else None

    token_url = _checked(metadata.get("token_endpoint"), issuer, "token_endpoint")
    # It gets the client's secret, and only the token endpoint is watched for a change.
    revocation_url = text_of(metadata.get("revocation_endpoint"))
    is_beside = is_oauth_url(revocation_url) and origin_of(revocation_url) == origin_of(token_url)
    return AuthServer(
        token_url,
        optional("authorization_endpoint"),
        metadata["issuer"],
        optional("registration_endpoint"),
        _words(metadata, "token_endpoint_auth_methods_supported"),
        _words(metadata, "scopes_supported"),
        has_pkce="S256" in _words(metadata, "code_challenge_methods_supported"),
        names_itself=metadata.get("authorization_response_iss_parameter_supported") is True,
        revocation_url=revocation_url if is_beside else None,
        reads_client_documents=metadata.get("client_id_metadata_document_supported") is True,
    )


def _checked(url: Any, named_by: str, what: str) -> str:
    """Only a server on this machine may point to this machine."""
    if not (isinstance(url, str) and is_oauth_url(url)):
        raise OAuthError(f"its {what} is missing, or is no https URL")
    if _is_local(url) and not _is_local(named_by):
        raise OAuthError(f"its {what} is on the gateway's own machine")
    return url


def _is_local(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "")


def _covers(resource: str, url: str) -> bool:
    if not is_oauth_url(resource) or origin_of(resource) != origin_of(url):
        return False
    return f"{urlsplit(url).path}/".startswith(urlsplit(resource).path.rstrip("/") + "/")


def _words(metadata: dict[str, Any], key: str) -> tuple[str, ...]:
    return tuple(word for word in items_of(metadata.get(key)) if isinstance(word, str))
