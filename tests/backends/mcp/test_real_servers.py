"""The official SDKs' servers, behind a real gateway."""

import base64
import sys

import psutil
import pytest

from cordis_runtime.ports import free_port
from tests.support.gateway import Gateway, kind
from tests.support.processes import Process, eventually, listens, needs, needs_module
from tests.support.upstream_fixtures import soon
from tests.support.upstreams import PEERS

SDK_SERVER = [sys.executable, str(PEERS / "sdk_server.py")]
SERVICE_KEY = "marker-key-4711"
# Nothing that reads the environment or fetches from the network.
HARMLESS = ["echo", "get-sum", "get-tiny-image", "get-structured-content", "trigger-long-*"]
RARE_CHECKS = {"interval_ms": 600_000, "timeout_ms": 30_000}


def stdio(name="sdk", **settings):
    env = {"SERVICE_KEY": SERVICE_KEY}
    return {"name": name, "protocol": "mcp", "command": SDK_SERVER, "env": env, **settings}


def remote(name, port, **settings):
    return {"name": name, "protocol": "mcp", "endpoint": f"http://127.0.0.1:{port}/mcp", **settings}


@pytest.fixture(scope="module")
def sdk_ports(tmp_path_factory, request):
    needs_module("mcp")
    directory, ports = tmp_path_factory.mktemp("sdk"), {}
    for name in ("stream", "json"):
        port = ports[name] = free_port()
        server = Process([*SDK_SERVER, port, name], directory / f"{name}.log")
        request.addfinalizer(server.stop)
        server.wait_until(lambda port=port: listens(port))
    return ports


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, sdk_ports, request):
    entries = [stdio("stdio", health_check=RARE_CHECKS)]
    entries += [remote(name, port, health_check=RARE_CHECKS) for name, port in sdk_ports.items()]
    env = {"GATEWAY_OWN_KEY": "not for children"}
    gateway = Gateway(tmp_path_factory.mktemp("gateway"), {"plugins": entries}, env=env)
    request.addfinalizer(gateway.stop)
    for entry in entries:
        gateway.wait_for(entry["name"])
    return gateway


@pytest.mark.parametrize("plugin", ["stdio", "stream", "json"])
class TestEveryTransport:
    def test_values_are_unchanged(self, gateway, plugin):
        value = {"杭州 🌧": ["杭州 🌧", 2**53 + 3, 2**63 - 1, 2**64 + 1, "007", None]}
        assert gateway.result("echo", {"value": value}, plugin=plugin) == {"value": value}

    def test_text_is_never_reinterpreted(self, gateway, plugin):
        assert gateway.result("say", {"text": '{"a": 1}'}, plugin=plugin) == '{"a": 1}'

    def test_content_blocks_are_kept(self, gateway, plugin):
        answer = gateway.call("picture", plugin=plugin).json()
        assert answer["result"] == "A picture"
        assert answer["content"][1]["mimeType"] == "image/png"
        assert base64.b64decode(answer["content"][1]["data"]) == b"\x89PNG"

    def test_tool_errors_are_refusals_that_open_no_breaker(self, gateway, plugin):
        for _ in range(8):
            response = gateway.call("refuse", {"reason": "no such city"}, plugin=plugin)
            assert (response.status_code, kind(response)) == (422, "plugin_error")
            assert "no such city" in response.json()["error"]["message"]
            assert response.json()["meta"]["status"] == "error"

    def test_a_recursive_schema_is_enforced(self, gateway, plugin):
        def thread(text):
            deepest = {"text": text, "replies": []}
            return {"text": "a", "replies": [{"text": "b", "replies": [deepest]}]}

        assert gateway.result("post", {"comment": thread("c")}, plugin=plugin) == thread("c")
        error = gateway.call("post", {"comment": thread(3)}, plugin=plugin).json()["error"]
        assert error["data"]["path"] == "/comment/replies/0/replies/0/text"

    def test_alike_names_reach_their_own_tools(self, gateway, plugin):
        for name in ("kb.get-doc", "kb_get.doc", "kb.get_doc"):
            assert gateway.result(name, plugin=plugin) == name

    @pytest.mark.parametrize("region", ["eu-1", "杭州", "a\r\nx-admin: 1"])
    def test_arguments_mirrored_in_headers(self, gateway, plugin, region):
        assert gateway.result("where", {"region": region}, plugin=plugin) == {"result": region}


@pytest.mark.parametrize("plugin", ["stdio", "stream"])
def test_a_timeout_cancels_the_tool(gateway, plugin, tmp_path):
    diary = tmp_path / "diary"
    response = gateway.call("hang", {"diary": str(diary)}, plugin=plugin, timeout_ms=1500)
    assert kind(response) == "timeout"
    eventually(lambda: diary.exists() and diary.read_text() == "cancelled")


def test_both_eras_are_in_use(gateway):
    assert gateway.result("about", plugin="stdio")["revision"] == "2025-11-25"
    assert gateway.result("about", plugin="stream")["revision"] == "2026-07-28"
    assert gateway.capability("stream")["version"] == "1.2.3"


def test_an_announced_tool_joins_at_once(gateway):
    gateway.result("grow", {"name": "fresh"}, plugin="stream")
    eventually(lambda: "fresh" in gateway.capability("stream")["methods"])
    assert gateway.result("fresh", plugin="stream") == "fresh"


def test_a_process_gets_its_own_secrets_only_and_cannot_echo_them(gateway):
    assert gateway.result("about", plugin="stdio")["variables"] == ["SERVICE_KEY"]
    response = gateway.call("refuse", plugin="stdio")
    assert "out of credit" in response.text
    assert SERVICE_KEY not in response.text + gateway.output


@pytest.mark.parametrize("over_http", [False, True])
async def test_progress_is_passed_on(drive, sdk_ports, over_http):
    up = await drive(**(remote("up", sdk_ports["stream"]) if over_http else stdio()))
    reports = []
    await up.call("count", progress=reports.append)
    assert reports == [{"progress": n, "total": 3, "message": f"step {n}"} for n in (1, 2, 3)]


def test_the_life_of_a_process(start_gateway):
    needs_module("mcp")
    gateway = start_gateway(stdio(health_check={"interval_ms": 50, "timeout_ms": 400}))
    gateway.wait_for("sdk")
    first = gateway.result("about")["pid"]

    assert gateway.result("block", {"seconds": 2}) == {"result": "woke"}
    assert "unhealthy" not in gateway.output  # busy is not down

    error = gateway.call("crash").json()["error"]
    assert "ended with status 3" in error["message"]
    assert error["data"]["maybe_executed"] is True
    second = eventually(lambda: gateway.call("about").json().get("result"))["pid"]
    assert second != first

    assert gateway.stop() == 0
    assert not psutil.pid_exists(second)


class TestServerEverything:
    @pytest.fixture
    def start_http(self, start_process):
        def start(port):
            program = needs("mcp-server-everything")
            command = ["node", "--require", PEERS / "on_loopback.cjs", program, "streamableHttp"]
            return start_process(command, port=port, env={"PORT": str(port)})

        return start

    def test_over_stdio_and_http(self, start_gateway, start_http):
        command = [needs("mcp-server-everything"), "stdio"]
        gateway = start_gateway(
            {"name": "local", "protocol": "mcp", "command": command, "include": HARMLESS},
            remote("remote", start_http(free_port()).port, include=HARMLESS),
        )
        for plugin in ("local", "remote"):
            assert len(gateway.wait_for(plugin)["methods"]) == len(HARMLESS)
            assert gateway.result("echo", {"message": "杭州 🌧"}, plugin=plugin) == "Echo: 杭州 🌧"
            assert (
                kind(gateway.call("get-sum", {"a": "1", "b": 2}, plugin=plugin)) == "invalid_params"
            )
            weather = gateway.result(
                "get-structured-content", {"location": "Chicago"}, plugin=plugin
            )
            assert set(weather) == {"temperature", "conditions", "humidity"}
            blocks = gateway.call("get-tiny-image", plugin=plugin).json()["content"]
            assert [block["type"] for block in blocks] == ["text", "image", "text"]

    async def test_progress_and_a_restart(self, drive, start_http):
        server = start_http(free_port())
        up = await drive(**remote("up", server.port))
        assert up.backend.notes == ("simulate-research-query: it runs only as an MCP task",)
        reports = []
        job = {"duration": 0.1, "steps": 2}
        await up.call("trigger-long-running-operation", job, progress=reports.append)
        assert [report["progress"] for report in reports] == [1, 2]

        server.kill()
        await soon(lambda: not listens(server.port))
        start_http(server.port)
        await up.backend.health()
        assert (await up.call("echo", {"message": "again"})).value == "Echo: again"
