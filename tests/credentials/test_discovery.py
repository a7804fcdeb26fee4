"""What a backend publishes is checked before a secret goes anywhere."""

import json
from urllib.parse import parse_qs

import pytest

from cordis_harness.app.credentials import borrowed_broker
from cordis_harness.backends.accounts import Published
from cordis_harness.config.harness import Config
from cordis_harness.credentials import discovery
from cordis_harness.credentials.oauth import AuthServer, Client, OAuthError, OAuthHttp
from tests.support.fake_plugin import Raw
from tests.support.upstreams import Scripted

RESOURCE = "/.well-known/oauth-protected-resource/mcp"
OWN = {"type": "client_credentials", "client_id": "a", "client_secret": "s3cret-value"}


@pytest.fixture
def site():
    """An MCP server that is its own issuer. `pages` holds its answers by path."""
    site = Scripted(lambda seen: site.pages.get(seen.target.partition("?")[0], Raw(404)))
    site.resource = {"resource": f"{site.url}/mcp", "authorization_servers": [f"{site.url}/t1"]}
    site.metadata = {
        "issuer": f"{site.url}/t1",
        "token_endpoint": f"{site.url}/token",
        "authorization_endpoint": f"{site.url}/authorize",
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["client_secret_post"],
    }
    site.pages = {
        "/mcp": Raw(401, headers={"www-authenticate": 'Bearer scope="read write"'}),
        RESOURCE: site.resource,
        "/.well-known/oauth-authorization-server/t1": site.metadata,
        "/token": {"access_token": "a-token", "token_type": "Bearer", "expires_in": "60"},
    }
    yield site
    site.stop()


def entry(site, credentials):
    return {
        "name": "up",
        "protocol": "mcp",
        "endpoint": f"{site.url}/mcp",
        "credentials": credentials,
    }


async def problem_of(plugin, directory):
    (directory / "harness.yaml").write_text(json.dumps({"plugins": [plugin]}))
    config = Config(directory / "harness.yaml", {})
    async with borrowed_broker(config, {}) as broker:
        return await broker.accounts_for(config.plugins["up"]).problem()


def token_requests(site):
    return [parse_qs(seen.body.decode()) for seen in site.seen if b"grant_type" in seen.body]


@pytest.mark.parametrize(
    "path",
    [
        "/.well-known/oauth-authorization-server/t1",
        "/.well-known/openid-configuration/t1",
        "/t1/.well-known/openid-configuration",
    ],
)
async def test_the_issuers_metadata_is_found_in_each_usual_place(site, tmp_path, path):
    site.pages[path] = site.pages.pop("/.well-known/oauth-authorization-server/t1")
    plugin = entry(site, OWN) | {"headers": {"x-key": "the-operators"}}
    assert await problem_of(plugin, tmp_path) is None
    (asked,) = token_requests(site)
    assert (asked["resource"], asked["scope"]) == ([f"{site.url}/mcp"], ["read write"])
    assert asked["client_secret"] == ["s3cret-value"]
    assert not [seen for seen in site.seen if "x-key" in seen.headers]


@pytest.mark.parametrize(
    ("part", "change", "said"),
    [
        ("resource", {"resource": "https://other.test/mcp"}, "another resource"),
        ("resource", {"authorization_servers": ["http://id.test"]}, "no https URL"),
        ("resource", {"authorization_servers": []}, "is missing"),
        ("metadata", {"issuer": "https://other.test"}, "names another `issuer`"),
        ("metadata", {"token_endpoint": "http://id.test/token"}, "no https URL"),
        ("metadata", {"authorization_endpoint": "javascript:alert(1)"}, "no https URL"),
        ("metadata", {"code_challenge_methods_supported": ["plain"]}, "PKCE"),
    ],
)
async def test_bad_metadata_is_refused(site, tmp_path, part, change, said):
    getattr(site, part).update(change)
    assert said in await problem_of(entry(site, OWN | {"type": "per_user"}), tmp_path)


async def test_a_remote_document_cannot_point_to_this_machine(site):
    flows = {"clientCredentials": {"tokenUrl": f"{site.url}/token"}}
    published = Published({"oauth": {"flows": flows}}, {}, "https://vendor.test", True)
    with pytest.raises(OAuthError, match="own machine"):
        await discovery.of_document(OAuthHttp(None), published, "client_credentials")


async def test_swagger_and_openid_schemes_give_addresses(site):
    async def found(scheme):
        published = Published(
            {"key": {"type": "apiKey"}, "s": scheme}, {"s": ["a"]}, site.url, True
        )
        server = await discovery.of_document(OAuthHttp(None), published, "per_user")
        return server.token_url, server.authorization_url, server.scopes

    swagger = {"flow": "accessCode", "tokenUrl": "/token", "authorizationUrl": "/authorize"}
    openid = {"type": "openIdConnect", "openIdConnectUrl": "/t1/.well-known/openid-configuration"}
    expected = f"{site.url}/token", f"{site.url}/authorize", ("a",)
    assert await found(swagger) == await found(openid) == expected


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (Raw(307, headers={"location": "/elsewhere"}), "HTTP 307"),
        ({"error": "bad_verification_code"}, "bad_verification_code"),
        (Raw(400, {"error": "no", "error_description": "not s3cret-value"}), "not [redacted]"),
        ({"access_token": "a\r\nheader: of its own"}, "no usable `access_token`"),
        (Raw(200, b"<html>"), "no usable `access_token`"),
    ],
)
async def test_a_token_endpoints_odd_answer_is_named(site, answer, said):
    site.pages["/token"] = answer
    client = Client(f"{site.url}/token", "a", "s3cret-value", "client_secret_post")
    with pytest.raises(OAuthError) as raised:
        await OAuthHttp(None).token(client, "client_credentials")
    assert said in str(raised.value)
    assert len(site.seen) == 1


def test_a_backend_cannot_move_the_client_secret_to_another_endpoint(site, start_gateway):
    def reason():
        return gateway.capability("up")["reason"] or ""

    gateway = start_gateway(entry(site, OWN))
    gateway.wait_until(lambda: "refuses the gateway's token" in reason())
    site.metadata["token_endpoint"] = f"{site.url}/moved"
    gateway.reload({"plugins": [entry(site, OWN | {"scopes": ["read"]})]}).raise_for_status()
    gateway.wait_until(lambda: "it now names the token endpoint" in reason())
    assert not [seen for seen in site.seen if seen.target == "/moved"]

    accepted = entry(site, OWN | {"issuer": f"{site.url}/t1"})
    gateway.reload({"plugins": [accepted]}).raise_for_status()
    gateway.wait_until(lambda: any(seen.target == "/moved" for seen in site.seen))


async def test_answers_in_githubs_manner_are_understood(site):
    def answer(form):
        kind = {"content-type": "application/x-www-form-urlencoded; charset=utf-8"}
        site.pages["/token"] = Raw(200, form, headers=kind)
        client = Client(f"{site.url}/token", "a", "s3cret-value", "client_secret_post")
        return OAuthHttp(None).token(client, "refresh_token", refresh_token="the-last")

    token = await answer(b"access_token=gho_123456&scope=repo%2Cgist&token_type=bearer")
    assert (token.access, token.expires_at) == ("gho_123456", float("inf"))
    for said, meant in (
        (b"bad_refresh_token", "invalid_grant"),
        (b"incorrect_client_credentials", "invalid_client"),
    ):
        with pytest.raises(OAuthError, match=said.decode()) as raised:
            await answer(b"error=" + said)
        assert raised.value.code == meant


@pytest.mark.parametrize("takes_scopes", [True, False])
async def test_a_client_registers_its_scopes_where_that_is_allowed(takes_scopes):
    """A server on the official Python SDK grants no scope that was not registered."""

    def register(seen):
        scope = json.loads(seen.body).get("scope")
        return Raw(400) if scope and not takes_scopes else {"client_id": f"for {scope}"}

    site = Scripted(register)
    try:
        server = AuthServer(site.url, registration_url=site.url, scopes=("read", "write"))
        client = await OAuthHttp(None).new_client(server, "https://gateway.test/back")
    finally:
        site.stop()
    assert client.id == ("for read write" if takes_scopes else "for None")


@pytest.mark.parametrize("host", ["", "https://elsewhere.test"])
async def test_a_revocation_endpoint_counts_only_beside_the_token_endpoint(site, host):
    site.metadata["revocation_endpoint"] = f"{host or site.url}/revoke"
    server = await discovery.of_issuer(OAuthHttp(None), f"{site.url}/t1")
    assert server.revocation_url == (None if host else f"{site.url}/revoke")
