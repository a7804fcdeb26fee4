"""In a real browser: stored runs, and the decision on those that wait."""

import json
import re

import pytest

from cordis_runtime.ports import free_port
from tests.dashboard.conftest import HTML, obey
from tests.support.browser import (
    PHONE,
    card,
    double_click,
    give_key,
    keep_key,
    next_update,
    off_screen,
)
from tests.support.fake_plugin import FakePlugin
from tests.support.gateway import Gateway
from tests.support.nginx import nginx_command
from tests.support.runs import ENV, KEYS, decide, key_of, node, reached, submit

expect = pytest.importorskip("playwright.sync_api").expect

KEY = {entry["name"]: entry["key"] for entry in KEYS}
TWICE = [node("look", "free"), node("hold", "pay", "look"), node("ship", "pay", "hold")]
# As they are sent, and as they must be shown.
EXACT = {
    "letter": json.dumps("a" * 3000 + " " * 300 + "the end"),
    "account": str(2**64 + 1),
    "amount": "0.10000000000000000001",
    "file": r'"invoice\u202efdp.exe"',
    r"to\u200b": r'"a\u00a0b\udb40\udc41\u3164\n\"amount\": 1"',
    "note": json.dumps(HTML),
    "host": '"p\u0430y.test"',
}


@pytest.fixture(scope="module")
def plugin():
    plugin = FakePlugin(obey)
    yield plugin
    plugin.stop()


@pytest.fixture(scope="module")
def running_desk(tmp_path_factory, plugin):
    directory = tmp_path_factory.mktemp("desk")
    (directory / "twice.yaml").write_text(json.dumps({"pipeline_id": "twice", "nodes": TWICE}))
    plugins = [plugin.entry("pay", approval=True), plugin.entry("free")]
    config = {"auth": {"keys": KEYS}, "plugins": plugins, "pipelines": ["twice.yaml"]}
    gateway = Gateway(directory, config, key=KEY["app"])
    yield gateway
    gateway.stop()


@pytest.fixture
def desk(running_desk, plugin):
    """Each test starts with nothing waiting."""
    plugin.hits.clear()
    yield running_desk
    http, root = running_desk.http, key_of("root")
    for run in http.get("/v1/runs?status=waiting&limit=500", headers=root).json()["runs"]:
        http.delete(f"/v1/runs/{run['id']}", headers=root)


def open_as(page, desk, who, path):
    keep_key(page, KEY[who])
    page.goto(f"{desk.url}/ui#/{path}")


def button(page, name):
    return page.get_by_role("button", name=name)


def test_an_approver_sees_only_runs_and_approves_exactly_what_is_shown(desk, page, plugin):
    params = ", ".join(f'"{name}": {text}' for name, text in EXACT.items())
    body = f'{{"target": "pay", "params": {{{params}}}, "context": {{"user_id": "eve\\u202e"}}}}'
    run = desk.http.post("/v1/plugins/call", content=body).json()["run"]["id"]
    page.set_viewport_size(PHONE)
    page.goto(f"{desk.url}/ui#/plugins")
    give_key(page, KEY["app"])
    expect(page.get_by_role("dialog")).to_contain_text("This needs an admin or approver key")
    expect(page.locator(".live")).not_to_have_text("Live")
    give_key(page, KEY["ann"])
    page.get_by_role("link", name="pay/work").first.wait_for()
    expect(page.get_by_role("navigation", name="Views").get_by_role("link")).to_have_text(["Runs1"])
    assert off_screen(page) == []
    state = desk.http.get("/api/v1/dashboard/state", headers=key_of("ann")).json()
    assert state.keys() == {"version", "viewer", "waiting"}

    page.get_by_role("link", name="pay/work").first.click()
    values = page.locator(".values").first
    expect(values).to_contain_text("3,307 characters")
    names, texts = (values.locator(f"{tag} pre").all_text_contents() for tag in ("dt", "dd"))
    assert dict(zip(names, texts, strict=True)) == {f'"{k}"': v for k, v in EXACT.items()}
    assert names[-1] == '"letter"'
    assert values.evaluate(
        "(e) => [...e.querySelectorAll('pre')].every((p) => "
        "p.scrollHeight <= p.clientHeight && p.scrollWidth <= p.clientWidth)"
    )
    expect(page.locator(".approval dl").first).to_have_text(r"For the usereve\u202e")
    assert off_screen(page) == []
    expect(page.locator(".approval details").first).to_contain_text(r"p\u0430y.test")
    expect(page.get_by_text("Cancel this run")).to_have_count(0)

    button(page, "Approve").click()
    expect(page.get_by_text("You approved it.")).to_be_visible()
    reached(desk, run, "succeeded")
    [hit] = plugin.hits
    sent = json.loads(hit.body, parse_float=str)["params"]
    assert sent.items() >= json.loads(f"{{{params}}}", parse_float=str).items()
    next_update(page)
    expect(card(page, "Answer")).to_contain_text(EXACT["file"])
    expect(card(page, "Answer")).to_contain_text(EXACT["account"])


def test_a_double_click_decides_once_on_a_run_that_waits_twice(desk, page, plugin):
    run = submit(desk, "twice", headers=None)
    decisions = []
    page.on("request", lambda request: request.method == "POST" and decisions.append(request.url))
    open_as(page, desk, "ann", f"runs?id={run}")
    expect(page.locator(".approval h3")).to_have_text(["pay/work in the node hold"])
    expect(page.locator(".nodes tbody tr")).to_have_text([re.compile("^looksuccess")])

    def until_the_next_is_offered():
        reached(desk, run, "waiting")
        next_update(page)
        expect(button(page, "Show them")).to_be_visible()

    button(page, "Approve").hover()
    page.mouse.down(click_count=2)  # as if the first had been on a row of the list
    page.mouse.up(click_count=2)
    next_update(page)
    assert not decisions
    double_click(page, button(page, "Approve"), until_the_next_is_offered)
    assert len(decisions) == 1
    expect(page.get_by_text("You approved the earlier calls.")).to_be_visible()
    button(page, "Show them").click()
    expect(page.locator(".approval h3")).to_have_text(["pay/work in the node ship"])
    page.get_by_label("Reason").fill(HTML)
    page.keyboard.press("Enter")
    page.keyboard.press("Control+Enter")
    button(page, "Reject").click()
    expect(card(page, "Answer").locator(".notice")).to_contain_text(f"rejected the call: {HTML}")
    assert [url.rpartition("/")[2] for url in decisions] == ["approve", "reject"]
    assert [hit.params["tag"] for hit in plugin.hits] == ["look", "hold"]


def test_a_page_that_is_out_of_date_cannot_approve_other_calls(desk, page, plugin):
    run = submit(desk, "twice", headers=None)
    open_as(page, desk, "ann", f"runs?id={run}")
    expect(page.locator(".approval")).to_contain_text("hold")
    page.keyboard.press("p")
    expect(button(page, "Paused")).to_be_visible()
    page.wait_for_load_state("networkidle")
    decide(desk, run, who="root").raise_for_status()
    reached(desk, run, "waiting")
    button(page, "Approve").click()
    expect(page.locator(".notice.bad")).to_contain_text("other calls than those that were shown")
    expect(button(page, "Approve")).to_have_count(0)
    assert [hit.params["tag"] for hit in plugin.hits] == ["look", "hold"]


def test_very_many_params_are_still_shown_whole(desk, page):
    params = {f"k{n}": n for n in range(10_000)} | {"last": "\u202e"}
    open_as(page, desk, "ann", f"runs?id={submit(desk, 'pay', params)}")
    text = page.locator(".approval pre").first.text_content()
    assert text.isascii()
    assert json.loads(text) == params


def test_a_large_run_is_fetched_and_drawn_once_and_its_buttons_are_near(desk, page):
    params = {"text": "word \U0001f600" * 100_000, "rows": list(range(30_000))}
    run, fetched = submit(desk, "pay", params), []
    page.on("request", lambda request: request.url.endswith(f"runs/{run}") and fetched.append(1))
    page.set_viewport_size(PHONE)
    open_as(page, desk, "ann", f"runs?id={run}")
    assert button(page, "Approve").bounding_box()["y"] < 3 * PHONE["height"]
    copy = "(e) => (getSelection().selectAllChildren(e), String(getSelection()))"
    copied = [json.loads(value.evaluate(copy)) for value in page.locator(".values dd pre").all()]
    assert copied == [params["rows"], params["text"]]
    page.locator(".values dt pre").first.evaluate("(e) => e.append('as first drawn')")
    page.get_by_label("Reason").fill("too long")
    next_update(page)
    expect(page.locator(".values dt").first).to_contain_text("as first drawn")
    assert len(fetched) == 1

    desk.http.delete(f"/v1/runs/{run}").raise_for_status()
    next_update(page)
    expect(card(page, "Answer")).to_contain_text("The run was cancelled")
    expect(page.locator(".approval")).to_have_count(0)
    assert len(fetched) == 2


def test_a_run_that_is_slow_to_load_is_not_taken_for_a_silent_gateway(desk, page):
    run, held = submit(desk, "pay"), []
    page.route(f"**/v1/runs/{run}", lambda route: held.append(route))
    with page.expect_request(f"**/v1/runs/{run}"):
        open_as(page, desk, "ann", f"runs?id={run}")
    page.clock.fast_forward(20_000)
    expect(page.get_by_role("alert")).to_have_text("This view is slow to load.")
    held.pop().abort()
    page.unroute_all()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.clock.fast_forward(2000)
    expect(button(page, "Approve")).to_be_visible()


def test_the_loser_of_a_race_is_told_so_behind_nginx(desk, page, start_process, tmp_path):
    port = free_port()
    server = f"server {{ listen 127.0.0.1:{port}; location /a/b/ {{ proxy_pass {desk.url}/; }} }}"
    base = start_process(nginx_command(tmp_path, server), port=port).url + "/a/b"
    run = submit(desk, "pay")

    def after_the_other(route):
        decide(desk, run, who="bob").raise_for_status()
        reached(desk, run, "succeeded")
        route.continue_()

    page.route("**/reject", after_the_other)
    keep_key(page, KEY["ann"])
    page.goto(f"{base}/ui#/runs?id={run}")
    button(page, "Reject").click()
    expect(page.locator(".notice.bad")).to_contain_text("This rejection had no effect.")
    expect(card(page, "pay/work").locator(".badge")).to_have_text("succeeded")


def test_a_decision_that_the_gateway_could_not_confirm_may_have_been_made(desk, page):
    error = {"message": "The database is silent", "data": {"kind": "unavailable"}}
    page.route("**/approve", lambda route: route.fulfill(status=503, json={"error": error}))
    open_as(page, desk, "ann", f"runs?id={submit(desk, 'pay')}")
    button(page, "Approve").click()
    expect(page.locator(".notice")).to_have_text(re.compile("^It may have been done.*is silent"))


def test_the_other_views_outlast_the_database(start_gateway, postgres, postgres_url, plugin, page):
    gateway = start_gateway(
        plugin.entry(), database=postgres_url, env=ENV, auth={"keys": KEYS}, key=KEY["root"]
    )
    with postgres.outage(postgres_url):
        open_as(page, gateway, "root", "overview")
        expect(page.locator(".concerns")).to_contain_text("unknownApprovals")
    next_update(page)
    expect(page.locator(".concerns")).to_contain_text("all clear")


def test_a_browser_that_rounds_numbers_cannot_approve(desk, page):
    page.add_init_script("delete JSON.rawJSON")
    open_as(page, desk, "ann", f"runs?id={submit(desk, 'pay')}")
    expect(page.get_by_text("This browser rounds long numbers")).to_be_visible()
    expect(button(page, "Approve")).to_have_count(0)


def test_an_admin_finds_what_waits_in_rows_that_hold_still_and_cancels_it(desk, page):
    run = submit(desk, "pay")
    reached(desk, submit(desk, "free"), "succeeded")
    open_as(page, desk, "root", "overview")
    waiting = page.locator(".concerns li").filter(has_text="pay/work")
    expect(waiting).to_have_text(["waiting1 run to approvepay/work"])
    expect(page.locator(".tile").nth(2)).to_have_text("Errors0%0 calls")
    waiting.get_by_role("link").click()
    rows = page.locator(".steady tbody tr")
    expect(rows).to_have_text([re.compile(run[-8:])])
    rows.get_by_role("link").hover()
    submit(desk, "pay")
    next_update(page)
    expect(page.get_by_role("link", name="Waiting (2)")).to_be_visible()
    page.mouse.down()
    page.mouse.up()
    expect(page.locator(".facts")).to_contain_text(run)

    page.get_by_text("Cancel this run").click()
    button(page, "Cancel the run").click()
    expect(page.get_by_text("You cancelled it.")).to_be_visible()
    reached(desk, run, "cancelled")
    page.locator(".facts a").click()
    expect(page.locator(".waterfall .badge")).to_have_text(["waiting"])
    page.keyboard.press("r")
    page.get_by_role("link", name="Cancelled").click()
    expect(rows.filter(has_not_text="cancelled")).to_have_count(0)
    expect(rows.first).to_contain_text(run[-8:])
    page.goto(f"{desk.url}/ui#/runs?id={'0' * 32}")
    expect(page.get_by_text("There is no such run")).to_be_visible()


def test_older_runs_are_on_further_pages(desk, page):
    oldest, *_ = [submit(desk, "pay") for _ in range(101)]
    open_as(page, desk, "ann", "runs?status=waiting")
    expect(page.locator(".alerts")).to_have_text("99+")
    page.get_by_role("link", name="Older").click()
    page.get_by_role("link", name="Newest").wait_for()
    page.get_by_role("link", name="Older").click()
    expect(page.locator("tbody tr")).to_have_text([re.compile(oldest[-8:])])

    page.locator("tbody a").click()
    button(page, "Reject").click()
    expect(page.get_by_text("You rejected it.")).to_be_visible()
    expect(page.get_by_role("link", name="Waiting runs")).to_be_visible()
    page.go_back()
    expect(page.locator(".empty")).to_have_text("There are no older ones")

    page.goto(f"{desk.url}/ui#/runs?status=pending")
    expect(page.get_by_role("alert")).to_contain_text("must be one of")
    expect(page.locator(".live")).to_have_text("Live")


@pytest.mark.parametrize("path", ["ui#/call?plugin=pay&method=work", "docs#pay__work"])
def test_the_form_follows_a_call_that_waits(desk, page, plugin, path):
    page.goto(f"{desk.url}/{path}")
    give_key(page, KEY["root"])
    page.get_by_label("Params").fill('{"sum": 7}')
    button(page, "Send").click()
    outcome = page.locator(".outcome")
    expect(outcome).to_contain_text(re.compile("waitingHTTP 202.*waits for someone else's"))
    run = json.loads(outcome.locator("pre").text_content())["run"]["id"]
    if path.startswith("ui"):
        page.get_by_role("link", name="See its run").click()
        button(page, "Approve").click()
        expect(page.get_by_role("dialog")).to_contain_text("their own call")
        page.keyboard.press("Escape")
        page.go_back()
    assert not plugin.hits
    decide(desk, run).raise_for_status()
    reached(desk, run, "succeeded", who="root")
    page.clock.fast_forward(2000)
    expect(outcome).to_contain_text(re.compile('^success.*"result": {\\s*"sum": 7', re.DOTALL))


def test_the_form_fetches_a_waiting_run_once_and_follows_it_past_an_outage(desk, page):
    fetched = []
    page.on("request", lambda request: "/v1/runs/" in request.url and fetched.append(1))
    page.goto(f"{desk.url}/docs#pay__work")
    give_key(page, KEY["app"])
    button(page, "Send").click()
    outcome = page.locator(".outcome")
    run = json.loads(outcome.locator("pre").text_content())["run"]["id"]
    page.clock.fast_forward(2000)
    expect(outcome).to_contain_text('"approval"')
    next_update(page, "run")
    assert len(fetched) == 1
    others = submit(desk, "pay", headers=key_of("root"))
    assert desk.http.get(f"/api/v1/dashboard/run?id={others}").status_code == 404

    outage = {"error": {"message": "No database", "data": {"kind": "unavailable"}}}
    page.route("**/run?*", lambda route: route.fulfill(status=503, json=outage))
    page.wait_for_timeout(50)
    page.clock.fast_forward(2000)
    expect(outcome).to_contain_text("Its state cannot be read: No database")
    page.unroute_all()
    desk.http.delete(f"/v1/runs/{run}").raise_for_status()
    page.clock.fast_forward(2000)
    expect(outcome).to_contain_text("The run was cancelled")
    assert len(fetched) == 2
