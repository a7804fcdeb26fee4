import json
import shutil
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from benchmarks.replay.run import WELL_KNOWN
from cordis_harness.toolset.cutting import chars_in
from cordis_harness.toolset.search.documents import Document
from cordis_harness.toolset.search.fitting import fitted
from cordis_harness.toolset.search.words import WordIndex
from cordis_harness.toolset.tools import PAGE_SIZE
from tests.support.fake_plugin import FakePlugin
from tests.support.gateway import Gateway, kind
from tests.support.processes import CORDIS, missing, needs_module
from tests.support.upstreams import Scripted
from tests.support.workshop import bearer, legacy

MODEL = "Xenova/all-MiniLM-L6-v2"
ALL, NARROW = "all-key-0123456789abcdef", "narrow-key-0123456789abcdef"
SHORT = "short-key-0123456789abcdef"
KEYS = [
    {"name": "all", "key": ALL, "admin": True},
    {"name": "narrow", "key": NARROW, "allow": ["home/getForecast", "many/m0999"]},
    {"name": "short", "key": SHORT, "max_result_chars": 400},
]


def method(name, description, **params):
    properties = {key: {"type": "string", "description": text} for key, text in params.items()}
    schema = {"type": "object", "properties": properties, "required": list(params)}
    return {"name": name, "description": description, "input_schema": schema, "output_schema": {}}


HOME = [
    method("getForecast", "Tells the weather.", city="Where"),
    method("send_mail", "Delivers a letter.", to="The recipient's address"),
    method("tickets", "查询两个城市之间的火车票余票"),
    method("recipes", "根据食材推荐菜谱"),
    method("pay", "Transfers money from the café's bank account."),
]
MANY = [method(f"m{n:04}", "Counts widgets.") for n in range(1000)]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    plugins = {"home": FakePlugin(methods=HOME), "many": FakePlugin(methods=MANY)}
    entries = [{"name": name, "endpoint": plugin.url} for name, plugin in plugins.items()]
    config = {"plugins": entries, "auth": {"keys": KEYS}}
    gateway = Gateway(tmp_path_factory.mktemp("search"), config, key=ALL)
    yield gateway
    for one in (gateway, *plugins.values()):
        one.stop()


def names(gateway, key=None, **query):
    response = gateway.http.get("/v1/tools", params=query, headers=key and bearer(key))
    return [tool["function"]["name"] for tool in response.json()["tools"]]


def rpc(gateway, query, method_name, key=ALL, /, **params):
    message = legacy(method_name, **params)
    return gateway.http.post(f"/mcp?{query}", json=message, headers=bearer(key)).json()


@pytest.mark.parametrize(
    ("query", "tool"),
    [
        ("What are the forecasts for Oslo?", "getForecast"),
        ("delivering letters", "send_mail"),
        ("recipient", "send_mail"),
        ("帮我查一下去北京的火车票", "tickets"),
        ("今晚做什么菜", "recipes"),
        ("ＣＡＦＥ", "pay"),
        ('"bank" OR NEAR(* ^ -', "pay"),
        ("home__recipes", "recipes"),
    ],
)
def test_words_find_a_tool(gateway, query, tool):
    assert names(gateway, q=query)[0] == f"home__{tool}"


def test_in_a_whole_request_a_words_own_form_beats_another_with_its_stem():
    index = WordIndex()
    texts = ["Finds a university.", "Finds a universe.", *["Counts widgets."] * 5]
    index.update({row: Document("t", "t", text, "") for row, text in enumerate(texts)}, [])
    whole, few = index.scores("find the best universe around town"), index.scores("find universe")
    assert whole[1] > whole[0] > 0 and few[1] == few[0]


def test_a_search_gives_as_many_as_asked_and_only_what_matches(gateway):
    assert [len(names(gateway, q="widget", **more)) for more in ({}, {"limit": 9})] == [5, 9]
    assert names(gateway, q="zebra") == names(gateway, q="?!") == []


@pytest.mark.parametrize(
    "query",
    ["q=", "q=a&limit=0", "q=a&limit=x", "limit=5", "mode=serch", "include=", "q=" + "a" * 2001],
    ids=lambda query: query[:12],
)
def test_a_bad_query_is_refused(gateway, query):
    assert kind(gateway.http.get(f"/v1/tools?{query}")) == "invalid_request"


def test_a_key_finds_only_its_own_tools_however_many_others_rank_higher(gateway):
    assert names(gateway, NARROW, q="widgets") == ["many__m0999"]
    assert names(gateway, NARROW, q="home__pay") == ["home__getForecast"]
    found = rpc(
        gateway,
        "mode=search",
        "tools/call",
        NARROW,
        name="search_tools",
        arguments={"query": "money"},
    )
    assert json.loads(found["result"]["content"][0]["text"])["tools"] == []
    called = rpc(
        gateway,
        "mode=search",
        "tools/call",
        NARROW,
        name="call_tool",
        arguments={"name": "home__pay"},
    )
    assert called["result"]["_meta"]["cordis/error"]["data"]["kind"] == "not_found"


def test_include_narrows_lists_searches_and_calls_and_never_widens(gateway):
    assert names(gateway, include=["home/p*,*__m0001", "nothing"]) == ["home__pay", "many__m0001"]
    assert names(gateway, NARROW, include="home") == ["home__getForecast"]
    assert names(gateway, include="many/m0500", q="widgets") == ["many__m0500"]
    assert len(rpc(gateway, "include=home", "tools/list")["result"]["tools"]) == len(HOME)
    assert "error" in rpc(gateway, "include=many", "tools/call", name="home__pay")
    indirect = {"name": "call_tool", "arguments": {"name": "home__pay"}}
    for include, is_error in (("many", True), ("home", False)):
        query = f"mode=search&include={include}"
        assert rpc(gateway, query, "tools/call", **indirect)["result"]["isError"] is is_error
        body = {"tool_calls": [{"id": "1", "function": indirect}]}
        [meta] = gateway.http.post(f"/v1/tools/execute?{query}", json=body).json()["meta"]["calls"]
        assert ("error" in meta) is is_error


def test_pages_neither_repeat_nor_skip_when_the_list_changes_between_them(gateway):
    whole, page = names(gateway), rpc(gateway, "", "tools/list")["result"]
    seen = page["tools"]
    assert len(seen) == PAGE_SIZE
    gateway.patch("home", {"enabled": False})
    try:
        assert names(gateway, q="weather") == []
        while "nextCursor" in page:
            page = rpc(gateway, "", "tools/list", cursor=page["nextCursor"])["result"]
            seen += page["tools"]
    finally:
        gateway.patch("home", {"enabled": None})
    assert [tool["name"] for tool in seen] == whole
    assert names(gateway, q="weather") == ["home__getForecast"]
    assert rpc(gateway, "", "tools/list", cursor=7)["error"]["code"] == -32602


@pytest.mark.parametrize("format", ["openai", "responses", "anthropic", "gemini", "deepseek"])
def test_each_chat_format_lists_the_two_tools(gateway, format):
    text = gateway.http.get(f"/v1/tools?mode=search&strict=true&format={format}").text
    assert "search_tools" in text and "call_tool" in text and "home__" not in text


def test_a_chat_model_searches_and_calls(gateway):
    calls = [
        ("search_tools", {"query": "weather", "limit": None}),
        ("call_tool", {"name": "home__getForecast", "arguments": '{"city": "Oslo"}'}),
        ("call_tool", {"name": "home__getForecast"}),
        ("call_tool", {"name": "call_tool"}),
        ("search_tools", {}),
    ]
    body = [{"id": "1", "function": {"name": name, "arguments": given}} for name, given in calls]
    messages = gateway.http.post("/v1/tools/execute", json={"tool_calls": body}).json()["messages"]
    found, called, *errors = (message["content"] for message in messages)
    assert json.loads(found)["tools"][0]["inputSchema"] == HOME[0]["input_schema"]
    assert json.loads(called) == {"city": "Oslo"}
    for error, says in zip(errors, ("city", "not_found", "query"), strict=True):
        assert error.startswith("Error") and says in error


def test_a_key_with_a_limit_can_still_call_the_best_match_and_sees_the_others(gateway):
    asked = {"name": "search_tools", "arguments": {"query": "weather widgets"}}
    [block] = rpc(gateway, "mode=search", "tools/call", SHORT, **asked)["result"]["content"]
    found = json.loads(block["text"])
    assert len(block["text"]) <= 400 and "truncated" not in block["text"] and found["note"]
    assert [tool["name"] for tool in found["tools"]] == names(gateway, q="weather widgets")
    assert found["tools"][0]["inputSchema"]["required"] == ["city"]


def test_matches_fit_any_limit_and_a_param_named_like_a_note_stays():
    own = method("m", "Does a thing. At length. " * 9, title="Its title " * 9)
    entries = [
        {"name": str(n) * 51, "description": own["description"], "inputSchema": own["input_schema"]}
        for n in range(5)
    ]
    for limit in range(100, 3000, 7):
        tools = (result := fitted(entries, limit))["tools"]
        assert chars_in(result) <= limit and tools
        assert [tool["name"] for tool in tools] == [one["name"] for one in entries[: len(tools)]]
        assert limit < 300 or "title" in tools[0]["inputSchema"]["properties"]
    assert tools == entries


async def test_the_bridge_takes_include_and_mode(gateway):
    arguments = [*CORDIS[1:], "mcp", "--mode", "search", "--include", "many/m0007"]
    env = {"CORDIS_URL": gateway.url, "CORDIS_API_KEY": ALL}
    async with Client(StdioServerParameters(command=CORDIS[0], args=arguments, env=env)) as client:
        found = await client.call_tool("search_tools", {"query": "widgets"})
    assert [t["name"] for t in json.loads(found.content[0].text)["tools"]] == ["many__m0007"]


def test_the_command_lists_by_size_and_searches(gateway):
    env = {"CORDIS_API_KEY": NARROW}
    rows = json.loads(gateway.cli("tools", "--json", env=env).stdout)
    assert [row["name"] for row in rows] == ["home__getForecast", "many__m0999"]
    assert rows[0]["bytes"] > rows[1]["bytes"] > 0
    shown = gateway.cli("tools", "count", "widgets", env=env).stdout
    assert "many__m0999" in shown and "1 tool(s)" in shown


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_client_creates_a_github_issue_in_two_steps(github, mode):
    gateway, stand_in = github
    async with Client(f"{gateway.url}/mcp?mode=search", mode=mode) as client:
        listed = await client.list_tools()
        assert [tool.name for tool in listed.tools] == ["search_tools", "call_tool"]
        assert len(listed.model_dump_json(exclude_none=True)) < 1500  # 500 tokens, at the least
        found = await client.call_tool("search_tools", {"query": "create an issue"})
        best = json.loads(found.content[0].text)["tools"][0]
        assert "owner" not in best["inputSchema"]["properties"]
        given = {"name": best["name"], "arguments": {"repo": "r", "title": mode}}
        assert not (await client.call_tool("call_tool", given)).is_error
    sent = stand_in.seen[-1]
    assert "/repos/acme/r/issues" in repr(sent) and json.loads(sent.body) == {"title": mode}


@pytest.mark.parametrize("query", ["create a pull request", "propose a change"])
def test_a_renamed_tool_is_found_first_by_its_first_sentence_or_new_name(github, query):
    assert names(github[0], q=query)[0] == "propose_change"


def test_a_renamed_tool_is_still_found_by_the_words_of_its_method(github):
    assert names(github[0], q="octocat")[0] == "mascot"


@pytest.fixture(scope="module")
def github(tmp_path_factory):
    if not WELL_KNOWN["github"].exists():
        missing("GitHub's API document is missing; .ci/run installs it")
    stand_in = Scripted()
    entry = {"name": "github", "protocol": "openapi", "endpoint": stand_in.url}
    entry["spec"] = str(WELL_KNOWN["github"])
    entry["methods"] = {
        "issues/create": {"fixed": {"owner": "acme"}},
        "pulls/create": {"tool_name": "propose_change"},
        "meta/get-octocat": {"tool_name": "mascot", "description": "Draws a picture."},
    }
    gateway = Gateway(tmp_path_factory.mktemp("github"), {"plugins": [entry]})
    yield gateway, stand_in
    gateway.stop()
    stand_in.stop()


def model_files():
    needs_module("onnxruntime")
    from huggingface_hub import hf_hub_download

    try:
        return [hf_hub_download(MODEL, name) for name in ("tokenizer.json", "onnx/model.onnx")]
    except OSError:
        missing(f"{MODEL} cannot be downloaded")


def test_a_model_finds_by_meaning_and_embeds_only_what_changed(start_gateway, fake_plugin):
    files, entry = model_files(), {"name": "home", "endpoint": fake_plugin(methods=HOME).url}
    gateway = start_gateway(entry, search={"model": MODEL})
    assert "onnxruntime" not in Path(f"/proc/{gateway.popen.pid}/maps").read_text()
    assert names(gateway, q="will it rain tomorrow")[0] == "home__getForecast"
    entry["methods"] = {"pay": {"description": "Feeds the dog."}}
    gateway.reload({"plugins": [entry], "search": {"model": MODEL}})
    assert names(gateway, q="my puppy is hungry")[0] == "home__pay"

    def embedded():
        return [line["embedded"] for line in gateway.log_lines() if "embedded" in line]

    gateway.wait_until(lambda: len(embedded()) == 2)
    assert embedded() == [len(HOME), 1]

    (gateway.directory / "model").mkdir()
    in_folder = {"plugins": [entry], "search": {"model": "model"}}
    gateway.reload(in_folder)
    assert names(gateway, q="weather") == ["home__getForecast"]
    gateway.wait_until(lambda: "needs tokenizer.json" in gateway.output)
    for file in files:
        shutil.copy(file, gateway.directory / "model")
    gateway.reload(in_folder)
    assert names(gateway, q="will it rain tomorrow")[0] == "home__getForecast"
