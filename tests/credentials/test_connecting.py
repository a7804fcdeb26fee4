"""People connect their own accounts, and no one can connect another's."""

import asyncio
import re

import httpx
import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from mcp_types import ElicitResult

from cordis_harness.auth.keys import new_master_key
from cordis_runtime.ports import free_port
from tests.credentials.world import (
    CLIENT,
    KEYS,
    Issuer,
    Visitor,
    assert_nowhere,
    bearer,
    call,
    link,
    pat,
    who,
)
from tests.support.browser import chromium
from tests.support.gateway import Gateway
from tests.support.processes import in_background

PER_USER = {"type": "per_user"}


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    """The gateway's own issuer."""
    issuer = Issuer(tmp_path_factory.mktemp("company"))
    yield issuer
    issuer.stop()


@pytest.fixture(scope="module")
def config(company, vendor, postgres):
    port = free_port()
    oidc = [{"issuer": company.url, "grants": [{"claim": "scope", "value": "tools", "allow": "*"}]}]
    keys = [*KEYS, {"name": "chat", "key": "chat-key"}]
    confirm_urls = {"chat": "http://127.0.0.1:9/confirm?tenant=1"}  # never opened
    confirm_urls["later"] = confirm_urls["chat"]
    return {
        "server": {"port": port, "public_url": f"http://127.0.0.1:{port}"},
        "database": postgres.new_database(),
        "auth": {"keys": keys, "oidc": oidc, "confirm_urls": confirm_urls},
        "plugins": [
            vendor.plugin("modern", PER_USER | {"list_as": "ops"}),  # it registers itself
            vendor.plugin("api", PER_USER | CLIENT),
            vendor.plugin("api", PER_USER | {"header": "X-Key"}, name="keyed"),
        ],
    }


@pytest.fixture(scope="module")
def gateway(config, tmp_path_factory):
    env = {"CORDIS_MASTER_KEY": new_master_key()}
    gateway = Gateway(tmp_path_factory.mktemp("connecting"), config, env=env, key="ops-key")
    reason = gateway.wait_until(
        lambda: re.search("signed in.*", gateway.capability("modern")["reason"])
    )
    assert "with the key 'ops', GET /v1/connections/modern and open its `url`" in reason[0]
    Visitor("operator", "ops-key").open(gateway.http.get("/v1/connections/modern").json()["url"])
    gateway.wait_for("modern")
    yield gateway
    gateway.stop()


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def sign_in(page, name):
    page.locator("[name=login]").fill(name)
    page.locator("[name=password]").fill("any")
    page.get_by_role("button", name="Sign-in").click()
    agree(page)


def agree(page):
    with page.expect_navigation():
        page.get_by_role("button", name="Continue").click()


def test_two_users_connect_in_a_browser_and_every_gateway_knows(
    gateway, config, company, issuer, browser, start_gateway
):
    tokens = {name: company.token_of(name, gateway.url) for name in ("ann", "bob")}
    pages = {name: browser.new_page() for name in tokens}
    for name, page in pages.items():
        page.goto(link(gateway, "modern", key=tokens[name]))
        sign_in(page, name)
        sign_in(page, f"{name}@vendor")
        assert page.locator("h1").inner_text() == "Connected"

    pages["bob"].goto(link(gateway, "api", key=tokens["ann"]))
    agree(pages["bob"])
    assert "made for someone else" in pages["bob"].locator("main").inner_text()
    assert {who(gateway, "api", key=token) for token in tokens.values()} == {"auth_required"}

    for name, page in pages.items():
        page.goto(link(gateway, "api", key=tokens[name]))
        agree(page)
        agree(page)
        assert page.locator("h1").inner_text() == "Connected"

    def assert_each_is_themselves(at):
        at.wait_for("modern")
        for plugin in ("modern", "api"):
            for name, token in tokens.items():
                assert who(at, plugin, key=token) == f"{name}@vendor"

    assert_each_is_themselves(gateway)
    config = config | {"server": config["server"] | {"port": 0}}
    second = start_gateway(config, env=gateway.env, key="ops-key")
    assert_each_is_themselves(second)
    second.kill()
    assert_each_is_themselves(
        start_gateway(config, directory=second.directory, env=gateway.env, key="ops-key")
    )
    assert_nowhere([*issuer.secrets(), *company.secrets()], gateway)


def test_a_key_proves_its_holder_and_a_page_takes_a_secret(gateway, browser):
    page, token = browser.new_page(), pat("kim")
    for key, then in (("app-key", "made for someone else"), ("kim-key", "Your token for keyed")):
        page.goto(link(gateway, "keyed", key="kim-key"))
        page.get_by_label("Your key for this gateway").fill(key)
        agree(page)
        assert then in page.locator("main").inner_text()
    page.get_by_label("Your token for keyed").fill(f" {token} ")
    agree(page)
    assert who(gateway, "keyed", key="kim-key") == "kim"
    assert_nowhere([token, "kim-key"], gateway)


def test_a_typo_can_be_mended_on_the_same_page_and_a_long_name_fits_a_phone(gateway, browser):
    user = "firstname.middlename.lastname_contractor@subsidiary.example.com"
    page = browser.new_page(viewport={"width": 390, "height": 700})
    page.goto(link(gateway, "keyed", user=user))
    for typo, said, right in (("app-ke", "not known", "app-key"), ("pat", "6 to", pat("lee"))):
        page.locator("[name=secret]").fill(typo)
        agree(page)
        assert said in page.get_by_role("alert").inner_text()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.locator("[name=secret]").fill(right)
        agree(page)
    assert who(gateway, "keyed", user=user) == "lee"
    page.reload()
    assert page.locator("h1").inner_text() == "This step has expired"


def test_another_sites_form_cannot_sign_a_browser_in_with_its_key(gateway):
    url = link(gateway, "api", user="eve")
    eve, victim = Visitor("eve"), Visitor("victim")
    victim.open(url)  # so that it has a cookie of its own
    page = victim.fill_in(eve.open(url), "app-key")
    assert page.next_request.url.path == "/sign-in/refused"


@pytest.mark.parametrize("until", ["/auth", "/callback"])
def test_a_forwarded_authorization_url_or_callback_connects_nothing(gateway, until):
    eve, victim = Visitor("eve", "app-key"), Visitor("victim")
    url = eve.open(link(gateway, "api", user="eve"), until)
    callback = url if until == "/callback" else victim.open(url, "/callback")
    assert victim.open(callback).url.path == "/sign-in/refused"
    assert eve.open(callback).status_code == 403  # even if it is handed back
    assert who(gateway, "api", user="eve") == "auth_required"


def test_a_forwarded_sign_in_proves_nothing(gateway, company):
    token = company.token_of("cat", gateway.url)
    eve, cat = Visitor("eve"), Visitor("cat")
    callback = cat.open(eve.open(link(gateway, "api", key=token), "/auth"), "/callback")
    assert [one.open(callback).status_code for one in (cat, eve)] == [403, 403]
    assert who(gateway, "api", key=token) == "auth_required"


@pytest.mark.parametrize("change", ["plugin", "issuer", "no issuer", "denied"])
def test_an_answer_counts_only_from_the_issuer_that_was_asked(gateway, change):
    dan = Visitor("dan", "app-key")
    url = dan.open(link(gateway, "modern", user="dan"), "/callback")
    changed = {
        "plugin": url.copy_with(path="/connect/api/callback"),
        "issuer": url.copy_set_param("iss", "https://other.test"),
        "no issuer": url.copy_remove_param("iss"),
        "denied": url.copy_remove_param("code").copy_set_param("error", "<b>access_denied"),
    }[change]
    page = dan.open(changed)
    assert (page.status_code, "<b>" in page.text) == (403, False)
    assert {who(gateway, plugin, user="dan") for plugin in ("modern", "api")} == {"auth_required"}


def test_a_link_names_no_one_and_fits_only_its_plugin(gateway):
    url = link(gateway, "api", user="someone@example.com")
    assert "someone" not in url
    for changed in (url.replace("/api?", "/modern?"), url[:-4], url.partition("?")[0], url + "é"):
        assert Visitor("x").open(changed).status_code == 400


def test_an_application_with_a_managed_key_is_asked_too(gateway):
    key = gateway.http.post("/api/v1/keys", json={"name": "later"}).json()["key"]
    asked = Visitor("fay").open(link(gateway, "api", key=key, user="fay"), "/confirm")
    assert asked.params["plugin"] == "api"


def test_an_application_vouches_for_its_user(gateway):
    def confirmed(visitor, user):
        """What the application's page does, for the user who is signed in there."""
        asked = visitor.open(link(gateway, "api", key="chat-key", user="fay"), "/confirm").params
        assert (asked["tenant"], asked["plugin"]) == ("1", "api")
        body = {"state": asked["state"], "context": {"user_id": user}}
        path = "/v1/connections/api/confirm"
        return asked["state"], gateway.http.post(path, json=body, headers=bearer("chat-key"))

    fay, eve = Visitor("fay"), Visitor("eve")
    assert confirmed(eve, "eve")[1].status_code == 403
    state, forwarded = confirmed(eve, "fay")  # eve has sent fay the application's page
    assert fay.open(forwarded.json()["url"]).status_code == 403
    state, _ = confirmed(eve, "fay")
    assert eve.open(f"{gateway.url}/sign-in/callback?state={state}&code=").status_code == 403
    assert who(gateway, "api", key="chat-key", user="fay") == "auth_required"

    assert fay.open(confirmed(fay, "fay")[1].json()["url"]).status_code == 200
    assert who(gateway, "api", key="chat-key", user="fay") == "fay"
    assert who(gateway, "api", key="app-key", user="fay") == "auth_required"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_an_mcp_client_is_sent_to_the_link(gateway, company, mode):
    headers, visits = bearer(company.token_of(mode, gateway.url)), []

    async def visit_later(context, question):
        visits.append(asyncio.create_task(asyncio.to_thread(Visitor(mode).open, question.url)))
        return ElicitResult(action="accept")

    async def use():
        async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http:
            transport = streamable_http_client(f"{gateway.url}/mcp", http_client=http)
            async with Client(transport, mode=mode, elicitation_callback=visit_later) as client:
                if mode == "legacy":
                    with pytest.raises(MCPError) as raised:
                        await client.call_tool("modern__whoami")
                    assert raised.value.code == -32042
                    Visitor(mode).open(raised.value.data["elicitations"][0]["url"])
                return await client.call_tool("modern__whoami")

    result = in_background(asyncio.run, use()).result()  # the browser has this thread's loop
    assert (result.content[0].text, len(visits)) == (mode, int(mode == "auto"))


def test_a_model_is_told_where_to_send_its_user(gateway):
    calls = [
        {"id": "1", "type": "function", "function": {"name": "api__whoami", "arguments": "{}"}}
    ]
    body = {"tool_calls": calls, "context": {"user_id": "gus"}}
    text = gateway.http.post("/v1/tools/execute", json=body, headers=bearer("app-key")).text
    url = re.search(r"For the user: Open (\S+) to connect your account at api", text)[1]
    Visitor("gus", "app-key").open(url)
    assert call(gateway, "api", user="gus").json()["result"] == "gus"


def test_check_and_lock_read_the_tools_by_the_operators_connection(gateway):
    checked = gateway.cli("check")
    assert (checked.returncode, "is down" in checked.stdout + checked.stderr) == (0, False)
    assert "whoami" in gateway.cli("lock", "--check").stdout.partition("modern")[2]


def test_on_its_own_machine_a_browser_needs_no_key(vendor, start_gateway):
    gateway = start_gateway(
        vendor.plugin("api", PER_USER | CLIENT), vendor.plugin("modern", PER_USER)
    )
    gateway.wait_for("api")
    for_a_user = gateway.call("whoami", plugin="api", context={"user_id": "ann"})
    assert "Your key" in Visitor("bob").open(for_a_user.json()["error"]["data"]["url"]).text
    Visitor("me").open(gateway.call("whoami", plugin="api").json()["error"]["data"]["url"])
    assert gateway.result("whoami", plugin="api") == "me"
    gateway.wait_until(
        lambda: "set `credentials.list_as`" in gateway.capability("modern")["reason"]
    )


def test_users_sign_in_by_the_client_that_the_operator_has_registered(
    company, vendor, start_gateway
):
    port = free_port()
    gateway = start_gateway(
        vendor.plugin("api", PER_USER | CLIENT),
        server={"port": port, "public_url": f"http://127.0.0.1:{port}"},
        auth={"oidc": [{"issuer": company.url, "allow": "*", "scopes": ["tools"], **CLIENT}]},
    )
    token, ida = company.token_of("ida", gateway.url), Visitor("ida")
    at_the_issuer = ida.open(link(gateway, "api", key=token), "/auth")
    assert at_the_issuer.params["client_id"] == "gateway"
    ida.open(at_the_issuer)
    assert who(gateway, "api", key=token) == "ida"


def test_a_later_holder_of_a_managed_keys_name_gets_neither_its_link_nor_its_account(gateway):
    def new_key():
        return gateway.http.post("/api/v1/keys", json={"name": "temp"}).json()["key"]

    first = new_key()
    url = link(gateway, "api", key=first)
    Visitor("first", first).open(url)
    assert who(gateway, "api", key=first) == "first"
    gateway.http.delete("/api/v1/keys/temp").raise_for_status()
    second = new_key()
    assert [Visitor("x", key).open(url).status_code for key in (first, second)] == [401, 403]
    assert who(gateway, "api", key=second) == "auth_required"


def test_behind_https_no_other_host_can_set_the_cookie(vendor, start_gateway):
    public = "https://tools.test/cordis"  # never opened: its proxy is played here
    plugin = vendor.plugin("api", PER_USER | {"header": "x-key"})
    gateway = start_gateway(plugin, server={"public_url": public}, auth={"keys": KEYS})
    page = gateway.http.get(link(gateway, "api", key="kim-key").removeprefix(public))
    cookie, *attributes = page.headers["set-cookie"].split("; ")
    assert cookie.startswith("__Host-")
    assert set(attributes) == {"Path=/", "HttpOnly", "SameSite=Lax", "Secure"}
    assert f'action="{public}/sign-in/callback"' in page.text
    form = {"state": re.search('value="(.*?)"', page.text)[1], "secret": "kim-key"}
    page = gateway.http.post("/sign-in/callback", data=form, headers={"cookie": f"a=b; {cookie}"})
    assert "Your token for api" in page.text


@pytest.mark.parametrize("registration", ["open", "absent", "refused"])
def test_an_issuer_that_registers_no_client_reads_the_gateways_document(
    vendor, issuer, start_gateway, registration
):
    """For signing in, and for the backend."""
    public = "https://tools.test"  # never opened: its proxy is played here

    class Proxy(httpx.HTTPTransport):
        def handle_request(self, request):
            is_ours = request.url.host == "tools.test"
            url = gateway.url + request.url.raw_path.decode() if is_ours else request.url
            passed = httpx.Request(
                request.method, url, headers=request.headers, content=request.read()
            )
            return super().handle_request(passed)

    issuer.control(registration={"open": 1, "absent": 0, "refused": -1}[registration])
    gateway = start_gateway(
        vendor.plugin("modern", PER_USER, headers={"Authorization": "Bearer pat-lister-0"}),
        server={"public_url": public},
        auth={"oidc": [{"issuer": issuer.url, "allow": "*", "scopes": ["tools"]}]},
    )
    issuer.control(documents=gateway.port)
    token, una = issuer.token_of("una", public), Visitor("una")
    una.http = httpx.Client(transport=Proxy(), trust_env=False, timeout=60)
    page = una.open(link(gateway, "modern", key=token))
    assert "<h1>Connected" in page.text, page.text
    grants = issuer.grants("authorization_code")[-2:]
    documents = [f"{public}/{path}/client.json" for path in ("sign-in", "connect/modern")]
    assert ([grant["client_id"] for grant in grants] == documents) == (registration != "open")
    vendor.revoke(grants[-1]["answer"]["access_token"])  # so that the call needs a refresh
    assert who(gateway, "modern", key=token) == "una"
