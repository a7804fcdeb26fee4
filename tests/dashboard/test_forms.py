"""In a real browser: the form for trying a call, on both its pages, and the policy form."""

import json
import re
import threading

import pytest

from cordis_runtime.ports import free_port
from tests.dashboard.conftest import HTML, NUMBERS, obey
from tests.support.browser import double_click, give_key, keep_key, next_update
from tests.support.nginx import nginx_command
from tests.support.upstreams import ScriptedMcp, tool

expect = pytest.importorskip("playwright.sync_api").expect

LINKS = {"ui": "#/call?plugin=lab&method={}", "docs": "#lab__{}"}


@pytest.fixture(params=LINKS)
def open_form(request, lab, page):
    return lambda name: page.goto(f"{lab.url}/{request.param}{LINKS[request.param].format(name)}")


def send(page, params=None):
    if params is not None:
        page.get_by_label("Params").fill(json.dumps(params))
    page.get_by_role("button", name="Send").click()


def save(page, **fields):
    for label, text in fields.items():
        page.get_by_label(re.compile(f"^{label}")).fill(text)
    page.get_by_role("button", name="Save changes").click()


@pytest.fixture
def open_policy(lab, page):
    keep_key(page, (lab.data_dir / "admin.key").read_text().strip())
    yield lambda query: page.goto(f"{lab.url}/ui#/plugins?tab=policy&{query}")
    lab.patch("lab", {"methods": None, "timeout_ms": None}).raise_for_status()


def test_lists_of_long_numbers_stay_exact(open_form, page, lab_plugin):
    open_form("order")
    expect(page.get_by_role("row").filter(has_text="ids")).to_contain_text(str(2**64 + 1))
    open_form("work")
    expect(page.locator(".notice.warn")).to_have_count(0)
    send(page, {"ids": NUMBERS})
    expect(page.locator(".outcome")).to_contain_text("HTTP 200")
    assert json.loads(page.locator(".outcome pre").text_content())["result"] == {"ids": NUMBERS}
    assert lab_plugin.hits[-1].params == {"ids": NUMBERS}


def test_nested_enum_and_optional_params_and_the_context_are_told(open_form, page):
    open_form("order")
    for name, cells in {
        "address.street": ["address.street required", "string", HTML],
        "size": ["size", '"small" | "large"', ""],
        "note": ["note", "string | null", ""],
        "gifts": ["gifts", "array of object", ""],
        "gifts[].street": ["gifts[].street required", "string", HTML],
    }.items():
        row = page.get_by_role("row").filter(has=page.get_by_text(name, exact=True))
        expect(row.locator("td")).to_have_text(cells)
    assert json.loads(page.get_by_label("Context").input_value()) == {"user_id": ""}
    send(page)
    expect(page.locator(".outcome")).to_contain_text("HTTP 200")


def test_each_method_keeps_its_own_params_and_answer(open_form, page, lab_plugin, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(lab_plugin, "answer", lambda p: release.wait(60) if "slow" in p else p)
    open_form("work")
    send(page, {"slow": True})
    expect(page.locator(".outcome")).to_contain_text("Waiting")
    open_form("other")
    expect(page.locator(".outcome")).to_contain_text("The answer will show here")
    send(page, {"quick": 1})
    expect(page.locator(".outcome")).to_contain_text('"quick": 1')
    with page.expect_response("**/call"):
        release.set()
    expect(page.locator(".outcome")).to_contain_text('"quick": 1')
    page.go_back()
    expect(page.get_by_label("Params")).to_have_value('{"slow": true}')
    expect(page.locator(".outcome")).to_contain_text('"result": true')


def test_a_double_click_sends_once_and_a_lost_answer_may_have_run(open_form, page, lab_plugin):
    open_form("order")
    before = len(lab_plugin.hits)
    double_click(
        page,
        page.get_by_role("button", name="Send"),
        lambda: expect(page.locator(".outcome")).to_contain_text("HTTP 200"),
    )
    assert len(lab_plugin.hits) == before + 1

    page.route("**/call", lambda route: (route.fetch(), route.abort()))
    send(page)
    expect(page.locator(".outcome")).to_have_text("No answer came. The call may have run.")
    assert len(lab_plugin.hits) == before + 2


def test_a_link_to_an_absent_method_opens_no_other(open_form, page):
    open_form("absent")
    expect(page.locator(".empty")).to_contain_text("absent")
    expect(page.get_by_role("button", name="Send")).to_have_count(0)


def test_nothing_can_be_sent_without_its_contract(lab, page):
    page.goto(f"{lab.url}/ui#/call?plugin=lab&method=work")
    expect(page.get_by_label("Params")).to_be_visible()
    page.route("**/contract?*order", lambda route: route.abort())
    page.get_by_label("Method").select_option(label="lab/order")
    expect(page.get_by_text("Its contract could not be loaded")).to_be_visible()
    expect(page.get_by_role("button", name="Send")).to_have_count(0)
    page.unroute_all()
    next_update(page)
    expect(page.locator(".description")).to_have_text(HTML)


def test_an_open_form_follows_its_contract_less_what_is_fixed(start_gateway, fake_plugin, page):
    schema = {"type": "object", "properties": {"a": {}, "b": {}, "tenant": {}}}
    plugin = fake_plugin(obey, description="old", examples=[{"a": 1}], input_schema=schema)
    gateway = start_gateway(plugin.entry(methods={"work": {"fixed": {"tenant": "ours"}}}))
    page.goto(f"{gateway.url}/ui#/call?plugin=fake&method=work")
    page.get_by_label("Context").fill('{"kept": 1}')
    plugin.contract |= {"description": "new", "examples": [{"b": 2, "tenant": "any"}]}
    gateway.reload().raise_for_status()
    next_update(page)
    expect(page.locator(".description")).to_have_text("new")
    expect(page.get_by_label("Params")).to_have_value(re.compile('"b"'))
    expect(page.get_by_label("Context")).to_have_value('{"kept": 1}')
    expect(page.get_by_label("Context")).to_be_focused()
    expect(page.locator(".fields code")).to_have_text(["a", "b"])
    send(page)
    expect(page.locator(".outcome")).to_contain_text('"tenant": "ours"')


def test_an_open_policy_form_follows_the_gateway_and_keeps_what_is_typed(lab, page, open_policy):
    open_policy("name=lab")
    page.get_by_label("Retries").fill("1")
    lab.patch("lab", {"timeout_ms": 4321}).raise_for_status()
    next_update(page)
    expect(page.get_by_label("Timeout (ms)")).to_have_value("4321")
    expect(page.get_by_label("Retries")).to_have_value("1")


def test_a_fallback_is_applied_or_refused(lab, page, open_policy):
    open_policy("name=lab&method=always_covered")
    save(page, Fallbacks='[{"plugin": "toolbx"}]')
    expect(page.locator("form .notice.bad")).to_contain_text(
        re.compile("Fallbacks.*'toolbx'.*'toolbox'")
    )
    assert lab.result("always_covered", {"fail": True}) == {}
    save(page, Fallbacks='{"cache": {}}')
    expect(page.get_by_text("Saved.")).to_be_visible()
    expect(page.get_by_label("Fallbacks")).to_have_value('[{"cache":{}}]')
    open_policy("name=lab&method=order")
    save(page, Fallbacks='{"cache": {}}')
    expect(page.locator("form .notice.bad")).to_contain_text("only an idempotent method is cached")


def test_limits_are_set_and_removed_and_a_refusal_names_the_field(lab, page, open_policy):
    def overrides():
        return lab.http.get("/api/v1/capabilities/lab/config").json()["overrides"]

    open_policy("name=lab&method=work")
    for label, text in {"Cooldown": "soon", "Queue length": "3"}.items():
        save(page, **{label: text})
        expect(page.locator("form .notice.bad")).to_contain_text(re.compile(f"\\s{label}.*: "))
        expect(page.get_by_label(label)).to_have_attribute("aria-invalid", "true")
        page.get_by_label(label).fill("")
    save(page, Burst="9")
    expect(page.locator("form .notice.bad")).to_contain_text("Calls a second: this is needed")
    for fields, limit in [
        ({"Calls a second": "50", "Burst": "9"}, {"per_second": 50, "burst": 9}),
        ({"Burst": ""}, {"per_second": 50}),
    ]:
        save(page, **fields)
        expect(page.get_by_text("Saved.")).to_be_visible()
        assert overrides() == {"methods": {"work": {"rate_limit": limit}}}


def test_emptying_a_scaling_field_restores_the_files_value(page, open_policy):
    open_policy("name=toolbox")
    most = page.get_by_label("Most replicas")
    save(page, **{"Most replicas": "5", "Target P95": "900"})
    expect(most).to_have_attribute("placeholder", "5")
    expect(page.get_by_text("Saved.")).to_be_visible()
    save(page, **{"Most replicas": ""})
    expect(most).to_have_attribute("placeholder", "3")
    expect(page.get_by_label("Target P95")).to_have_value("900")


def test_both_pages_work_behind_nginx_with_a_prefix(lab, page, start_process, tmp_path):
    """By default nginx rewrites Host."""
    port = free_port()
    server = f"""server {{ listen 127.0.0.1:{port}; location /tools/cordis/ {{
        proxy_pass {lab.url}/; proxy_set_header X-Forwarded-For $remote_addr; }} }}"""
    base = start_process(nginx_command(tmp_path, server), port=port).url + "/tools/cordis"
    key = (lab.data_dir / "admin.key").read_text()
    requested = []
    page.on("request", lambda request: requested.append(request.url))

    page.goto(f"{base}/ui/#/plugins?name=wide&tab=policy")
    give_key(page, key)
    save(page, Retries="1")
    expect(page.get_by_text("Saved.")).to_be_visible()
    # A browser does not vouch for a page that it got by plain HTTP from another machine.
    page.route(
        "**/config", lambda route: route.fulfill(response=route.fetch(headers=unvouched(route)))
    )
    save(page, Retries="2")
    expect(page.locator("form .notice.bad")).to_contain_text("pass on the Host header")
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.get_by_role("link", name="Runs").click()
    expect(page.get_by_text("No runs yet")).to_be_visible()

    page.goto(f"{base}/docs#lab__work")
    give_key(page, key)
    send(page, {"a": 1})
    expect(page.locator(".outcome")).to_contain_text("HTTP 200")
    assert f"{base}/v1/tools/lab__work/call" in page.locator("details pre").first.text_content()
    assert all(url.startswith(base) for url in requested)


def unvouched(route):
    headers = route.request.all_headers()
    origin = "/".join(route.request.url.split("/")[:3])
    return {k: v for k, v in headers.items() if not k.startswith("sec-fetch")} | {"origin": origin}


def test_a_foreign_origin_is_still_refused(lab):
    def status(site, headers):
        headers = {"origin": "https://other.test", "sec-fetch-site": site, **headers}
        return lab.call("work", headers=headers).status_code

    assert [status(site, lab.admin) for site in ("cross-site", "same-site")] == [403, 403]
    assert (status("same-origin", {}), status("same-origin", lab.admin)) == (401, 200)


def test_a_call_that_needs_an_account_links_to_where_it_is_connected(start_gateway, page, request):
    server, port = ScriptedMcp(tools=[tool("read")]), free_port()
    request.addfinalizer(server.stop)
    gateway = start_gateway(
        server.entry(credentials={"type": "per_user"}),
        server={"port": port, "public_url": f"http://127.0.0.1:{port}"},
        auth={"keys": [{"name": "kim", "key": "kim-key"}]},
    )
    page.goto(f"{gateway.url}/docs#up__read")
    give_key(page, "kim-key")
    send(page)
    expect(page.locator(".outcome")).to_contain_text("auth_requiredHTTP 403")
    expect(page.get_by_role("dialog")).to_have_count(0)
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Connect the account").click()
    expect(opened.value).to_have_url(re.compile(f"^{gateway.url}/"))
    expect(opened.value.get_by_text("Your key for this gateway")).to_be_visible()
    headers = {"authorization": "Bearer kim-key"}
    body = {"token": "the-token-of-kim"}
    gateway.http.put("/v1/connections/up", json=body, headers=headers).raise_for_status()
    send(page)
    expect(page.locator(".outcome")).to_contain_text("HTTP 200")
