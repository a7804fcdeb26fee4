"""In a real browser: what the dashboard shows is so, and a failure can be found."""

import json
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cordis_harness.telemetry.traces import MAX_RECENT
from cordis_runtime.ports import free_port
from tests.dashboard.conftest import HTML, obey
from tests.support.browser import PHONE, card, give_key, next_update, off_screen
from tests.support.metrics import Metrics
from tests.support.processes import eventually, frozen

expect = pytest.importorskip("playwright.sync_api").expect


def run(gateway, pipeline, **input):
    return gateway.http.post(f"/api/v1/pipelines/{pipeline}/run", json={"input": input}).json()


def trace_of(response):
    return response.json()["meta"]["trace_id"]


def node_row(page, node):
    name = page.locator(".name", has_text=re.compile(f"^{node}"))
    return page.locator(".waterfall .row").filter(has=name)


def test_what_fails_or_falls_back_is_named_and_leads_to_its_errors(lab, page):
    page.goto(f"{lab.url}/ui")
    for n in range(4):
        lab.call("flaky", {"fail": n > 0})
        lab.call("always_covered", {"fail": True})
    next_update(page)
    concerns = page.locator(".concerns li")
    expect(concerns.filter(has_text="lab/flaky")).to_contain_text("75% failed")
    expect(concerns.filter(has_text="lab/always_covered")).to_contain_text("100% fell back")
    expect(page.get_by_text("all clear")).to_have_count(0)
    page.get_by_role("row").filter(has_text="lab / flaky").get_by_role("link", name="75%").click()
    expect(page.locator("main")).to_contain_text("Only lab/flaky")
    expect(page.locator(".total")).to_have_text("3 failed")


def test_a_rejected_pipeline_ends_the_all_clear(start_gateway, fake_plugin, page, tmp_path):
    plugin = fake_plugin()
    (tmp_path / "flow.yaml").write_text(
        "{pipeline_id: flow, nodes: [{id: a, capability: fake/work}]}"
    )
    gateway = start_gateway(plugin.entry(health_check={"interval_ms": 50}), pipelines=["flow.yaml"])
    page.goto(f"{gateway.url}/ui")
    expect(page.locator(".concerns")).to_contain_text("all clear")
    plugin.contract |= {"name": "renamed"}
    gateway.reload()
    eventually(lambda: gateway.http.get("/api/v1/pipelines").json()[0]["status"] == "REJECTED")
    next_update(page)
    expect(page.locator(".concerns")).to_contain_text("rejectedflow")


def test_many_refusals_end_the_all_clear(start_gateway, fake_plugin, page):
    gateway = start_gateway(fake_plugin().entry())
    gateway.call("absent")
    page.goto(f"{gateway.url}/ui")
    expect(page.locator(".concerns")).to_contain_text("all clear")
    for _ in range(11):
        gateway.call("work", headers={"authorization": "Bearer revoked"})
    next_update(page)
    expect(page.locator(".concerns li")).to_have_text(["refused12 requests100% reached no method"])


def test_among_200_methods_the_failing_and_the_slow_one_have_rows(lab, page):
    name = "customer_records.lookup_by_{:03}".format
    for n in [*range(198)] * 2:
        lab.result(name(n))
    lab.call(name(198), {"fail": True})
    lab.result(name(199), {"ms": 250})
    page.goto(f"{lab.url}/ui")
    for n in (198, 199):
        expect(page.get_by_role("rowheader", name=name(n))).to_be_visible()
    expect(page.get_by_role("rowheader")).to_have_count(60)


def test_the_bottleneck_is_the_slower_of_two_close_nodes(lab, page):
    """Both lie in one bucket of the metrics, and the faster has the slowest single call."""
    with ThreadPoolExecutor(15) as threads:
        replies = [*threads.map(lambda ms: run(lab, "close", ms=ms), [730] + [505] * 29)]
    p95 = {
        node: sorted(reply["nodes"][node]["duration_ms"] for reply in replies)[-2]
        for node in ("uneven", "steady")
    }
    slowest = [node for node in p95 if p95[node] > 0.92 * max(p95.values())]  # under load, both
    page.goto(f"{lab.url}/ui#/pipelines?id=close")
    expect(page.locator(".node.bottleneck strong")).to_have_text(re.compile("|".join(slowest)))


def test_a_listed_run_opens_after_a_flood_and_a_forgotten_one_says_so(lab, page):
    wanted = run(lab, "chain", fail=False)["meta"]["trace_id"]
    page.goto(f"{lab.url}/ui#/pipelines?id=chain")
    expect(page.locator(".footnote")).to_contain_text(wanted)
    page.get_by_role("button", name="Live").click()
    expect(page.get_by_role("button", name="Paused")).to_be_visible()
    unseen = run(lab, "chain", fail=False)["meta"]["trace_id"]
    for _ in range(MAX_RECENT):
        run(lab, "chain", fail=False)
    runs = page.get_by_role("navigation", name="Runs").get_by_role("link")
    runs.nth(1).click()
    expect(runs.first).not_to_have_attribute("aria-current", "page")
    expect(page.locator(".footnote")).to_contain_text(wanted)

    page.goto(f"{lab.url}/ui#/pipelines?id=chain&trace={unseen}&run={'0' * 16}")
    expect(page.get_by_text("This run is no longer kept")).to_be_visible()
    expect(page.locator(".waterfall")).to_have_count(0)
    page.get_by_role("link", name="Find it in the audit log").click()
    expect(page.get_by_role("row").filter(has_text="node second")).to_contain_text("success")


def test_pausing_keeps_what_is_on_the_page(lab, page):
    shown = trace_of(lab.call("work"))
    page.clock.pause_at(time.time() + 60)
    page.goto(f"{lab.url}/ui#/traces")
    expect(page.get_by_role("link", name=shown[:12])).to_be_visible()
    later = page.get_by_role("link", name=trace_of(lab.call("work"))[:12])
    page.get_by_role("button", name="Live").click()
    page.clock.run_for(10_000)
    page.wait_for_timeout(500)  # for an update that must not come
    expect(later).to_have_count(0)
    page.get_by_role("button", name="Paused").click()
    expect(later).to_be_visible()


def test_trace_rows_hold_still_under_the_focus(lab, page):
    wanted = trace_of(lab.call("work"))
    page.goto(f"{lab.url}/ui#/traces")
    page.get_by_role("link", name=wanted[:12]).focus()
    later = [trace_of(lab.call("work")) for _ in range(110)]
    next_update(page)
    expect(page.locator(":focus")).to_have_text(wanted[:12])
    page.locator(":focus").blur()
    next_update(page)
    expect(page.get_by_role("link", name=later[-1][:12])).to_be_visible()


def test_nodes_have_the_statuses_of_the_reply(lab, page):
    reply = run(lab, "chain", fail=True)
    statuses = {node: entry["status"] for node, entry in reply["nodes"].items()}
    assert statuses == {"first": "error", "second": "error", "covered": "fallback"}
    page.goto(f"{lab.url}/ui#/traces?id={reply['meta']['trace_id']}")
    for node, status in statuses.items():
        expect(node_row(page, node).locator(".badge")).to_have_text(status)


def test_every_node_has_a_bar_after_a_long_for_each(lab, page):
    reply = run(lab, "bulk", items=[*range(250)])
    page.goto(f"{lab.url}/ui#/pipelines?id=bulk")
    expect(node_row(page, "each")).to_contain_text("250 calls")
    each, last = (node_row(page, n).locator(".track i").bounding_box() for n in ("each", "last"))
    track = node_row(page, "last").locator(".track").bounding_box()
    share = reply["nodes"]["last"]["duration_ms"] / reply["meta"]["duration_ms"]
    assert last["width"] / track["width"] == pytest.approx(share, abs=0.1)
    assert last["x"] >= each["x"] + each["width"] - 1


def test_a_callers_own_breaker_and_every_tripped_key_can_be_seen(lab, page):
    lab.call("named", {"fail": True}, circuit_breaker_key=HTML)
    page.goto(f"{lab.url}/ui#/breakers")
    expect(page.get_by_role("row").filter(has_text=HTML)).to_contain_text("Only for local")
    for n in range(70):
        lab.call("keyed", {"id": f"{n:02}", "fail": True})
        lab.result("keyed", {"id": "fine"})  # or the whole method would open
    next_update(page)
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_role("cell", name="tenant.69")).to_be_visible()
    page.get_by_role("searchbox").fill("tenant.07")
    expect(card(page, "Tripped circuits").locator("tbody code")).to_have_text(["tenant.07"])


def test_it_is_live_only_while_the_gateway_answers(start_gateway, page):
    config = {"server": {"port": free_port()}}
    gateway = start_gateway(config)
    page.goto(f"{gateway.url}/ui")
    live = page.locator(".live")
    expect(page.get_by_text("No plugins yet")).to_be_visible()
    with frozen(gateway.pid):
        page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 1)
        page.clock.run_for(4000)
        expect(live).to_have_text("Not live", timeout=5000)  # well before the request gives up
    expect(live).to_have_text("Live")

    gateway.stop()
    page.clock.resume()
    page.clock.fast_forward(2000)
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    live.click()
    start_gateway(config, directory=gateway.directory)
    next_update(page)
    expect(live).to_have_text("Live")


def test_a_refusal_is_found_by_its_trace_id_and_a_run_by_its_node(lab, page):
    refusals = {
        "not_found": lab.call("absent"),
        "unauthenticated": lab.call("work", headers={"authorization": "Bearer wrong"}),
        "parse_error": lab.http.post("/v1/plugins/call", content="{"),
    }
    wanted = run(lab, "chain", fail=False)["meta"]["trace_id"]
    page.goto(f"{lab.url}/ui#/traces")
    for kind, response in refusals.items():
        page.get_by_role("searchbox").fill(f" {trace_of(response).upper()} ")
        expect(page.locator("tbody tr")).to_have_text([re.compile(kind)])
    page.get_by_role("searchbox").fill("lab/other second")
    page.get_by_role("link", name=wanted[:12]).click()
    expect(node_row(page, "second")).to_be_visible()


def test_a_failure_opens_from_the_audit_log_after_a_restart(start_gateway, fake_plugin, page):
    config = {"plugins": [fake_plugin(obey).entry()], "audit": {"segment_bytes": 4000}}
    gateway = start_gateway(config)
    failures = {
        "plugin_error": trace_of(gateway.call("work", {"fail": True})),
        "not_found": trace_of(gateway.call("absent")),
    }
    eventually(lambda: gateway.call("work") and list(gateway.data_dir.glob("audit/*.gz")))
    gateway.stop()
    gateway = start_gateway(config, directory=gateway.directory)
    page.goto(f"{gateway.url}/ui#/traces")
    for kind, trace_id in failures.items():
        page.get_by_role("searchbox").fill(trace_id)
        expect(page.locator("#audited tbody tr")).to_have_text([re.compile(kind)])
    page.get_by_role("searchbox").fill("f" * 32)
    expect(page.get_by_text("It is not in the audit log")).to_be_visible()


def test_drift_shows_with_its_reason_and_trace(lab, page):
    page.goto(f"{lab.url}/ui#/drift")
    drifted = lab.call("status", plugin="legacy")
    assert drifted.json()["meta"]["status"] == "success"
    for _ in range(2):
        lab.call("strict", {"status": HTML})
    next_update(page)
    expect(card(page, "lab/strict")).to_contain_text(re.compile("2 answers.*rejected"))
    expect(card(page, "legacy/status")).to_contain_text(re.compile("1 answer.*passed on.*status"))
    card(page, "legacy/status").get_by_role("link", name=trace_of(drifted)[:12]).click()
    expect(page.locator(".waterfall")).to_contain_text("legacy/status")
    page.keyboard.press("1")
    expect(page.locator(".concerns")).to_contain_text("driftslegacy/status")


def test_the_totals_equal_the_metrics_after_a_seeded_mix(
    start_gateway, fake_plugin, page, tmp_path
):
    plugin, draw = fake_plugin(obey, idempotent=True), random.Random(7)
    nodes = [
        {"id": n, "capability": f"{n}/work", "input_mapping": "$.input"}
        for n in ("plain", "covered")
    ]
    (tmp_path / "flow.yaml").write_text(json.dumps({"pipeline_id": "flow", "nodes": nodes}))
    keys = [{"name": "ops", "key": "ops", "admin": True}, {"name": HTML, "key": "app"}]
    entries = [
        plugin.entry("plain", retry_count=1, circuit_breaker={"failure_threshold": 10**6}),
        plugin.entry("covered", retry_count=0, fallback=[{"plugin": "plain"}, "empty"]),
    ]
    gateway = start_gateway(*entries, pipelines=["flow.yaml"], auth={"keys": keys}, key="ops")
    sent = []
    for _ in range(150):
        key, target = (
            draw.choice(["ops", "app", "app", "wrong"]),
            draw.choice(["plain", "covered", "flow", "absent"]),
        )
        headers, params = {"authorization": f"Bearer {key}"}, {"fail": draw.random() < 0.3}
        reply = gateway.call(None, params, target=target, headers=headers).json()
        sent.append((key, target, reply["meta"]["status"]))
    page.goto(f"{gateway.url}/ui")
    give_key(page, "ops")
    tiles = page.locator(".tile")
    expect(tiles).to_have_count(4)

    metrics = Metrics(gateway)
    errors, fallbacks = (
        int(metrics("plugin_calls_total", status=s)) for s in ("error", "fallback")
    )
    refused = int(metrics("refused_requests_total"))
    assert errors == metrics("plugin_errors_total") > 0
    expect(tiles.nth(0)).to_have_text(
        f"Calls{metrics('plugin_calls_total'):.0f}and {refused} refused"
    )
    expect(tiles.nth(2)).to_contain_text(f"%{errors} calls")
    expect(tiles.nth(3)).to_contain_text(f"%{fallbacks} calls")
    page.keyboard.press("3")
    failed_runs = int(metrics("pipeline_runs_total", status="error"))
    expect(page.locator(".total")).to_have_text(
        [
            f"{errors} failed, {fallbacks} fell back",
            re.compile(f"^{failed_runs} failed"),
            f"{refused} failed",
        ]
    )

    page.keyboard.press("8")
    page.get_by_role("link", name=HTML).click()
    own = [(target, status) for key, target, status in sent if key == "app"]
    absent = sum(target == "absent" for target, _ in own)
    cells = card(page, HTML).get_by_role("cell")
    expect(cells.nth(3)).to_have_text(str(len(own) - absent))
    expect(cells.last).to_have_text(str(absent))
    of_flow = card(page, "By tool").get_by_role("row").filter(has_text="flow").get_by_role("cell")
    expect(of_flow.nth(1)).to_have_text(str(sum(target == "flow" for target, _ in own)))
    expect(of_flow.nth(2)).to_contain_text(f"{own.count(('flow', 'error'))} (")
    assert not [s for s in metrics.samples if {"ops", HTML} & {*s.labels.values()}]


def test_nothing_is_off_screen_or_cut_short_on_a_phone(lab, page):
    key = "a-long-name-of-a-tenant"
    lab.call("keyed", {"id": key, "fail": True})
    lab.call("customer_records.lookup_by_198", {"fail": True})
    lab.call("picky", {"status": "?"})
    failed = run(lab, "chain", fail=True)["meta"]["trace_id"]
    page.set_viewport_size(PHONE)
    for path, awaited in {
        "ui#/overview": ".heatmap",
        "ui#/errors": ".tree",
        "ui#/pipelines?id=chain": ".waterfall",
        "ui#/plugins": "table",
        f"ui#/traces?id={failed}": ".waterfall",
        "ui#/plugins?name=lab&method=order": "dl",
        "ui#/plugins?name=lab&tab=policy": "form fieldset",
        "ui#/traces": ".steady",
        "ui#/call?plugin=lab&method=order": ".try",
        "ui#/callers": "td .bars",
        "ui#/drift": ".steady",
        "docs#lab__order": ".try",
        "ui#/breakers": ".chips",
    }.items():
        page.goto(f"{lab.url}/{path}")
        expect(page.locator(f"main:not([aria-busy]) {awaited}").first).to_be_visible()
        assert off_screen(page) == [], path
    page.get_by_role("searchbox").fill(key)
    assert page.locator("td code", has_text=key).bounding_box()["height"] < 25
