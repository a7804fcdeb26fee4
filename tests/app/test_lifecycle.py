"""Start, reload, PATCH and shutdown."""

import json
import signal
import sys
import threading

import httpx
import pytest

from tests.support.gateway import TOOLBOX, kind
from tests.support.processes import at_once, cordis, eventually, in_background, listens


def test_a_second_gateway_on_a_busy_port_exits_and_says_so(toolbox_gateway, tmp_path):
    (tmp_path / "harness.yaml").write_text(f"server: {{port: {toolbox_gateway.port}}}")
    done = cordis("serve", cwd=tmp_path)
    assert (done.returncode, "already in use" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "localhost:1"}, 200),
        ({"host": "[::1]"}, 200),
        ({"host": "evil.example"}, 403),
        ({"host": "127.0.0.1.evil.example"}, 403),
        ({"origin": "https://evil.example"}, 403),
        ({"origin": "null"}, 403),
        ({"x-forwarded-for": "127.0.0.1"}, 401),
        ({"authorization": "Bearer wrong"}, 401),
    ],
)
def test_only_local_callers_need_no_key(toolbox_gateway, headers, status):
    assert toolbox_gateway.call("echo", headers=headers).status_code == status


def test_changes_always_need_the_key(toolbox_gateway):
    assert toolbox_gateway.http.post("/api/v1/reload").status_code == 401
    assert (toolbox_gateway.data_dir / "admin.key").stat().st_mode & 0o077 == 0


def test_on_any_other_address_everything_needs_the_key(start_gateway, fake_plugin):
    gateway = start_gateway(fake_plugin().entry(), server={"host": "0.0.0.0"})
    assert (
        gateway.call("work").status_code == gateway.http.get("/health/plugins").status_code == 401
    )
    assert gateway.call("work", headers=gateway.admin).status_code == 200


def test_twenty_reloads_fail_no_call_even_when_processes_are_replaced(start_gateway):
    gateway, done = start_gateway(TOOLBOX), threading.Event()
    first = gateway.result("inspect")["pid"]
    slow = in_background(gateway.result, "sleep", {"ms": 4000})
    eventually(lambda: gateway.result("inspect")["counts"])

    def keep_calling(_):
        statuses = set()
        while not done.wait(0.005):
            statuses.add(gateway.call("total", {"result": {"total": 1}}).status_code)
        return statuses

    steady = in_background(at_once, keep_calling, range(4))
    for n in range(20):
        entry = {**TOOLBOX, "timeout_ms": 20_000 + n, "env": {"VERSION": str(n // 7)}}
        assert gateway.reload({"plugins": [entry]}).status_code == 200
    done.set()
    assert (steady.result(), slow.result()) == ([{200}] * 4, {"slept": 4000})
    assert gateway.result("inspect")["pid"] != first


def test_sighup_adds_and_removes_plugins(start_gateway, fake_plugin):
    plugin = fake_plugin()
    gateway = start_gateway(plugin.entry("old"))
    gateway.write_config({"plugins": [plugin.entry("new")]})
    gateway.popen.send_signal(signal.SIGHUP)
    gateway.wait_for("new")
    assert (kind(gateway.call(plugin="old")), gateway.result(plugin="new")) == ("not_found", {})


def test_a_bad_reload_names_its_cause_and_changes_nothing(start_gateway, fake_plugin):
    plugin = fake_plugin(output_schema={"type": "object"})
    gateway = start_gateway(plugin.entry())
    extra = plugin.entry("extra")
    for config, cause in (
        ("plugins: [", "harness.yaml:1"),
        ({"plugins": [extra, plugin.entry(timeout=1)]}, "timeout_ms"),
        ({"plugins": [extra, plugin.entry(fallback=[{"value": 1}])]}, "output schema"),
        ({"plugins": [extra, plugin.entry(fallback=[{"plugin": "fake"}])]}, "loop"),
        ({"plugins": [extra, plugin.entry(methods={"wrok": {}})]}, "did you mean 'work'"),
        ({"plugins": [extra], "server": {"port": 1}}, "restart"),
    ):
        response = gateway.reload(config)
        assert (response.status_code, cause in response.json()["error"]["message"]) == (400, True)
        assert list(gateway.http.get("/health/plugins").json()) == ["fake"]
        assert gateway.result("work") == {}


def test_the_timeout_from_the_file_then_from_patch_is_what_a_call_gets(
    start_gateway, fake_plugin, tmp_path
):
    plugin = fake_plugin(lambda _: plugin.hang())
    config = {"plugins": [plugin.entry(timeout_ms=400)]}

    def gets(gateway, timeout_ms):
        answer = gateway.call("work").json()
        told = json.loads(plugin.hits[-1].body)["params"]["timeout_ms"]
        assert answer["error"]["data"]["kind"] == "timeout"
        assert told <= timeout_ms <= answer["meta"]["duration_ms"] + 2

    gateway = start_gateway(config)
    gets(gateway, 400)
    assert (
        gateway.patch("fake", {"timeout_ms": 900}).json()["effective"]["work"]["timeout_ms"] == 900
    )
    gets(gateway, 900)
    for bad in (
        {"timeout_ms": 0},
        {"endpoint": "http://127.0.0.1:1"},
        {"fallback": [{"plugin": "none"}]},
    ):
        assert gateway.patch("fake", {"timeout_ms": 1} | bad).status_code == 400
    assert gateway.patch("absent", {}).status_code == 404
    gateway.stop()
    gateway = start_gateway(config, directory=tmp_path)
    gets(gateway, 900)
    gateway.patch("fake", {"timeout_ms": None})
    gets(gateway, 400)


def test_sigterm_finishes_and_records_the_calls_in_flight(start_gateway):
    gateway = start_gateway(TOOLBOX)
    slow = in_background(gateway.call, "sleep", {"ms": 2000})
    eventually(lambda: gateway.result("inspect")["counts"])
    gateway.popen.terminate()
    eventually(lambda: not listens(gateway.port))
    with pytest.raises(httpx.TransportError):
        gateway.call("echo")
    answer = slow.result().json()
    assert (answer["result"], gateway.popen.wait(30)) == ({"slept": 2000}, 0)
    records = "".join(file.read_text() for file in (gateway.data_dir / "audit").glob("*.jsonl"))
    assert answer["meta"]["trace_id"] in records


def test_a_reload_does_not_swap_a_working_plugin_for_one_that_cannot_start(start_gateway):
    gateway = start_gateway(TOOLBOX)
    failing = [sys.executable, "-c", "raise SystemExit(1)"]
    refused = gateway.reload({"plugins": [{**TOOLBOX, "command": failing}]})
    assert (refused.status_code, "status 1" in refused.text) == (400, True)
    assert gateway.result("echo") == {}


def test_a_stale_override_or_a_late_typo_is_logged_and_stops_nothing(
    start_gateway, fake_plugin, tmp_path
):
    plugin = fake_plugin()
    gateway = start_gateway(plugin.entry(), plugin.entry("backup"))
    assert gateway.patch("fake", {"fallback": [{"plugin": "backup"}]}).status_code == 200
    gateway.stop()
    gateway = start_gateway(plugin.entry(methods={"wrok": {}}), directory=tmp_path)
    eventually(lambda: all(m in gateway.output for m in ("no plugin 'backup'", "mean 'work'")))
    assert gateway.result("work") == {}


def test_a_call_that_outlasts_the_grace_is_told_that_it_may_have_run(start_gateway, fake_plugin):
    plugin = fake_plugin(lambda _: plugin.hang())
    gateway = start_gateway(plugin.entry(), server={"shutdown_grace_s": 0.1})
    call = in_background(gateway.call, "work")
    eventually(lambda: plugin.hits)
    gateway.popen.terminate()
    assert call.result().json()["error"]["data"] == {"kind": "unavailable", "maybe_executed": True}


def test_a_plugin_that_is_starting_holds_up_only_its_own_calls(start_gateway, fake_plugin):
    never = {"name": "never", "command": ["sleep", "100"]}
    gateway = start_gateway(fake_plugin().entry(), never, ready=False)
    gateway.wait_for("fake")
    assert kind(gateway.call("wrok", plugin="fake", timeout_ms=200)) == "not_found"
    assert kind(gateway.call(plugin="never", timeout_ms=200)) in ("timeout", "unavailable")
