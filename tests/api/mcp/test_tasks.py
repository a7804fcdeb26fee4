"""The tasks extension, and what a model without it is told of a call that waits."""

import json
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from cordis_harness.api.mcp.patience import MAX_ROUNDS
from cordis_protocol import mcp
from tests.api.mcp import desk
from tests.support.gateway import Gateway
from tests.support.processes import CORDIS, environment, eventually, in_background, installed, needs
from tests.support.runs import Site, decide, key_of, node
from tests.support.upstreams import ScriptedMcp, tool

DECLARED = {"extensions": {mcp.TASKS: {}}}
AFTER_MS = 200
WAIT, WRITE = "wait_for_approval", "writer__write"


@pytest.fixture
def site(start_gateway, fake_plugin, tmp_path):
    site = Site(start_gateway, fake_plugin, tmp_path, None)
    site.config["runs"] = {"task_after_ms": AFTER_MS}
    return site


def client_of(gateway, who="app", declared=DECLARED):
    client = desk.Client(gateway, "modern", headers=key_of(who))
    client.capabilities = declared
    return client


def call(client, name, **arguments):
    answer = client.once("tools/call", name=name, arguments=arguments)
    assert "result" in answer, answer
    return answer["result"]


def settled(client, task):
    def read():
        found = client.once("tasks/get", taskId=task["taskId"])["result"]
        return found["status"] != "working" and found

    return eventually(read, timeout=45)


def test_only_a_long_call_of_a_declaring_client_is_stored(site):
    site.config["runs"] = {"task_after_ms": 1000}
    gateway = site.start()
    client = client_of(gateway)
    assert call(client, WRITE, tag="quick")["structuredContent"] == {"tag": "quick"}
    assert call(client, WRITE, tag=[])["isError"]
    site.hold("plain", "long")
    with ThreadPoolExecutor() as pool:
        plain = pool.submit(call, client_of(gateway, declared={}), WRITE, tag="plain")
        site.wait_for("plain")
        task = call(client, WRITE, tag="long")
        site.release("plain")
        assert plain.result()["resultType"] == "complete"
    assert (task["resultType"], task["status"]) == ("task", "working")
    assert [run["id"] for run in gateway.http.get("/v1/runs").json()["runs"]] == [task["taskId"]]
    for method in mcp.TASK_METHODS:
        params = {"taskId": task["taskId"], "inputResponses": {}}
        assert client_of(gateway, "other").once(method, **params)["error"]["code"] == -32602
        assert client_of(gateway, declared={}).once(method, **params)["error"]["code"] == -32021
    site.release("long")
    result = settled(client, task)["result"]
    assert result["structuredContent"] == {"tag": "long"}
    assert result["_meta"]["cordis/meta"]["attempts"] == 1
    assert site.tags == ["long", "plain", "quick"]


def test_a_pipeline_that_was_stored_midway_repeats_no_finished_node_and_no_write(site):
    site.pipeline(
        "goes_on",
        [node("a"), node("b", "reader", "a"), node("c", "reader", "b"), node("d", after="c")],
    )
    gateway = site.start()
    site.hold("c", "write")
    client = client_of(gateway)
    pipeline, write = call(client, "goes_on"), call(client, WRITE, tag="write")
    site.wait_for("c", "write")
    gateway.kill()
    site.release("c", "write")
    client = client_of(site.start())
    assert settled(client, pipeline)["result"]["isError"] is False
    assert settled(client, write)["result"]["_meta"]["cordis/error"]["data"]["maybe_executed"]
    assert site.tags == ["a", "b", "c", "c", "d", "write"]


@pytest.mark.parametrize("first", [[], [node("a")]])
def test_progress_ends_where_the_task_begins(site, first):
    site.pipeline("steps", [*first, node("b"), node("c", after="b")])
    gateway = site.start()
    client = client_of(gateway)
    site.hold("b")
    request = client.request("tools/call", name="steps", _meta={"progressToken": 1})
    text = gateway.http.post("/mcp", **request).text
    site.release("b")
    task = {"taskId": re.search(r'"taskId":"(\w+)"', text)[1]}
    assert settled(client, task)["result"]["isError"] is False
    assert [line for line in gateway.log_lines() if line["level"] == "ERROR"] == []


def test_a_call_that_cannot_be_stored_is_answered_as_any_other(site):
    site.config["runs"]["max_unfinished"] = 1
    client = client_of(site.start())
    site.hold("first", "second")
    call(client, WRITE, tag="first")
    with ThreadPoolExecutor() as pool:
        second = pool.submit(call, client, WRITE, tag="second")
        site.wait_for("second")
        time.sleep(3 * AFTER_MS / 1000)
        site.release("first", "second")
        assert second.result()["structuredContent"] == {"tag": "second"}
    assert site.tags == ["first", "second"]


def test_a_client_that_leaves_before_it_has_a_task_cancels_its_call(site):
    site.config["runs"] = {"task_after_ms": 60_000}
    site.pipeline("two", [node("a"), node("b", after="a")])
    gateway = site.start()
    site.hold("a")
    request = client_of(gateway).request("tools/call", name="two")
    with pytest.raises(httpx.ReadTimeout):
        gateway.http.post("/mcp", **request, timeout=1)
    eventually(lambda: any(line.get("status") == "cancelled" for line in gateway.log_lines()))
    site.release("a")
    assert (site.tags, gateway.http.get("/v1/runs").json()["runs"]) == (["a"], [])


def test_a_call_that_waits_for_approval_is_a_task_at_once(site):
    site.config["runs"] = {}
    site.set("writer", approval=True)
    gateway = site.start()
    client = client_of(gateway)
    approved, rejected, cancelled = (call(client, WRITE, tag=tag) for tag in "arc")
    assert "approval" in approved["statusMessage"]
    decide(gateway, approved["taskId"])
    decide(gateway, rejected["taskId"], "reject", reason="not today")
    client.once("tasks/cancel", taskId=cancelled["taskId"])
    assert settled(client, approved)["result"]["structuredContent"] == {"tag": "a"}
    refusal = settled(client, rejected)["result"]
    assert refusal["isError"] and "not today" in refusal["content"][0]["text"]
    assert settled(client, cancelled)["status"] == "cancelled"
    assert site.tags == ["a"]


def test_a_model_without_tasks_learns_the_outcome_with_the_tools_that_it_has(site):
    site.pipeline("pay", [node("a")])
    gateway = site.start()
    old = desk.Client(gateway, "legacy", headers=key_of("app"))

    def listed(query=""):
        tools = gateway.http.get(f"/v1/tools{query}").json()["tools"]
        return WAIT in [tool["function"]["name"] for tool in tools]

    def over_mcp(name, **arguments):
        result = old.once("tools/call", name=name, arguments=arguments)["result"]
        return result["isError"], result["content"][0]["text"]

    def over_chat(name, **arguments):
        calls = [{"type": "tool_use", "id": "1", "name": name, "input": arguments}]
        body = {"tool_calls": calls, "timeout_ms": 1000}
        [block] = gateway.http.post("/v1/tools/execute", json=body).json()["messages"][0]["content"]
        return block.get("is_error", False), json.dumps(block["content"]).replace("\\", "")

    assert not listed()
    site.set("writer", approval=True)
    gateway.write_config(site.config)
    assert gateway.http.post("/api/v1/reload", headers=key_of("root")).status_code == 200
    assert listed() and listed("?mode=search") and listed("?include=pay")
    assert not listed("?include=reader")
    assert WAIT in [tool["name"] for tool in old.once("tools/list")["result"]["tools"]]
    for make in (over_mcp, over_chat):
        is_error, text = make(WRITE, tag=make.__name__)
        assert is_error and "Do not repeat" in text
        arguments = json.loads(re.search(f"call {WAIT} with ({{.*?}})", text)[1])
        is_error, text = over_chat(WAIT, **arguments)
        assert is_error and "still waiting" in text
        decide(gateway, arguments["run_id"])
        is_error, text = make(WAIT, **arguments)
        assert not is_error and make.__name__ in text
        assert make(WAIT, run_id="0" * 32)[0] and make(WAIT)[0]
    assert call(client_of(gateway, "other"), WAIT, **arguments)["isError"]
    assert site.tags == ["over_chat", "over_mcp"]


@pytest.mark.parametrize("era", desk.ERAS)
def test_a_task_carries_a_servers_questions(start_gateway, era):
    gateway = start_gateway(
        desk.config(desk.entry(era, era, "slow"), runs={"task_after_ms": 50}), key=desk.KEYS["all"]
    )
    client = desk.Client(gateway, "modern")
    client.capabilities = DECLARED | mcp.capabilities_for(("form",))
    task = call(client, f"{era}__twice")
    keys = []
    while (found := settled(client, task))["status"] == "input_required":
        keys += found["inputRequests"]
        bad = dict.fromkeys(found["inputRequests"], 1)
        assert "error" in client.once("tasks/update", taskId=task["taskId"], inputResponses=bad)
        responses = dict.fromkeys([*keys, "stray"], desk.ACCEPT)
        client.once("tasks/update", taskId=task["taskId"], inputResponses=responses)
    assert len(set(keys)) == len(keys) == 2
    assert json.loads(found["result"]["content"][0]["text"]) == [desk.ACCEPT] * 2


@pytest.mark.parametrize("ending", ["the server's", "the client's"])
def test_a_tasks_question_ends_with_its_request(start_gateway, ending):
    config = desk.config(desk.entry("old", "legacy", "slow"), runs={"task_after_ms": 50})
    gateway = start_gateway(config, key=desk.KEYS["all"])
    client, other = desk.Client(gateway, "modern"), desk.Client(gateway, "modern")
    client.capabilities = DECLARED | mcp.capabilities_for(("form",))
    task = call(client, "old__confirm")
    assert settled(client, task)["status"] == "input_required"
    if ending == "the server's":
        call(other, "old__exit")
        found = eventually(lambda: settled(client, task).get("result"))
        assert found["_meta"]["cordis/error"]["data"]["maybe_executed"]
    else:
        client.once("tasks/cancel", taskId=task["taskId"])
        eventually(lambda: other.call("old__seen")["cancelled"] == 1)


@pytest.mark.parametrize(
    ("limit", "rounds", "kind"),
    [({}, MAX_ROUNDS, "input_required"), ({"rate_limit": 0.001}, 1, "rate_limited")],
)
def test_a_task_that_may_have_no_more_rounds_ends_its_request(start_gateway, limit, rounds, kind):
    entry = desk.entry("old", "legacy", "slow-start", methods={"confirm": limit})
    gateway = start_gateway(desk.config(entry, runs={"task_after_ms": 50}), key=desk.KEYS["all"])
    client, other = desk.Client(gateway, "modern"), desk.Client(gateway, "modern")
    client.capabilities = DECLARED | mcp.capabilities_for(("form",))
    task, answered = call(client, "old__confirm", times=MAX_ROUNDS + 1), 0
    while (found := settled(client, task))["status"] == "input_required":
        responses = dict.fromkeys(found["inputRequests"], desk.ACCEPT)
        client.once("tasks/update", taskId=task["taskId"], inputResponses=responses)
        answered += 1
    error = found["result"]["_meta"]["cordis/error"]["data"]
    assert (answered, error["kind"], error["maybe_executed"]) == (rounds, kind, True)
    eventually(lambda: other.call("old__seen")["cancelled"] == 1)


def asked(gateway, user=None, key="all"):
    """A client, its task, and the params that answer the task's question."""
    client = desk.Client(gateway, "modern", key, user=user)
    client.capabilities = DECLARED | mcp.capabilities_for(("form",))
    task = call(client, "desk__confirm")
    responses = dict.fromkeys(settled(client, task)["inputRequests"], desk.ACCEPT)
    return client, task, {"taskId": task["taskId"], "inputResponses": responses}


def asking(era="legacy"):
    return desk.config(desk.entry("desk", era, "slow-start"), runs={"task_after_ms": 50})


@pytest.mark.parametrize(
    ("ending", "era"), [("stop", "legacy"), ("kill", "legacy"), ("kill", "modern")]
)
def test_a_task_that_waits_for_an_answer_ends_with_its_gateway(start_gateway, ending, era):
    first = start_gateway(asking(era), key=desk.KEYS["all"])
    client, task, _ = asked(first)
    assert getattr(first, ending)() == (0 if ending == "stop" else -signal.SIGKILL)
    client.gateway = start_gateway(asking(era), directory=first.directory, key=desk.KEYS["all"])
    error = settled(client, task)["result"]["_meta"]["cordis/error"]["data"]
    assert (error["kind"], error["maybe_executed"]) == ("unavailable", True)


def test_an_answer_that_was_taken_is_sent_though_the_gateway_stops(start_gateway):
    first = start_gateway(asking(), key=desk.KEYS["all"])
    waiting = [asked(first) for _ in range(3)]  # all but one must wait for a turn
    for client, _, answer in waiting:
        assert "result" in client.once("tasks/update", **answer)
    assert first.stop() == 0
    second = start_gateway(asking(), directory=first.directory, key=desk.KEYS["all"])
    for client, task, _ in waiting:
        client.gateway = second
        assert settled(client, task)["result"]["content"][0]["text"] == json.dumps([desk.ACCEPT])


@pytest.mark.parametrize("era", desk.ERAS)
def test_a_write_that_began_before_it_became_a_task_is_not_begun_again(start_gateway, era):
    config = desk.config(desk.entry("desk", era, max_concurrency=1), runs={"task_after_ms": 50})
    first = start_gateway(config, key=desk.KEYS["all"])
    client = desk.Client(first, "modern", modes=("form",))
    question = call(client, "desk__confirm")
    in_background(first.call, "seen", {"hang": True}, plugin="desk")
    first.wait_until(lambda: first.capability("desk")["replicas"][0]["in_flight"])
    client.capabilities |= DECLARED
    again = {"inputResponses": dict.fromkeys(question["inputRequests"], desk.ACCEPT)}
    again["requestState"] = question["requestState"]
    task = client.once("tools/call", name="desk__confirm", arguments={}, **again)["result"]
    first.kill()  # while it waits in the queue
    client.gateway = start_gateway(config, directory=first.directory, key=desk.KEYS["all"])
    error = settled(client, task)["result"]["_meta"]["cordis/error"]["data"]
    assert (error["kind"], error["maybe_executed"]) == ("unavailable", True)


def test_another_user_of_the_same_key_finds_no_such_task(start_gateway):
    config = asking()
    config["plugins"][0]["methods"] = {"touch": {"approval": True}}
    gateway = start_gateway(config, key=desk.KEYS["all"])
    (ada, task, answer), (lin, _, _) = asked(gateway, "ada"), asked(gateway, "lin")
    for method in mcp.TASK_METHODS:
        assert "no such task" in lin.once(method, **answer)["error"]["message"]
    _, _, of_another_key = asked(gateway, "ada", "less")  # which the admin's key could see
    assert "no such task" in ada.once("tasks/get", **of_another_key)["error"]["message"]
    the_key = desk.Client(gateway, "modern")
    the_key.capabilities = DECLARED
    assert settled(the_key, task)["status"] == "input_required"
    ada.once("tasks/update", **answer)
    assert not settled(ada, task)["result"]["isError"]
    assert not call(ada, WAIT, run_id=task["taskId"])["isError"]
    assert "no such run" in json.dumps(
        lin.once("tools/call", name=WAIT, arguments={"run_id": task["taskId"]})
    )


def _fixture_tool(message):
    """What the conformance suite wants of a server. All but `greet` are slow enough for a task."""
    params = message["params"]
    name, arguments = params["name"], params.get("arguments", {})
    answers = params.get("inputResponses", {})
    keys = {
        "confirm_delete": ["ok"],
        "multi_input": ["name", "ok"],
        "test_tool_with_task": ["user_name"],
    }
    if name != "greet" and (name != "test_tool_with_task" or answers):
        time.sleep(min(arguments.get("seconds", 0.8), 3))
    if name in keys and not answers:
        form = {"message": name, "requestedSchema": {"type": "object", "properties": {}}}
        asked = {key: {"method": mcp.ELICIT, "params": form} for key in keys[name]}
        return {"resultType": "input_required", "inputRequests": asked}
    text = f"Hello, {arguments.get('name')}!" if name == "greet" else f"done: {answers}"
    return {"content": [{"type": "text", "text": text}], "isError": name.endswith("_job")}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, request):
    names = "greet slow_compute failing_job protocol_error_job confirm_delete multi_input"
    tools = [tool(name) for name in (*names.split(), "test_tool_with_task")]
    upstream = ScriptedMcp(_fixture_tool, tools=tools)
    request.addfinalizer(upstream.stop)
    entries = [upstream.entry(t["name"], include=[t["name"]]) for t in tools]
    config = {"plugins": entries, "runs": {"task_after_ms": 400}}
    gateway = Gateway(tmp_path_factory.mktemp("tasks"), config)
    request.addfinalizer(gateway.stop)
    for entry in entries:
        gateway.wait_for(entry["name"])
    # The first run that is stored loads the libraries, which takes longer than these calls.
    headers = {"idempotency-key": "first"}
    assert gateway.call(target="greet", headers=headers).status_code == 200
    return gateway


# With the checks that fail; docs/mcp.md says why.
SCENARIOS = {
    "tasks-lifecycle": {"sep-2663-tasks-get-status-failed"},
    "tasks-capability-negotiation": set(),
    "tasks-wire-fields": set(),
    "tasks-request-state-removal": set(),
    "tasks-mrtr-input": set(),
    "tasks-request-headers": set(),
    "tasks-dispatch-and-envelope": set(),
    "tasks-mrtr-composition": set(),
}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_conformance(gateway, scenario, tmp_path):
    options = ["--url", f"{gateway.url}/mcp", "--scenario", scenario, "--output-dir", tmp_path]
    command = [needs("conformance"), "server", *options]
    output = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=tmp_path)
    [report] = tmp_path.rglob("checks.json")
    checks = json.loads(report.read_text())
    faulted = {check["id"] for check in checks if check["status"] in ("FAILURE", "WARNING")}
    assert faulted - {"wire-schema-valid"} == SCENARIOS[scenario], output.stdout
    # That check knows only the core schema, in which `tools/call` cannot give a task.
    invalid = re.findall(r"\[implementation\].*", output.stdout)
    assert [line for line in invalid if '"resultType":"task"' not in line] == []
    assert any(check["status"] == "SUCCESS" for check in checks)


@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_the_official_client(gateway, transport):
    slow = {"name": "slow_compute", "arguments": {"seconds": 2}}
    calls = [{"name": "greet", "arguments": {"name": "Ada"}}, slow, slow | {"cancel": True}]
    where = {"url": f"{gateway.url}/mcp"}
    if transport == "stdio":
        where = {"command": [*map(str, CORDIS), "mcp", "--url", gateway.url]}
    script, sdk = Path(__file__).with_name("tasks_client.cjs"), installed("mcp-client-2")
    command = [needs("node"), script, sdk, json.dumps(where | {"calls": calls})]
    output = subprocess.check_output(command, timeout=60, env=environment())
    quick, long, cancelled = json.loads(output)
    assert quick["content"][0]["text"] == "Hello, Ada!"
    assert (long["status"], long["result"]["content"][0]["text"]) == ("completed", "done: {}")
    assert cancelled["status"] == "cancelled"
