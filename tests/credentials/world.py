"""An issuer, services that take its tokens, and people who use a browser."""

import contextlib
import json
import re
import secrets
import sys
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote

import httpx
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from cordis_runtime.ports import free_port
from tests.auth.test_sign_in import installed
from tests.support.clients import local_client
from tests.support.processes import Process, listens, needs

PEERS = Path(__file__).parent / "peers"
CLIENT = {"client_id": "gateway", "client_secret": "the-gateway's-secret+/="}
KEYS = [
    {"name": "ops", "key": "ops-key", "admin": True},
    {"name": "app", "key": "app-key"},
    {"name": "kim", "key": "kim-key", "acts_for_users": False},
]


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def pat(name):
    return f"pat-{name}-{secrets.token_hex(8)}/+="


class Issuer(Process):
    def __init__(self, directory):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [needs("node"), PEERS / "issuer.mjs", installed("oidc-provider"), port]
        super().__init__(command, directory / f"issuer{port}.log")
        self.http = local_client(base_url=self.url)
        self.wait_until(lambda: listens(port))

    def control(self, **changes):
        """Gives every request that its token endpoint has answered, each with its `answer`."""
        return self.http.get("/control", params=changes).json()

    def grants(self, kind):
        return [grant for grant in self.control() if grant["grant_type"].endswith(kind)]

    def secrets(self):
        answers = [grant["answer"] for grant in self.control()]
        return [a[key] for a in answers for key in ("access_token", "refresh_token") if key in a]

    def token_of(self, user, resource):
        """An access token, as an MCP client would get it."""
        back, verifier = "http://127.0.0.1:9/back", "v" * 43
        asked = {"client_id": "gateway", "response_type": "code", "scope": "tools"}
        asked |= {"redirect_uri": back, "resource": resource, "code_challenge_method": "S256"}
        asked["code_challenge"] = create_s256_code_challenge(verifier)
        url = Visitor(user).open(httpx.URL(f"{self.url}/auth", params=asked), until="/back")
        form = {"grant_type": "authorization_code", "code": url.params["code"]}
        form |= {"redirect_uri": back, "code_verifier": verifier}
        return self.post("/token", form).json()["access_token"]

    def post(self, path, form):
        login = [quote(part, safe="") for part in CLIENT.values()]
        return self.http.post(path, data=form, auth=tuple(login))


class Vendor(Process):
    def __init__(self, directory, issuer):
        ports = [free_port() for _ in range(3)]
        self.directory = directory
        (directory / "revoked").touch()
        command = [sys.executable, PEERS / "vendor.py", issuer.url, *ports]
        super().__init__(command, directory / "vendor.log", cwd=directory)
        self.urls = [f"http://127.0.0.1:{port}" for port in ports]
        self.wait_until(lambda: all(map(listens, ports)))

    def plugin(self, kind, credentials, **settings):
        mcp, sse, api = self.urls
        entry = {
            "modern": {"protocol": "mcp", "endpoint": f"{mcp}/mcp"},
            "legacy": {"protocol": "mcp", "endpoint": f"{mcp}/mcp", "era": "legacy"},
            "sse": {"protocol": "mcp", "endpoint": f"{sse}/sse"},
            "api": {"protocol": "openapi", "endpoint": api},
        }[kind]
        return {"name": kind, **entry, "credentials": credentials, **settings}

    def revoke(self, token):
        with (self.directory / "revoked").open("a") as file:
            print(token, file=file)

    @contextlib.contextmanager
    def down(self):
        (self.directory / "down").touch()
        try:
            yield
        finally:
            (self.directory / "down").unlink()


class Visitor:
    """A browser with no screen, whose person signs in everywhere as `name`, and agrees."""

    def __init__(self, name, key=None):
        self.name, self.key, self.http = name, key, local_client()

    def open(self, url, until=None):
        """Gives the last page; or, without opening it, the first URL whose path ends in `until`."""
        page = self.http.get(url)
        for _ in range(30):
            if page.next_request:
                if until and page.next_request.url.path.endswith(until):
                    return page.next_request.url
                page = self.http.get(page.next_request.url)
            elif prompt := re.search(r'name="prompt" value="(\w+)"', page.text):
                form = {"prompt": prompt[1], "login": self.name, "password": "any"}
                page = self.http.post(page.url, data=form)
            elif self.key and "Your key for this gateway" in page.text:
                page = self.fill_in(page, self.key)
            else:
                break
        assert not until, page.text
        return page

    def fill_in(self, page, secret):
        action, state = (re.search(f'{k}="(.*?)"', page.text)[1] for k in ("action", "value"))
        return self.http.post(action, data={"state": state, "secret": secret})


def begin_call(gateway, plugin, method="whoami", params=None, *, key="app-key", user=None):
    """On a connection of its own, as httpx's pool is not safe under so many threads."""
    body = {"plugin": plugin, "method": method, "params": params or {}}
    body |= {"context": {"user_id": user}} if user else {}
    connection = HTTPConnection("127.0.0.1", gateway.port, timeout=60)
    connection.request("POST", "/v1/plugins/call", json.dumps(body), bearer(key))
    return contextlib.closing(connection)


def call(*arguments, **options):
    with begin_call(*arguments, **options) as connection:
        answer = connection.getresponse()
        return httpx.Response(answer.status, content=answer.read())


def who(gateway, plugin, **options):
    """Whom the service takes the call for; else the kind of the error."""
    body = call(gateway, plugin, **options).json()
    return body["result"] if "result" in body else body["error"]["data"]["kind"]


def link(gateway, plugin, **options):
    response = call(gateway, plugin, **options)
    data = response.json()["error"]["data"]
    assert (response.status_code, data["kind"]) == (403, "auth_required")
    return data["url"]


def connect(gateway, plugin, user, account=None):
    """As the holder of the application's key, who may speak for any of its users."""
    page = Visitor(account or user, "app-key").open(link(gateway, plugin, user=user))
    assert "<h1>Connected" in page.text, page.text


def put(gateway, plugin, user, token=None, key="app-key"):
    token = token or pat(user)
    body = {"token": token, "context": {"user_id": user}}
    response = gateway.http.put(f"/v1/connections/{plugin}", json=body, headers=bearer(key))
    assert response.json()["connected"], response.text
    return token


def delete(gateway, plugin, user):
    path = f"/v1/connections/{plugin}"
    return gateway.http.delete(path, params={"user_id": user}, headers=bearer("app-key"))


def assert_nowhere(hidden, gateway):
    """In its log, its files, its metrics, or anything that its operator's pages read."""
    paths = ["/metrics", "/api/v1/capabilities", "/v1/connections"]
    paths += [f"/api/v1/dashboard/{view}" for view in ("state", "errors", "traces", "callers")]
    pages = [gateway.http.get(path, headers=bearer("ops-key")).raise_for_status() for path in paths]
    files = [gateway.log_file, *(path for path in gateway.data_dir.rglob("*") if path.is_file())]
    everything = b"".join([*(page.content for page in pages), *map(Path.read_bytes, files)])
    assert hidden
    assert not [secret for secret in hidden if secret.encode() in everything]
