"""The official MCP clients sign in, given only our URL, at an issuer that others wrote."""

import asyncio
import base64
import hashlib
import json
import re
import subprocess
from pathlib import Path

import httpx
import httpx2
import jwt
import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client

from cordis_harness.config.server import ServerSettings
from cordis_runtime.ports import free_port
from tests.support.fake_plugin import FakePlugin
from tests.support.gateway import Gateway
from tests.support.processes import Process, installed, listens, needs

PEERS = Path(__file__).parent / "peers"
REDIRECT = "http://127.0.0.1:9/back"  # never opened


def browse(address, user):
    """Follows redirects and fills in the issuer's forms. Gives the address where that ends."""
    with httpx.Client(trust_env=False, timeout=60) as browser:
        page = browser.get(address)
        for _ in range(12):
            if page.next_request and str(page.next_request.url).startswith(REDIRECT):
                return str(page.next_request.url)
            if page.next_request:
                page = browser.get(page.next_request.url)
            elif prompt := re.search(r'name="prompt" value="(\w+)"', page.text):
                form = {"prompt": prompt[1], "login": user, "password": "any"}
                page = browser.post(page.url, data=form)
            else:
                break
    assert page.is_success, page.text
    return str(page.url)


@pytest.fixture(scope="module")
def issuer(tmp_path_factory):
    port = free_port()
    command = [needs("node"), PEERS / "issuer.mjs", installed("oidc-provider"), str(port)]
    process = Process(command, tmp_path_factory.mktemp("issuer") / "issuer.log")
    process.wait_until(lambda: listens(port))
    yield f"http://127.0.0.1:{port}"
    process.stop()


@pytest.fixture(scope="module")
def plugin():
    plugin = FakePlugin(required_context_fields=["user_id", "tenant"])
    yield plugin
    plugin.stop()


@pytest.fixture(scope="module")
def gateway(issuer, plugin, tmp_path_factory):
    port = free_port()
    grants = [
        {"claim": "scope", "value": "notes", "allow": ["notes"]},
        {"claim": "scope", "value": "root", "allow": ["*"], "admin": True},
    ]
    config = {
        "server": {"port": port, "public_url": f"http://127.0.0.1:{port}/"},
        "auth": {"oidc": [{"issuer": issuer, "audience": "portal", "grants": grants}]},
        "plugins": [plugin.entry("notes")],
    }
    gateway = Gateway(tmp_path_factory.mktemp("sign-in"), config)
    yield gateway
    gateway.stop()


def assert_called_as(plugin, user):
    hit = plugin.hits[-1]
    claims = jwt.decode(hit.token, options={"verify_signature": False})
    assert (claims["caller"], claims["user_id"], claims["tenant"]) == (f"oidc:{user}", user, "t1")
    assert "authorization" not in hit.headers


@pytest.mark.parametrize("major", ["1", "2"])
def test_the_typescript_client_signs_in(gateway, plugin, major):
    directory = installed(f"mcp-client-{major}")
    command = [
        needs("node"),
        PEERS / "signing_in.cjs",
        directory,
        major,
        f"{gateway.url}/mcp",
        REDIRECT,
    ]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as client:
        printed, _ = client.communicate(browse(client.stdout.readline().strip(), f"ts{major}"), 60)
    assert json.loads(printed) == {"n": 1}
    assert_called_as(plugin, f"ts{major}")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_python_client_signs_in(gateway, plugin, mode):
    visits = []

    async def open_url(address):
        visits.append(asyncio.create_task(asyncio.to_thread(browse, address, mode)))

    auth = BrowserAuth("test", open_url=open_url)
    async with (
        asyncio.timeout(60),
        httpx2.AsyncClient(auth=auth, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(f"{gateway.url}/mcp", http_client=http), mode=mode) as client,
    ):
        assert (await client.call_tool("notes__work", {"n": 1})).structured_content == {"n": 1}
    assert len(await asyncio.gather(*visits)) == 1
    assert_called_as(plugin, mode)


@pytest.mark.parametrize("path", ["", "/mcp"])
def test_the_challenge_leads_to_the_metadata(gateway, issuer, path):
    def challenge(**headers):
        refused = gateway.http.post(path or "/v1/plugins/call", json={}, headers=headers)
        assert refused.status_code == 401
        return refused.headers["www-authenticate"]

    address = f"{gateway.url}/.well-known/oauth-protected-resource{path}"
    assert challenge() == f'Bearer resource_metadata="{address}", scope="notes"'
    assert challenge(authorization="Bearer a.b.c").startswith('Bearer error="invalid_token", res')
    assert gateway.http.get(address, headers={"host": "other.example"}).json() == {
        "resource": gateway.url + path,
        "authorization_servers": [issuer],
        "bearer_methods_supported": ["header"],
        "scopes_supported": ["notes"],
    }


def test_the_issuers_id_token_and_a_token_for_another_resource_are_refused(gateway, issuer):
    verifier = "v" * 50
    proof = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
    own = {"client_id": "portal", "redirect_uri": REDIRECT, "resource": "https://other.example"}
    asked = {"response_type": "code", "scope": "openid notes", "nonce": "n"}
    asked |= {"code_challenge": proof.decode(), "code_challenge_method": "S256"}
    back = httpx.URL(browse(httpx.URL(f"{issuer}/auth", params=own | asked), "ada"))
    form = {
        "grant_type": "authorization_code",
        "code": back.params["code"],
        "code_verifier": verifier,
    }
    tokens = httpx.post(f"{issuer}/token", data=own | form, trust_env=False).json()
    for name, reason in (("id_token", "is an ID token"), ("access_token", "another audience")):
        refused = gateway.call("work", headers={"authorization": f"Bearer {tokens[name]}"})
        assert refused.status_code == 401 and reason in refused.text


def test_a_public_url_is_read_as_clients_write_it():
    assert (
        ServerSettings(public_url="https://Tools.Example:443/A/").base_url
        == "https://tools.example/A"
    )
    assert ServerSettings(public_url="http://mcp").base_url == "http://mcp"
    for bad in ("tools.example", "https://a/mcp", "https://a/mcp/", "https://a?x", "https://u:p@a"):
        with pytest.raises(ValueError, match="public_url"):
            ServerSettings(public_url=bad)
