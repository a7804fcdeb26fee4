# ruff: noqa: F811
"""`cordis mcp` when things go wrong. The official client tries the rest."""

import json
import subprocess

import pytest

from cordis_protocol import mcp
from cordis_runtime.ports import free_port
from tests.api.mcp import desk
from tests.support.audit_log import audit_records
from tests.support.processes import CORDIS, cordis, environment
from tests.support.workshop import APP_KEY, legacy, workshop  # noqa: F401

START = legacy("initialize", "start", protocolVersion="2024-11-05")


def piped(url, *lines, key=APP_KEY, options=()):
    text = "\r\n\r\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
    outcome = cordis("mcp", "--url", url, *options, stdin=text, env={"CORDIS_API_KEY": key})
    assert (outcome.returncode, outcome.stderr) == (0, "")
    return {answer["id"]: answer for answer in map(json.loads, outcome.stdout.splitlines())}


def test_it_ends_quietly_when_its_client_has_gone(workshop):
    command, env = [*CORDIS, "mcp", "--url", workshop.url], {"CORDIS_API_KEY": APP_KEY}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = environment(env | {"PYTHONUNBUFFERED": ""})
    with subprocess.Popen(command, text=True, env=env, **pipes) as bridge:
        bridge.stdout.close()
        _, complaint = bridge.communicate(json.dumps(START))
    assert (bridge.returncode, complaint) == (0, "")


def test_every_line_is_answered_before_it_exits(workshop):
    answers = piped(
        workshop.url,
        START,
        "not json",
        legacy("tools/call", 1, name="toolbox__sleep", arguments={"ms": 200}),
        legacy("tools/call", 2, name="toolbox__inspect"),
        {"id": 3},
        options=["--context", "tenant=杭州"],
    )
    assert answers["start"]["result"]["protocolVersion"] == "2024-11-05"
    assert answers[None]["error"]["code"] == -32700
    assert answers[1]["result"]["structuredContent"] == {"slept": 200}
    assert answers[2]["result"]["structuredContent"]["claims"]["tenant"] == "杭州"
    assert answers[3]["error"]["code"] == -32600


def test_a_wrong_key_or_address_is_explained_to_the_client(workshop):
    refused = piped(workshop.url, START, key="wrong")["start"]
    assert set(refused) == {"jsonrpc", "id", "error"}
    assert "key is not known" in refused["error"]["message"]
    unreached = piped(f"http://127.0.0.1:{free_port()}", START)["start"]
    assert "no gateway answers" in unreached["error"]["message"]


def test_it_outlives_a_restart_of_the_gateway(start_gateway, fake_plugin):
    plugin, server = fake_plugin(), {"port": free_port()}
    gateway = start_gateway(plugin.entry("old"), server=server)
    command = [*CORDIS, "mcp", "--url", gateway.url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=environment(), **pipes) as bridge:

        def ask(message):
            print(json.dumps(message), file=bridge.stdin, flush=True)
            return next(sent for sent in map(json.loads, bridge.stdout) if "id" in sent)["result"]

        ask(START)
        gateway.stop()
        start_gateway(plugin.entry("new"), server=server)
        assert json.loads(bridge.stdout.readline())["method"] == mcp.LIST_CHANGED
        assert [tool["name"] for tool in ask(legacy("tools/list"))["tools"]] == ["new__work"]
    assert bridge.returncode == 0


def test_it_calls_without_the_admin_key_until_one_is_needed(start_gateway, fake_plugin):
    gateway = start_gateway(fake_plugin().entry("one"))
    command = [*CORDIS, "mcp", "--url", gateway.url]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": gateway.directory}
    with subprocess.Popen(command, text=True, env=environment(), **options) as bridge:

        def call():
            message = legacy("tools/call") | {"params": {"name": "one__work"}}
            print(json.dumps(message), file=bridge.stdin, flush=True)
            return json.loads(bridge.stdout.readline())

        assert "result" in call()
        assert gateway.cli("keys", "add", "app").returncode == 0
        assert "result" in call() or "result" in call()
    records = audit_records(gateway.data_dir, action_type="call")
    assert [record["caller"] for record in records] == ["local", "admin"]


@pytest.mark.parametrize("ending", ["cancelled", "gateway killed"])
def test_the_end_of_a_call_withdraws_its_question(start_gateway, ending):
    gateway = start_gateway(desk.config(desk.entry("old", "legacy")), key=desk.KEYS["all"])
    command, env = [*CORDIS, "mcp", "--url", gateway.url], {"CORDIS_API_KEY": desk.KEYS["all"]}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=environment() | env, **pipes) as bridge:

        def tell(message):
            print(json.dumps(message), file=bridge.stdin, flush=True)
            return json.loads(bridge.stdout.readline())

        hello = {"protocolVersion": mcp.LEGACY[0], "capabilities": {"elicitation": {}}}
        tell(legacy("initialize", "start", **hello))
        question = tell(legacy("tools/call", 1, name="old__confirm"))
        if ending == "cancelled":
            heard = tell(mcp.notification("notifications/cancelled", {"requestId": 1}))
            other = desk.Client(gateway, "modern")
            gateway.wait_until(lambda: other.call("old__seen")["cancelled"] == 1)
        else:
            gateway.kill()
            assert "may have run" in json.loads(bridge.stdout.readline())["error"]["message"]
            heard = tell(legacy("ping", 2))
    assert heard == mcp.notification("notifications/cancelled", {"requestId": question["id"]})
