import json

import pytest

from cordis_harness.catalog import params
from cordis_harness.catalog.index import Index
from cordis_harness.core.curation import Curation
from cordis_harness.core.target import Target
from cordis_protocol.contract import Method, MethodSpec
from cordis_protocol.schema import Schema
from cordis_runtime.ports import free_port
from tests.support import ways_in
from tests.support.audit_log import audit_records
from tests.support.fake_plugin import FakePlugin, Raw
from tests.support.gateway import Gateway, kind
from tests.support.processes import cordis
from tests.support.workshop import bearer, legacy

TEXT = {"type": "string"}
ISSUE = {
    "type": "object",
    "properties": {"owner": TEXT, "title": TEXT, "debug": {"type": "boolean"}},
    "required": ["owner", "title"],
    "additionalProperties": False,
}
METHODS = [
    {
        "name": name,
        "description": "As it was.",
        "input_schema": ISSUE,
        "output_schema": {"type": "object"},
    }
    for name in ("create", "mine", "close", "plain", "long")
]
CURATED = {
    "create": {
        "tool_name": "file_bug",
        "description": "Files a bug.",
        "hide": ["debug"],
        "fixed": {"owner": "acme"},
    },
    "mine": {"fixed": {"owner": "$.caller.name + '/' + $.context.team"}},
    "close": {"enabled": False},
    "long": {"max_result_chars": 400},
}
KEYS = [
    {"name": "ops", "key": "ops-key-0123456789abcdef", "admin": True},
    {"name": "small", "key": "small-key-0123456789abcdef", "max_result_chars": 200},
]
OPS, SMALL = (key["key"] for key in KEYS)


def answer(given):
    return {"rows": list(range(5000)), "next": "n"} if given["title"] == "many" else given


def pipeline(name, method, **mapping):
    node = {"id": "n", "capability": f"git/{method}", "input_mapping": mapping}
    return json.dumps({"pipeline_id": name, "nodes": [node]})


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    directory = tmp_path_factory.mktemp("curation")
    git, broken = FakePlugin(answer, methods=METHODS), FakePlugin(lambda _: Raw(503))
    pipelines = {
        "via-file_bug": pipeline("via-file_bug", "create", title="$.title"),
        "sly": pipeline("sly", "create", title="t", owner="$.owner"),
        "closing": pipeline("closing", "close", title="t", owner="o"),
    }
    for name, text in pipelines.items():
        (directory / f"{name}.json").write_text(text)
    backup = {"idempotent": True, "fallback": [{"plugin": "git", "method": "create"}]}
    plugins = [
        {"name": "git", "endpoint": git.url, "methods": CURATED},
        {"name": "broken", "endpoint": broken.url, "retry_count": 0, **backup},
    ]
    config = {"plugins": plugins, "auth": {"keys": KEYS}, "pipelines": ["*.json"]}
    gateway = Gateway(directory, config | {"log": {"payloads": True}}, key=OPS)
    gateway.git = git
    yield gateway
    for one in (gateway, git, broken):
        one.stop()


def listed(gateway, **options):
    tools = gateway.http.post("/mcp", json=legacy("tools/list"), **options).json()["result"][
        "tools"
    ]
    return {tool["name"]: tool for tool in tools}


def test_models_see_the_curated_tool_and_records_keep_its_id(gateway):
    tools = listed(gateway)
    assert {"git__create", "git__close"}.isdisjoint(tools)
    assert tools["file_bug"]["description"] == "Files a bug."
    schema = tools["file_bug"]["inputSchema"]
    assert (schema["properties"], schema["required"]) == ({"title": TEXT}, ["title"])
    for path in ("/v1/tools?include=file_bug&strict=true", "/v1/tools?q=file+bug&limit=1"):
        text = gateway.http.get(path).text
        assert "file_bug" in text and "owner" not in text and "debug" not in text
    gateway.result("create", {"title": "t", "debug": True})
    gateway.wait_until(lambda: audit_records(gateway.data_dir, method="create"))
    assert "file_bug" not in gateway.http.get("/metrics").text.replace("via-file_bug", "")


def call_tool(gateway, tool, given):
    return ways_in.chat(gateway, "call_tool", {"name": tool, "arguments": given})


def by_id(gateway, tool, given):
    return ways_in.http(gateway, "git__create", given)


@pytest.mark.parametrize(
    "way",
    [by_id, ways_in.tool_route, ways_in.chat, ways_in.mcp_legacy, ways_in.mcp_modern, call_tool],
)
def test_a_fixed_param_is_set_and_no_caller_can_set_it(gateway, way):
    gateway.git.hits.clear()
    assert way(gateway, "file_bug", {"title": "t", "owner": "other"}).kind == "invalid_params"
    assert way(gateway, "file_bug", {"title": "t"}).error is None
    assert [hit.params for hit in gateway.git.hits] == [{"title": "t", "owner": "acme"}]


def test_a_fixed_value_is_not_logged_even_where_it_is_echoed(gateway):
    assert gateway.result("create", {"title": "logged"})["owner"] == "acme"
    gateway.wait_until(lambda: '"title":"logged"' in gateway.output)
    [line] = [line for line in gateway.output.splitlines() if '"title":"logged"' in line]
    assert "acme" not in line


def test_it_holds_for_nodes_and_backups(gateway):
    gateway.git.hits.clear()
    assert ways_in.node(gateway, "file_bug", {"title": "t"}).error is None
    for target, given in (("sly", {}), ("broken", {"title": "t"})):
        assert gateway.call(params={"owner": "other"} | given, target=target).status_code == 200
    assert [hit.params for hit in gateway.git.hits] == [{"title": "t", "owner": "acme"}] * 3
    assert "'owner' is `fixed`" in gateway.output


def test_an_expression_is_computed_for_each_call_or_refuses_it(gateway):
    assert gateway.result("mine", {"title": "t"}, context={"team": "a"})["owner"] == "ops/a"
    assert kind(gateway.call("mine", {"title": "t"})) == "missing_context"
    assert kind(gateway.call("mine", {"title": "t"}, context={"team": 1})) == "invalid_params"


def test_patch_switches_a_method_but_cannot_touch_what_is_fixed(gateway):
    given = {"owner": "o", "title": "t"}
    assert kind(gateway.call("close", given)) == "not_found"
    assert "close" not in gateway.capability("git")["methods"]
    assert "git/close is disabled" in gateway.call(target="closing").text
    for change in ({"fixed": None}, {"fixed": {"owner": "other"}}, {"tool_name": "x"}):
        assert "edit the file" in gateway.patch("git", {"methods": {"create": change}}).text
    switched = {
        "close": {"enabled": True},
        "plain": {"enabled": False},
        "create": {"timeout_ms": 9000},
    }
    assert gateway.patch("git", {"methods": switched}).status_code == 200
    assert listed(gateway).keys() & {"git__close", "git__plain"} == {"git__close"}
    assert gateway.result("close", given) == given
    assert kind(gateway.call("plain", given)) == "not_found"
    assert gateway.result("create", {"title": "t"})["owner"] == "acme"
    assert gateway.patch("git", {"methods": None}).status_code == 200
    assert gateway.result("create", {"title": "t"})["owner"] == "acme"
    assert "git__plain" in listed(gateway)


@pytest.mark.parametrize(
    ("tool", "key", "limit"),
    [("git__long", OPS, 400), ("git__long", SMALL, 200), ("git__plain", SMALL, 200)],
)
def test_models_get_a_cut_result_and_programs_the_whole(gateway, tool, key, limit):
    given, options = {"owner": "o", "title": "many"}, {"headers": bearer(key)}
    call = legacy("tools/call", name=tool, arguments=given)
    result = gateway.http.post("/mcp", json=call, **options).json()["result"]
    calls = {"tool_calls": [{"id": "1", "function": {"name": tool, "arguments": given}}]}
    [message] = gateway.http.post("/v1/tools/execute", json=calls, **options).json()["messages"]
    assert message["content"] == result["content"][0]["text"]
    assert limit - 50 < len(message["content"]) <= limit
    assert json.loads(message["content"])["rows"][-1].endswith("more items left out]")
    assert "structuredContent" not in result
    assert "outputSchema" not in listed(gateway, **options)[tool]
    assert "outputSchema" in listed(gateway)["git__plain"]
    whole = gateway.call(params=given, target=tool.replace("__", "/"), **options)
    assert len(whole.json()["result"]["rows"]) == 5000


FAULTS = [
    ("craete: {hide: [debug]}", "no such method"),
    ("create: {hide: [debgu]}", "no param 'debgu'"),
    ("create: {hide: [title]}", "requires 'title'"),
    ("create: {fixed: {ownr: a}}", "no param 'ownr'"),
    ("create: {fixed: {owner: 5}}", "would refuse this value"),
    ("create: {fixed: {owner: $.title}}", "params"),
    ("create: {fixed: {owner: $.caller.nme}}", "has no 'nme'"),
    ("create: {fixed: {owner: $.params.title +}}", "syntax error"),
    ("create: {tool_name: git__plain}", "also the tool name of git/plain"),
    ("create: {tool_name: call_tool}", "taken by `mode=search`"),
    ("create: {tool_name: a b}", "`tool_name` is a letter"),
]


@pytest.mark.parametrize(("entry", "says"), FAULTS)
def test_a_bad_setting_is_refused_with_file_and_line(gateway, entry, says):
    good = gateway.config_file.read_text()
    kept = {key: value for key, value in json.loads(good).items() if key in ("server", "auth")}
    lines = [f"{key}: {json.dumps(value)}" for key, value in kept.items()]
    lines += [
        "plugins:",
        "- name: git",
        f"  endpoint: {gateway.git.url}",
        "  methods:",
        f"    {entry}",
    ]
    try:
        [fault] = gateway.reload("\n".join(lines)).json()["error"]["data"]["faults"]
    finally:
        gateway.write_config(good)
    assert "harness.yaml:7: " in fault and says in fault


@pytest.mark.parametrize(("method", "param"), [("create", "ownr"), ("craete", "owner")])
def test_a_typo_that_shows_late_closes_the_method(gateway, start_gateway, method, param):
    methods = {method: {"fixed": {param: "acme"}}}
    late = start_gateway({"name": "git", "endpoint": gateway.git.url, "methods": methods})
    assert kind(late.call("create", {"owner": "other", "title": "t"})) == "unavailable"
    late.wait_until(lambda: "did you mean" in late.output and "harness.yaml:" in late.output)
    assert cordis("check", cwd=late.directory).returncode == 1


def test_a_misspelt_method_that_is_disabled_closes_those_that_may_be_meant(gateway, start_gateway):
    methods = {"craete": {"enabled": False}, "plain": {"enabled": True}}
    late = start_gateway({"name": "git", "endpoint": gateway.git.url, "methods": methods})
    given = {"owner": "o", "title": "t"}
    assert kind(late.call("create", given)) == "unavailable"
    assert late.result("plain", given) == given
    late.wait_until(lambda: "did you mean 'create'" in late.output)


def test_so_does_a_patch_that_came_before_the_contract(start_gateway, fake_plugin):
    plugin, given = fake_plugin(methods=METHODS), {"owner": "o", "title": "t"}
    plugin.describe = Raw(503)
    late = start_gateway(plugin.entry("git"))
    assert late.patch("git", {"methods": {"craete": {"enabled": False}}}).status_code == 200
    plugin.describe = None
    late.wait_for("git")
    assert kind(late.call("create", given)) == "unavailable"
    assert late.patch("git", {"methods": {"craete": None}}).status_code == 200
    assert late.result("create", given) == given


@pytest.mark.parametrize("own", [{"fixed": {"owner": "acme"}}, {"enabled": False}])
def test_a_plugin_that_was_never_up_hands_no_such_call_to_its_backup(gateway, start_gateway, own):
    down = {"name": "down", "endpoint": f"http://127.0.0.1:{free_port()}"}
    down["methods"] = {"plain": own}
    down["fallback"] = [{"plugin": "git", "method": "plain"}]
    other = start_gateway(down, {"name": "git", "endpoint": gateway.git.url})
    assert kind(other.call(params={"owner": "o", "title": "t"}, plugin="down")) == "unavailable"
    named = other.call("plain", {"title": "t"}, plugin="down")
    assert '"owner":"acme"' in named.text if "fixed" in own else kind(named) == "not_found"


def test_params_are_taken_out_wherever_the_root_declares_them():
    node = {"properties": {"owner": TEXT, "child": {"$ref": "#/$defs/node"}}, "required": ["owner"]}
    secret = {"properties": {"debug": {"$ref": "#/$defs/debug"}}, "required": ["debug"]}
    schema = Schema(
        {
            "$ref": "#/$defs/node",
            "oneOf": [secret, {"required": ["title"]}],
            "$defs": {"node": node, "debug": {"description": "Hush"}},
        }
    )
    assert params.required(schema) == {"owner"}
    shown = params.without(schema, given={"owner"}, unlisted={"owner", "debug"})
    assert set(params.declared(shown)) == {"child", "title"}
    assert "Hush" not in json.dumps(shown.source)
    assert shown.accepts({"title": "t", "child": {"owner": "o"}})
    assert not shown.accepts({"title": "t", "child": {}})
    assert not shown.accepts({})


def test_a_call_finds_each_tool_under_the_name_that_is_listed_even_when_names_clash():
    def target(plugin, name, **curation):
        method = Method(MethodSpec(name=name, input_schema={"type": "object"}, output_schema={}))
        return Target(plugin, method, None, curation=Curation(**curation))

    targets = [
        target("a", "first", tool_name="wanted"),
        target("b", "second", tool_name="wanted"),
        target("b", "third", tool_name="c__taken"),
        target("b", "off", tool_name="off", enabled=False),
        *(target("c", name) for name in ("taken", "x.y", "x/y")),
        target("wanted", "wanted"),
    ]
    listed = Index(targets).tools
    assert (listed["wanted"], listed["c__taken"]) == (targets[0], targets[2])
    assert len(listed) == len(targets) - 1
    for name in (*listed, "a__first", "b__third", "off", "b__off", "none"):
        assert Index(targets).tool(name) is listed.get(name)
