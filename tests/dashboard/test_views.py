"""The dashboard in a real browser."""

import json
import re

import pytest

from tests.support.browser import give_key, next_update
from tests.support.gateway import TOOLBOX, kind
from tests.support.metrics import Metrics
from tests.telemetry.conftest import HTML

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture(scope="module")
def shop(start_shop):
    return start_shop()


def test_a_breaker_is_tripped_seen_and_traced(shop, page):
    city = f"bad {HTML}"
    page.goto(f"{shop.url}/ui#/call?plugin=weather&method=forecast")
    expect(page.get_by_label("Params")).to_have_value(re.compile("Lyon"))
    page.get_by_label("Params").fill(json.dumps({"city": city}))
    for answer in ("HTTP 502", "HTTP 502", "HTTP 503"):
        page.get_by_role("button", name="Send").click()
        expect(page.locator(".outcome")).to_contain_text(answer)

    page.keyboard.press("2")
    expect(page.get_by_role("row").filter(has_text=f"weather.{city}")).to_contain_text("open")
    expect(page.locator(".chip.bad")).to_have_text("forecastopen")

    page.keyboard.press("3")
    branch = page.locator(".tree > details").filter(has_text="circuit_open")
    branch.locator("summary").first.click()
    next_update(page)  # leaves it unfolded
    expect(branch).to_contain_text(re.compile("circuit_open.*weather.*forecast"))
    branch.get_by_role("link").click()
    expect(page.locator(".waterfall")).to_contain_text("The circuit is open")


def test_the_heat_map_is_live(start_shop, page):
    shop = start_shop()  # whose `sleep` nobody has called
    page.goto(f"{shop.url}/ui/")
    expect(page.locator(".concerns")).to_contain_text("broken")
    page.keyboard.press("/")
    page.keyboard.type("SLEEP")
    expect(page.get_by_text("No method matches")).to_be_visible()
    shop.result("sleep", {"ms": 350})
    next_update(page)
    row = page.get_by_role("row").filter(has_text="toolbox / sleep")
    row.locator(".heat4, .heat5, .heat6").hover()
    expect(page.get_by_role("tooltip")).to_contain_text("1 call, 0 errors")
    expect(page.get_by_label("Filter methods")).to_be_focused()


def test_a_pipeline_shows_its_bottleneck_and_a_run(shop, page):
    page.goto(f"{shop.url}/ui#/pipelines")
    expect(page.get_by_text("It has not run yet")).to_be_visible()
    shop.http.post("/api/v1/pipelines/briefing/run", json={}).raise_for_status()
    next_update(page)
    expect(page.locator(".node")).to_have_count(4)
    expect(page.locator(".graph path")).to_have_count(3)
    expect(page.locator(".node.bottleneck")).to_contain_text(
        re.compile(r"P95[\d.]+ m?sCPU\d+%Memory\d+ MB")
    )
    rows = page.locator(".waterfall .row")
    expect(rows.filter(has_text="never")).to_contain_text("skipped")
    slow, join = (
        rows.filter(has_text=n).locator(".track i").bounding_box() for n in ("slow", "join")
    )
    assert join["x"] >= slow["x"] + slow["width"] - 1


def test_a_call_keeps_big_numbers_and_explains_bad_input(shop, page):
    page.goto(f"{shop.url}/ui#/call")
    page.get_by_label("Method").select_option(label="toolbox/add")
    expect(page.get_by_label("Params")).to_have_value(re.compile('"b"'))
    for params, answer in [
        (f'{{"a": {2**64 + 1}, "b": 2}}', f'"sum": {2**64 + 3}'),
        ('{"a": 1', "Params is not JSON"),
        ('{"a": 1}', "Suggestion: add 'b'"),
    ]:
        page.get_by_label("Params").fill(params)
        page.keyboard.press("Control+Enter")
        expect(page.locator(".outcome")).to_contain_text(answer)
    page.get_by_role("link", name="See its trace").click()
    expect(page.locator(".waterfall")).to_contain_text("toolbox/add")


def test_a_policy_edit_asks_for_the_key_and_takes_effect(shop, page):
    def save(text):
        page.get_by_label("Timeout (ms)").fill(text)
        page.get_by_role("button", name="Save changes").click()

    page.goto(f"{shop.url}/ui#/plugins")
    page.get_by_role("link", name="toolbox").click()
    page.get_by_role("link", name="Policy").click()
    page.get_by_label("Applies to").select_option("sleep")
    save("50")
    give_key(page, "wrong")
    expect(page.get_by_role("dialog")).to_contain_text("not known")
    give_key(page, (shop.data_dir / "admin.key").read_text())
    expect(page.get_by_text("Saved.")).to_be_visible()
    assert kind(shop.call("sleep", {"ms": 300})) == "timeout"

    save("soon")
    expect(page.locator(".notice.bad")).to_contain_text("Timeout (ms): expected")
    save("")
    expect(page.get_by_text("Saved.")).to_be_visible()
    assert shop.result("sleep", {"ms": 300}) == {"slept": 300}


def test_scaling_starts_from_the_file_whatever_the_plugins_name(start_gateway, page):
    gateway = start_gateway({**TOOLBOX, "name": "工具", "scaling": {"max": 3}})
    page.goto(f"{gateway.url}/ui#/plugins?name=工具&tab=policy")
    expect(page.get_by_label("Most replicas")).to_have_attribute("placeholder", "3")
    page.get_by_label("Fewest replicas").fill("2")
    page.keyboard.press("Enter")
    give_key(page, (gateway.data_dir / "admin.key").read_text())
    gateway.wait_for("工具", replicas=2)
    next_update(page)
    expect(page.get_by_role("row").filter(has_text="ready")).to_have_count(2)


def test_a_plugins_words_stay_text_and_its_faults_are_explained(shop, page):
    page.goto(f"{shop.url}/ui#/plugins?name=weather")
    expect(page.locator(".description")).to_have_text(HTML)
    expect(page.get_by_role("cell", name=HTML)).to_be_visible()
    expect(page.locator("main img, main b")).to_have_count(0)
    page.goto(f"{shop.url}/ui#/plugins?name=broken")
    expect(page.locator(".notice.bad")).to_contain_text("not a valid JSON Schema")


def test_an_empty_gateway_that_needs_a_key_and_then_stops(start_gateway, page):
    key = "k" * 32
    gateway = start_gateway({"auth": {"keys": [{"name": "ops", "key": key, "admin": True}]}})
    page.goto(f"{gateway.url}/ui")
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Enter a key").click()
    give_key(page, key)
    expect(page.get_by_text("No plugins yet")).to_be_visible()
    for name, text in {
        "Breakers": "Every circuit is closed",
        "Errors": "unauthenticated",
        "Pipelines": "No pipelines yet",
        "Traces": "unauthenticated",
        "Callers": "(not let in)",
        "Drift": "No answer has differed",
        "Changes": "No tool has changed",
        "Runs": "No runs yet",
        "Try a call": "Nothing can be called yet",
    }.items():
        page.get_by_role("link", name=name).click()
        expect(page.locator("main")).to_contain_text(text)
    gateway.stop()
    page.clock.fast_forward(2000)
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")


def test_the_page_is_served_under_a_strict_policy(shop):
    policy = shop.http.get("/ui").headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    for path in ("/ui/..%2Fui.py", "/ui/none.js", "/api/v1/dashboard/pipeline?id=none"):
        assert shop.http.get(path).status_code == 404
    for path in ("traffic?range=1y", "contract", "audited?id=x", "circuits?page=-1"):
        assert shop.http.get(f"/api/v1/dashboard/{path}").status_code == 400


def test_gpu_figures_show_where_they_are_reported(start_gateway, fake_plugin, page, tmp_path):
    first, second, plain = fake_plugin(), fake_plugin(), fake_plugin()
    first.health["metrics"] = {"gpu_percent": 98, "gpu_mem_mb": 2048, "gpu_mem_free_mb": 512}
    second.health["metrics"] = {"gpu_usage_percent": 40, "gpu_mem_mb": 1024, "gpu_mem_free_mb": "?"}
    for plugin in (first, second):
        plugin.health["metrics"] |= {"cpu_usage": 160, "mem_rss": 400}
    nodes = [{"id": "diarize", "capability": "model/work"}]
    (tmp_path / "p.yaml").write_text(json.dumps({"pipeline_id": "p", "nodes": nodes}))
    model = {"name": "model", "endpoints": [first.url, second.url]}
    gateway = start_gateway(model, plain.entry("plain"), pipelines=["p.yaml"])
    gateway.wait_for("model", replicas=2)
    gateway.wait_for("plain")

    metrics, own = Metrics(gateway), {"replica": f"127.0.0.1:{first.port}"}
    assert metrics("replica_gpu_usage_ratio", **own) == 0.98
    assert metrics("replica_gpu_memory_bytes") == 3 << 30
    assert metrics("replica_gpu_memory_free_bytes") == 512 << 20
    assert not [s for s in metrics.samples if "gpu" in s.name and s.labels["plugin"] == "plain"]

    page.goto(f"{gateway.url}/ui#/plugins")
    expect(page.get_by_role("row").filter(has_text="model")).to_contain_text("98%3.0 GB512 MB")
    page.get_by_role("link", name="plain").click()
    expect(page.get_by_role("columnheader", name="Replica", exact=True)).to_be_visible()
    expect(page.get_by_role("columnheader", name="GPU")).to_have_count(0)
    page.keyboard.press("4")
    expect(page.locator(".node")).to_contain_text("CPU320%Memory800 MBGPU98%")
