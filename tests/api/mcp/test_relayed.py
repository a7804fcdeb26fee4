"""Whatever an MCP tool gives reaches each way in whole, and the same through a pipeline."""

import json

import pytest

from cordis_protocol import mcp
from tests.support.fake_plugin import FakePlugin, Raw
from tests.support.gateway import Gateway
from tests.support.upstreams import EVENT_STREAM, ScriptedMcp, tool
from tests.support.workshop import IMAGE, bearer, legacy, modern

KEY, NARROW_KEY, PARTIAL_KEY = (f"{name}-key-0123456789abcdef" for name in ("all", "up", "one"))
LOG = "".join(f"line {number} of the log\n" for number in range(700))
LINK = {"type": "resource_link", "uri": "file:///a.csv", "name": "a", "description": "The rows"}
SOUND = {"type": "audio", "mimeType": "audio/wav", "data": "UklGRg=="}
USERS = {"users": ["Ada", "Lin"]}
CLOSED = {
    "type": "object",
    "properties": {"users": {"type": "array"}},
    "additionalProperties": False,
}
READS = {"readOnlyHint": True, "openWorldHint": False}
LABELS = {
    "title": "Read",
    "annotations": READS,
    "icons": [{"src": "data:image/png;base64,iVBORw=="}],
    "_meta": {"ui": {"resourceUri": "ui://read"}},
}
TOOLS = [
    tool("give"),
    tool("typed", outputSchema=CLOSED),
    tool("read", **LABELS),
    tool("add", annotations={"destructiveHint": False}),
    tool("sloppy", title=5, annotations={"readOnlyHint": "yes"}, icons=["a.png"], _meta=[]),
]
PIPELINES = {
    "via": {"nodes": [{"id": "a", "capability": "up/give", "input_mapping": "$.input"}]},
    "each": {
        "nodes": [
            {"id": "a", "capability": "via", "for_each": "$.input.all", "input_mapping": "$.item"}
        ],
        "output": {"answers": "$.a.output"},
    },
    "reads": {"nodes": [{"id": "a", "capability": "up/read"}]},
    "adds": {"nodes": [{"id": "a", "capability": "reads"}, {"id": "b", "capability": "up/add"}]},
}
THROUGH = pytest.mark.parametrize("name", ["up__give", "via"])


def text(words):
    return {"type": "text", "text": words}


def answer_as_told(message):
    """With the members in `raw`, which need not be strict JSON."""
    told = message["params"]["arguments"]
    body = f'{{"jsonrpc":"2.0","id":{message["id"]},{told["raw"]}}}'.encode()
    return Raw(200, b"data: %b\n\n" % body, EVENT_STREAM) if "stream" in told else Raw(200, body)


def giving(**result):
    return {"raw": f'"result":{json.dumps(result)}'}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, request):
    directory, server = tmp_path_factory.mktemp("relayed"), ScriptedMcp(answer_as_told, tools=TOOLS)
    server.greeting = {"instructions": "Read before you add."}
    slow = FakePlugin(lambda params: (slow.hang(), {})[1])
    for name, pipeline in PIPELINES.items():
        (directory / f"{name}.yaml").write_text(json.dumps(pipeline))
    keys = [
        {"name": "all", "key": KEY, "admin": True},
        {"name": "narrow", "key": NARROW_KEY, "allow": ["up"]},
        {"name": "partial", "key": PARTIAL_KEY, "allow": ["up/read"]},
    ]
    config = {
        "plugins": [server.entry(), server.entry("strict", on_violation="reject"), slow.entry()],
        "pipelines": [f"{name}.yaml" for name in PIPELINES],
        "auth": {"keys": keys},
    }
    gateway = Gateway(directory, config, key=KEY)
    gateway.slow = slow
    for running in (server, slow, gateway):
        request.addfinalizer(running.stop)
    gateway.wait_for("up")
    return gateway


def over_mcp(gateway, name, arguments, revision=mcp.MODERN):
    if revision == mcp.MODERN:
        request = modern("tools/call", name=name, arguments=arguments)
    else:
        hello = gateway.http.post("/mcp", json=legacy("initialize", protocolVersion=revision))
        session = {mcp.SESSION_HEADER: hello.headers[mcp.SESSION_HEADER]}
        request = {"json": legacy("tools/call", name=name, arguments=arguments), "headers": session}
    return gateway.http.post("/mcp", **request).json()["result"]


def over_chat(gateway, name, arguments):
    """What Anthropic's models read, which take pictures too."""
    wanted = {"type": "tool_use", "id": "1", "name": name, "input": arguments}
    answer = gateway.http.post("/v1/tools/execute", json={"tool_calls": [wanted]}).json()
    blocks = answer["messages"][0]["content"][0]["content"]
    return [block.get("text") or block["source"]["data"] for block in blocks]


def over_http(gateway, name, arguments):
    return gateway.http.post(f"/v1/tools/{name}/call", json={"params": arguments}).json()


@THROUGH
def test_a_summary_does_not_hide_the_structure(gateway, name):
    told = giving(content=[text("Found 2 users")], structuredContent=USERS)
    both = ["Found 2 users", '{"users":["Ada","Lin"]}']
    assert over_chat(gateway, name, told) == both
    assert over_mcp(gateway, name, told, "2025-03-26")["content"] == list(map(text, both))
    result = over_mcp(gateway, name, told)
    assert (result["content"], result["structuredContent"]) == ([text(both[0])], USERS)
    assert over_http(gateway, name, told)["result"] == USERS


@pytest.mark.parametrize(
    ("texts", "value"),
    [([json.dumps(USERS, indent=2)], USERS), (["5"], {"result": 5}), (["1", "a"], {"r": [1, "a"]})],
)
def test_a_structure_that_the_text_holds_is_not_said_twice(gateway, texts, value):
    told = giving(content=list(map(text, texts)), structuredContent=value)
    assert over_chat(gateway, "up__give", told) == texts


def test_a_list_reaches_a_client_that_takes_only_objects(gateway):
    told = giving(content=[text("Two")], structuredContent=[1, 2])
    assert over_mcp(gateway, "up__give", told)["structuredContent"] == [1, 2]
    result = over_mcp(gateway, "up__give", told, "2025-11-25")
    assert result["content"] == [text("Two"), text("[1,2]")]
    assert "structuredContent" not in result


@pytest.mark.parametrize(("result", "value"), [({"toolResult": USERS}, USERS), (USERS, USERS)])
def test_an_answer_of_another_form_is_no_empty_success(gateway, result, value):
    assert over_http(gateway, "up__give", giving(**result))["result"] == value
    assert over_mcp(gateway, "up__give", giving(**result))["structuredContent"] == value


def test_under_a_strict_schema_a_model_reads_only_what_was_checked(gateway):
    hidden = {"type": "resource", "resource": {"uri": "a:b", "text": "salary"}}
    told = giving(content=[text("salary"), hidden, IMAGE], structuredContent=USERS)
    assert over_chat(gateway, "strict__typed", told) == ['{"users":["Ada","Lin"]}', IMAGE["data"]]
    for way_in in (over_mcp, over_http):
        assert "salary" not in str(way_in(gateway, "strict__typed", told))
        assert "salary" in str(way_in(gateway, "up__typed", told))


def test_output_that_has_drifted_is_a_success(gateway):
    told = giving(content=[text("x")], structuredContent={"users": 5})
    result = over_mcp(gateway, "up__typed", told)
    assert (result["isError"], result["content"]) == (False, [text("x")])
    assert "/users" in result["_meta"]["cordis/meta"]["contract_violation"]
    assert over_mcp(gateway, "strict__typed", told)["isError"]


@THROUGH
def test_an_error_arrives_whole(gateway, name):
    blocks = [text(LOG), IMAGE]
    told = giving(content=blocks, isError=True, structuredContent={"exit": 2}, _meta={"a/b": 1})
    result = over_mcp(gateway, name, told)
    assert (result["isError"], result["content"][:2]) == (True, blocks)
    assert (result["structuredContent"], result["_meta"]["a/b"]) == ({"exit": 2}, 1)
    log, picture, note = over_chat(gateway, name, told)
    assert (log, picture, '{"exit":2}' in note) == (LOG, IMAGE["data"], True)
    assert over_http(gateway, name, told)["error"]["data"]["content"] == blocks


def test_an_errors_structure_is_text_if_a_client_would_refuse_it(gateway):
    told = giving(content=[text("no")], isError=True, structuredContent={"exit": 2})
    result = over_mcp(gateway, "up__typed", told)
    assert "structuredContent" not in result
    assert '{"exit":2}' in result["content"][1]["text"]


@THROUGH
def test_a_picture_and_meta_arrive(gateway, name):
    told = giving(content=[IMAGE], _meta={"a/b": 1, "cordis/error": "forged"})
    result = over_mcp(gateway, name, told)
    assert (result["content"], result["_meta"]["a/b"]) == ([IMAGE], 1)
    assert "cordis/error" not in result["_meta"]
    assert over_chat(gateway, name, told) == [IMAGE["data"]]
    answer = over_http(gateway, name, told)
    assert (answer["content"], answer["meta"]["result_meta"]) == ([IMAGE], {"a/b": 1})


def test_an_embedded_file_is_part_of_the_output(gateway):
    blocks = [text("Read"), {"type": "resource", "resource": {"uri": "a:b", "text": "a,b"}}]
    assert over_http(gateway, "via", giving(content=blocks))["result"] == "Read\na,b"
    assert over_chat(gateway, "via", giving(content=blocks)) == ["Read", "a,b"]
    result = over_mcp(gateway, "via", giving(content=blocks))
    assert (result["content"], result.get("structuredContent")) == (blocks, None)


def test_pictures_follow_outputs_into_a_larger_result(gateway):
    all_told = [giving(content=[text("one"), IMAGE]), giving(content=[text("two"), SOUND])]
    result = over_mcp(gateway, "each", {"all": all_told})
    assert result["content"] == [text('{"answers":["one","two"]}'), IMAGE, SOUND]


@pytest.mark.parametrize(
    ("revision", "kinds"),
    [
        ("2024-11-05", ["text", "text", "text"]),
        ("2025-03-26", ["audio", "text", "text"]),
        ("2025-06-18", ["audio", "resource_link", "text"]),
    ],
)
def test_a_block_that_the_client_does_not_know_becomes_text(gateway, revision, kinds):
    told = giving(content=[SOUND, LINK, {"type": "table", "rows": [7]}])
    blocks = over_mcp(gateway, "up__give", told, revision)["content"]
    assert [block["type"] for block in blocks] == kinds
    assert all(part in str(blocks) for part in ("file:///a.csv", "The rows", "[7]"))


@pytest.mark.parametrize("how", [{}, {"stream": True}])
def test_half_an_emoji_and_nan_arrive(gateway, how):
    told = giving(content=[text("cut \ud83d")], structuredContent={"mean": float("nan")})
    answer = over_http(gateway, "up__give", told | how)
    assert (answer["result"], answer["content"]) == ({"mean": None}, [text("cut \ufffd")])


@pytest.mark.parametrize(("name", "may_have_run"), [("up__read", False), ("up__add", True)])
def test_a_tool_that_throws_is_not_retried_and_opens_no_breaker(gateway, name, may_have_run):
    told = {"raw": f'"error":{json.dumps({"code": -32603, "message": LOG})}'}
    for _ in range(7):
        answer = over_http(gateway, name, told)
        assert (answer["error"]["code"], answer["meta"]["attempts"]) == (-32603, 1)
        assert answer["error"]["data"].get("maybe_executed", False) == may_have_run
    assert over_chat(gateway, name, told)[0] == LOG


def test_labels_are_kept_and_those_of_pipelines_derived(gateway):
    listed = gateway.http.post("/mcp", json=legacy("tools/list")).json()["result"]["tools"]
    labels = {one["name"]: {k: one[k] for k in LABELS if k in one} for one in listed}
    assert labels["up__read"] == LABELS
    assert labels["up__give"] == labels["up__sloppy"] == {}
    assert labels["reads"]["annotations"] == READS | {
        "destructiveHint": False,
        "idempotentHint": True,
    }
    assert labels["adds"]["annotations"] == {"destructiveHint": False, "idempotentHint": False}
    assert labels["via"]["annotations"] == {"idempotentHint": False}


def test_instructions_go_to_those_who_may_use_the_whole_plugin(gateway):
    def instructions(key):
        hello = gateway.http.post("/mcp", json=legacy("initialize"), headers=bearer(key))
        return hello.json()["result"].get("instructions")

    assert instructions(NARROW_KEY) == "Read before you add."
    assert instructions(PARTIAL_KEY) is None
    assert "start with strict\n\nRead before you add." in instructions(KEY)
    discovered = gateway.http.post("/mcp", **modern("server/discover")).json()["result"]
    assert discovered["instructions"] == instructions(KEY)


def test_a_final_slash_is_allowed(gateway):
    assert gateway.http.post("/mcp/", json=legacy("ping")).json()["result"] == {}


def test_a_refusal_at_the_door_has_no_code_that_mcp_reserves(gateway):
    refused = gateway.http.post("/mcp", json=legacy("ping"), headers=bearer("wrong"))
    assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")
    assert (refused.json()["jsonrpc"], refused.json()["error"]["code"]) == ("2.0", -31080)
    assert gateway.call("give", headers=bearer("wrong")).json()["error"]["code"] == -32080


def test_a_long_silent_call_shows_signs_of_life(gateway):
    with gateway.http.stream("POST", "/mcp", **modern("tools/call", name="fake__work")) as response:
        lines = response.iter_lines()
        assert next(lines) == ":"
        gateway.slow.release.set()
        [data] = [line for line in lines if line.startswith("data:")]
    assert json.loads(data[5:])["result"]["isError"] is False
