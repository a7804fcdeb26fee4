"""Tools with awkward schemas behind a real gateway, listed and called on each way in."""

import json

import pytest

from cordis_harness.catalog.tool_names import unabridged_name
from cordis_harness.toolset import trimming
from tests.support import vendor_rules
from tests.support.fake_plugin import FakePlugin
from tests.support.gateway import Gateway
from tests.support.upstreams import Scripted, ScriptedMcp, tool
from tests.support.workshop import IMAGE, legacy, method, modern
from tests.toolset.clients import assert_listed_everywhere, chat_lists, misfits, typescript_client

TEXT, WHOLE, CLOSED = {"type": "string"}, {"type": "integer"}, {"additionalProperties": False}
DRAFT = "http://json-schema.org/draft-0{}/schema#".format


def holding(required=(), **properties):
    return {"type": "object", "required": list(required), "properties": properties}


PLACE = holding(["city"], city=TEXT, zip=TEXT)
PAGE = holding(**{"$skip": WHOLE}, tags={"type": "object"})
ODD_NAMES = {"ids[]": {"type": "array", "items": WHOLE}, "ids": TEXT, "filter[state]": TEXT}
ODD_NAMES |= {"$top": WHOLE, "城市": TEXT, "größe": WHOLE, "a/b": WHOLE, "x" * 70: TEXT}
INPUTS = {
    "names": holding(["$top"], **ODD_NAMES, page=PAGE, sort={"enum": ["$top"]}) | CLOSED,
    "referring": holding(to={"$ref": "#/$defs/P"}, note=TEXT, due={"type": ["string", "null"]})
    | {"$defs": {"P": PLACE}},
    "choice": {
        "type": "object",
        "oneOf": [
            holding(["kind", "id"], kind={"const": "id"}, id=WHOLE),
            holding(["kind", "name"], kind={"const": "name"}, name=TEXT),
        ],
    },
    "tuple": holding(at={"type": "array", "items": [WHOLE, TEXT], "additionalItems": False})
    | {"$schema": DRAFT(7)},
    "lookahead": holding(user=TEXT | {"pattern": r"^(?!admin)\w+$"}),
    "none": holding() | CLOSED,
    "lines": holding(["end"], end={"enum": ["\n", "\r\n"]}),
    "sound": holding(["a"], a=TEXT | {"pattern": "^[a-z]+$"}, to={"anyOf": [PLACE, TEXT]})
    | {"$schema": DRAFT(7), "title": "Sound"},
    "huge": holding(
        **{
            f"a{n}": holding(
                **{f"b{m}": holding(c=WHOLE | {"description": "d" * 200}) for m in range(30)}
            )
            for n in range(30)
        }
    ),
}
# Each with a value that fits it.
OUTPUTS = {
    "escape": (TEXT | {"pattern": r"^\d{5}\-\d{4}$"}, "12345-6789"),
    "group": (TEXT | {"pattern": "(?P<n>.)"}, "a"),
    "flags": (TEXT | {"pattern": "(?i)^a$"}, "A"),
    "negated": ({"not": TEXT | {"pattern": r"a\-"}}, "b"),
    "one-of": ({"oneOf": [TEXT | {"pattern": r"a\-"}, TEXT | {"pattern": r"b\-"}]}, "a-"),
    "keys": ({"patternProperties": {r"^a\-": WHOLE}} | CLOSED, {"a-": 1}),
    "prefix": ({"prefixItems": [TEXT], "items": WHOLE}, ["a", 1]),
    "old-tuple": ({"items": [TEXT], "additionalItems": WHOLE}, ["a", 1]),
    "nullable": ({"nullable": True}, None),
    "id": ({"id": "thing"} | TEXT, "a"),
    "same-id-1": ({"$id": "https://example.com/it"} | TEXT, "a"),
    "same-id-2": ({"$id": "https://example.com/it"} | WHOLE, 1),
    "example": ({"example": {"a": {"$id": "1", "n": 1}, "b": {"$id": "1"}}}, 1),
    "async": ({"$async": True, "formatMinimum": "2020"} | TEXT, "a"),
    "no-values": ({"anyOf": [{"enum": []}, TEXT]}, "a"),
    "anything": (True, 1),
}
OLD_DRAFTS = {f"draft-{n}": holding(["it"], it=WHOLE) | {"$schema": DRAFT(n)} for n in (4, 6, 7)}
ISSUES = {
    "openapi": "3.1.0",
    "info": {"title": "Issues", "version": "1"},
    "paths": {
        "/issues/{name}/labels": {
            "post": {
                "operationId": "issues/add-labels",
                "parameters": [
                    {"name": "name", "in": "path", "required": True, "schema": TEXT},
                    {"name": "filter[state]", "in": "query", "schema": TEXT},
                ],
                "requestBody": {
                    "content": {
                        "application/json": {
                            "schema": {"oneOf": [holding(labels={"type": "array"}), TEXT]}
                        }
                    }
                },
                "responses": {"200": {"description": "Done"}},
            }
        }
    },
}


def _echo(message):
    given = message["params"].get("arguments", {})
    text = {"type": "text", "text": json.dumps(given)}
    images = [IMAGE] if message["params"]["name"] == "paint" else []
    return {"content": [text, *images], "structuredContent": given}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, request):
    """`own` has each schema as a contract, and `up` as an MCP server lists it. Both echo."""
    outputs = {name: holding(it=schema) for name, (schema, _) in OUTPUTS.items()} | OLD_DRAFTS
    own = FakePlugin(
        lambda params: params,
        methods=[method(name, schema) for name, schema in INPUTS.items()]
        + [method(name, None, schema) for name, schema in outputs.items()],
    )
    up = ScriptedMcp(
        _echo,
        tools=[tool(name, inputSchema=schema) for name, schema in INPUTS.items()]
        + [tool(name, outputSchema=schema) for name, schema in outputs.items()],
    )
    digit, issues = ScriptedMcp(_echo, tools=[tool("paint")]), Scripted()
    directory = tmp_path_factory.mktemp("lists")
    (directory / "issues.json").write_text(json.dumps(ISSUES))
    api = issues.entry("api", protocol="openapi", spec="issues.json")
    started = Gateway(
        directory, {"plugins": [own.entry("own"), up.entry("up"), digit.entry("3d"), api]}
    )
    for running in (own, up, digit, issues, started):
        request.addfinalizer(running.stop)
    for name in ("own", "up", "3d", "api"):
        started.wait_for(name)
    started.issues = issues
    return started


def call_item(format, name, arguments):
    text = json.dumps(arguments)
    return {
        "openai": {"id": "c", "type": "function", "function": {"name": name, "arguments": text}},
        "responses": {"type": "function_call", "call_id": "c", "name": name, "arguments": text},
        "anthropic": {"type": "tool_use", "id": "c", "name": name, "input": arguments},
        "gemini": {"functionCall": {"id": "c", "name": name, "args": arguments}},
    }[format]


def execute(gateway, *items, **query):
    return gateway.http.post("/v1/tools/execute", json={"tool_calls": items}, params=query)


@pytest.fixture(params=["legacy", "modern", "openai", "responses", "anthropic", "gemini"])
def ask(request, gateway):
    """The text that a model reads after a call on one way in."""

    def ask(name, arguments):
        way, params = request.param, {"name": name, "arguments": arguments}
        if way in ("legacy", "modern"):
            sent = {"json": legacy("tools/call", **params)}
            sent = modern("tools/call", **params) if way == "modern" else sent
            return gateway.http.post("/mcp", **sent).json()["result"]["content"][0]["text"]
        [message] = execute(gateway, call_item(way, name, arguments)).json()["messages"]
        if way == "gemini":
            return next(iter(message["parts"][0]["functionResponse"]["response"].values()))
        if way == "anthropic":
            return message["content"][0]["content"][0]["text"]
        return message["output" if way == "responses" else "content"]

    return ask


@pytest.fixture(params=["own", "up"])
def plugin(request):
    return request.param


@pytest.fixture(scope="module")
def listed(gateway):
    tools = gateway.http.post("/mcp", json=legacy("tools/list")).json()["result"]["tools"]
    return {tool["name"]: tool["inputSchema"] for tool in tools}


def test_every_tool_lists_in_both_typescript_clients_and_meets_each_vendors_rules(gateway):
    tools, _ = assert_listed_everywhere(gateway)
    assert len(tools) == 2 * len(INPUTS | OUTPUTS | OLD_DRAFTS) + 2


def test_the_rules_refuse_these_schemas_as_they_were_written():
    refused = {name for name, schema in INPUTS.items() if any(vendor_rules.schema_problems(schema))}
    assert refused == {"names", "choice", "tuple", "lookahead"}
    for format, name in [("deepseek", "none"), ("openai", "lines"), ("openai", "sound")]:
        function = {"name": name, "parameters": INPUTS[name] | CLOSED, "strict": True}
        assert vendor_rules.problems(format, [{"function": function}])


@pytest.mark.parametrize("major", [1, 2])
def test_a_typescript_client_takes_each_result_that_fits_the_real_schema(gateway, major):
    values = {name: value for name, (_, value) in OUTPUTS.items()} | dict.fromkeys(OLD_DRAFTS, 1)
    calls = [
        {"name": f"{plugin}__{name}", "arguments": {"it": value}}
        for plugin in ("own", "up")
        for name, value in values.items()
    ]
    tools, results = typescript_client(gateway, major, calls)
    assert sum("outputSchema" in tool for tool in tools) == len(calls)
    for call, result in zip(calls, results, strict=True):
        assert result.get("structuredContent") == call["arguments"], (call, result)


def test_a_schema_that_needs_no_repair_is_listed_as_it_is(listed, plugin):
    for name in ("sound", "none", "lines"):
        assert listed[f"{plugin}__{name}"] == INPUTS[name]


def test_safe_names_are_listed_and_real_names_sent(ask, listed, plugin):
    shown = dict(zip(ODD_NAMES, listed[f"{plugin}__names"]["properties"], strict=False))
    assert (shown["$top"], shown["filter[state]"], shown["ids"]) == ("top", "filter_state", "ids")
    assert "城市" in listed[f"{plugin}__names"]["properties"][shown["城市"]]["description"]
    real = {"ids[]": [1], "ids": "a", "$top": 5, "城市": "上海", "x" * 70: "b"}
    given = {shown[name]: value for name, value in real.items()}
    free = {"tags": {"skip": 1, "top": None}}
    answer = ask(f"{plugin}__names", given | {"page": {"skip": 2} | free})
    assert json.loads(answer) == real | {"page": {"$skip": 2} | free}
    assert json.loads(ask(f"{plugin}__names", real)) == real
    assert "also given" in ask(f"{plugin}__names", {"top": 1, "$top": 2})


def test_a_refusal_speaks_of_the_names_that_were_shown(ask, plugin):
    for arguments, says in [
        ({}, ['/top: "top" is a required', "add 'top'"]),
        ({"topp": 1}, ["rename 'topp' to 'top'"]),
        ({"top": 1, "page": {"skip": "x"}}, ["/page/skip: "]),
        ({"top": 1, "a_b": "x"}, ["/a_b: "]),
        ({"top": 1, "filter_stat": "x"}, ["to 'filter_state'"]),
    ]:
        answer = ask(f"{plugin}__names", arguments)
        assert all(words in answer for words in says) and "$" not in answer, answer
    assert 'use one of ["$top"]' in ask(f"{plugin}__names", {"top": 1, "sort": "x"})


def test_null_and_json_text_are_forgiven_where_they_can_mean_nothing_else(ask, listed, plugin):
    name = f"{plugin}__referring"
    assert listed[name]["properties"]["to"] == PLACE and "$defs" not in listed[name]
    given = {"to": '{"city": "Oslo"}', "note": None, "due": None}
    assert json.loads(ask(name, given)) == {"to": {"city": "Oslo"}, "due": None}
    assert json.loads(ask(name, {"note": "{}"})) == {"note": "{}"}
    assert "/to/city: " in ask(name, {"to": {"city": None}})
    assert "/to/zip: " in ask(name, {"to": {"city": "Oslo", "zip": None}})
    assert "/to: " in ask(name, {"to": "[1]"})


def test_a_direct_call_is_forgiven_nothing(gateway):
    for name, params in [("referring", {"note": None}), ("names", {"top": 1})]:
        assert gateway.call(name, params, plugin="own").status_code == 400


def test_a_rule_that_is_not_listed_is_told_and_still_enforced(ask, listed, plugin):
    choice = listed[f"{plugin}__choice"]
    assert (list(choice["properties"]), choice["required"]) == (["kind", "id", "name"], ["kind"])
    assert "(?!admin)" in listed[f"{plugin}__lookahead"]["properties"]["user"]["description"]
    for name, good, bad in [
        ("choice", {"kind": "id", "id": 1}, {"kind": "id", "name": "a"}),
        ("tuple", {"at": [1, "a"]}, {"at": ["a", 1]}),
        ("lookahead", {"user": "ada"}, {"user": "admin"}),
        ("huge", {"a0": {"b0": {"c": 1}}}, {"a0": {"b0": {"c": "x"}}}),
    ]:
        assert json.loads(ask(f"{plugin}__{name}", good)) == good
        assert "invalid_params" in ask(f"{plugin}__{name}", bad)


def test_a_large_schema_keeps_its_params_and_loses_depth(listed, plugin):
    huge = listed[f"{plugin}__huge"]
    assert list(huge["properties"]) == list(INPUTS["huge"]["properties"])
    assert trimming.is_too_large(INPUTS["huge"]) and not trimming.is_too_large(huge)


def test_a_misplaced_field_is_to_be_moved_and_nothing_is_sent_till_then(ask, gateway):
    name, before = "api__issues__add-labels", len(gateway.issues.seen)
    assert "move 'labels' into 'body'" in ask(name, {"name": "n", "labels": ["bug"]})
    ask(name, {"name": "n", "filter_state": "open", "body": {"labels": ["bug"]}})
    [sent] = [seen for seen in gateway.issues.seen[before:] if seen.verb == "POST"]
    assert sent.target == "/issues/n/labels?filter%5Bstate%5D=open"
    assert sent.json == {"labels": ["bug"]}


def test_a_name_with_a_hash_calls_a_tool_that_is_listed_without_one(ask):
    name = unabridged_name("up", "names")
    assert json.loads(ask(name, {"top": 1})) == {"$top": 1}


def test_one_tools_name_with_anothers_hash_calls_neither(gateway):
    name = unabridged_name("up", "names").replace("names", "none")
    assert "There is no tool" in execute(gateway, call_item("openai", name, {})).text


def test_a_tool_that_does_not_fit_strict_mode_stays_non_strict(gateway):
    strict = {
        format: {name for name, _, is_strict in vendor_rules.functions(format, tools) if is_strict}
        for (format, asked), tools in chat_lists(gateway).items()
        if asked
    }
    assert "own__none" in strict["responses"] and "own__none" not in strict["deepseek"]
    assert {"own__lines", "own__names", "own__choice"} <= strict["openai"] & strict["deepseek"]
    assert "own__choice" in strict["anthropic"] and "up__names" not in strict["anthropic"]


def test_calls_among_other_output_are_answered_as_each_vendors_library_wants(gateway):
    others = {
        "openai": [],
        "responses": [{"type": "reasoning", "id": "r", "summary": []}],
        "anthropic": [{"type": "text", "text": "Let me see."}],
        "gemini": [{"text": "Let me see.", "function_call": None}],
    }
    answers = {}
    for format, items in others.items():
        name = "_3d__paint" if format == "gemini" else "3d__paint"
        calls = call_item(format, name, {}), call_item(format, "own__nothing", {})
        answers[format] = execute(gateway, *items, *calls).json()["messages"]
        assert execute(gateway, *items, format=format).json()["messages"] == []
    painted, refused = answers["responses"]
    assert painted["output"][1]["image_url"] == f"data:image/png;base64,{IMAGE['data']}"
    assert refused["output"].startswith("Error: ")
    painted, refused = (part["functionResponse"] for part in answers["gemini"][0]["parts"])
    assert (painted["name"], painted["id"]) == ("_3d__paint", "c") and "error" in refused[
        "response"
    ]
    assert painted["parts"] == [{"inlineData": {"mimeType": "image/png", "data": IMAGE["data"]}}]
    samples = [(format, "messages", messages) for format, messages in answers.items()]
    samples += [(format, "tools", tools) for (format, _), tools in chat_lists(gateway).items()]
    wrong = ("responses", "tools", [{"type": "function", "name": "a", "parameters": {}}])
    assert misfits([*samples, wrong])[0].startswith("responses tools 1 validation error")


def test_geminis_calls_may_be_bare_and_have_no_id(gateway):
    [message] = execute(gateway, {"name": "own__none", "args": None, "id": None}).json()["messages"]
    answered = {"name": "own__none", "response": {"output": "{}"}}
    assert message == {"role": "user", "parts": [{"functionResponse": answered}]}
    assert execute(gateway, {"functionCall": {"args": {}}}).status_code == 400
    assert execute(gateway, {"type": "function_call", "name": "own__none"}).status_code == 400
