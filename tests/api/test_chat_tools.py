# ruff: noqa: F811
import json
from threading import Barrier

import httpx
import pytest

from tests.support.audit_log import audit_records
from tests.support.gateway import kind
from tests.support.workshop import (
    ADDER_KEY,
    EXACT,
    IMAGE,
    THREAD,
    bearer,
    method,
    wait_for_count,
    workshop,  # noqa: F401
)


def tool_calls(*pairs):
    return [
        {
            "id": f"call_{number}",
            "type": "function",
            "function": {
                "name": name,
                "arguments": given if isinstance(given, str) else json.dumps(given),
            },
        }
        for number, (name, given) in enumerate(pairs)
    ]


def execute(gateway, *pairs, headers=None, **fields):
    body = {"tool_calls": tool_calls(*pairs), **fields}
    response = gateway.http.post("/v1/tools/execute", json=body, headers=headers)
    messages = response.json()["messages"]
    assert [(m["role"], m["tool_call_id"]) for m in messages] == [
        ("tool", call["id"]) for call in body["tool_calls"]
    ]
    return [message["content"] for message in messages]


def functions(gateway, query="", **options):
    listed = gateway.http.get(f"/v1/tools{query}", **options).json()["tools"]
    assert {tool["type"] for tool in listed} == {"function"}
    return {tool["function"]["name"]: tool["function"] for tool in listed}


def test_tools_are_listed_in_each_format(workshop):
    listed = functions(workshop)
    assert list(listed) == sorted(listed)
    assert listed["odd__thread"]["parameters"] == THREAD
    assert listed["add-twice"]["description"] == "Adds b to a, twice."
    assert functions(workshop, "?format=deepseek") == listed
    assert functions(workshop, "?strict=true")["toolbox__add"]["strict"]
    anthropic = workshop.http.get("/v1/tools?format=anthropic").json()["tools"]
    assert anthropic == [
        {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]}
        for f in listed.values()
    ]


def test_a_choice_at_the_root_becomes_words_and_is_still_enforced(workshop):
    parameters = functions(workshop)["odd__loose"]["parameters"]
    assert "anyOf" not in parameters
    assert '"required":["a"]' in parameters["description"]
    assert "invalid_params" in execute(workshop, ("odd__loose", {}))[0]


@pytest.mark.parametrize("query", ["format=gemeni", "strict=maybe", "fromat=anthropic"])
def test_an_option_that_is_not_known_is_refused(workshop, query):
    assert kind(workshop.http.get(f"/v1/tools?{query}")) == "invalid_request"


def test_a_caller_sees_and_calls_only_what_it_may(workshop):
    assert list(functions(workshop, headers=bearer(ADDER_KEY))) == ["toolbox__add"]
    hidden, absent = execute(
        workshop, ("toolbox__echo", {}), ("toolbox__ecko", {}), headers=bearer(ADDER_KEY)
    )
    assert hidden == absent.replace("ecko", "echo")


def test_each_broken_call_says_what_to_fix_and_spares_the_others(workshop):
    trace_id = "c" * 32
    answers = execute(
        workshop,
        ("toolbox__add", '{"a": 1, "b": '),
        ("toolbox__add", "{'a': 1}"),
        ("toolbox__add", "[1, 2]"),
        ("toolbox__add", {"a": 1, "b": "2"}),
        ("toolbox__ad", {}),
        ("toolbox__echo", {"cordis_json": "{"}),
        ("toolbox__echo", "[" * 5000 + "]" * 5000),
        ("toolbox__add", {"a": 1, "b": 2}),
        ("toolbox__echo", ""),
        headers={"traceparent": f"00-{trace_id}-{'b' * 16}-01"},
    )
    hints = ["not valid JSON", "column 2", "must be an object", "/b: ", "mean 'toolbox__add'"]
    hints += ["`cordis_json` is not valid JSON", "128 levels"]
    for answer, hint in zip(answers[:-2], hints, strict=True):
        assert answer.startswith("Error: ") and hint in answer
    assert answers[-2:] == ['{"sum":3}', "{}"]
    statuses = [record["status"] for record in audit_records(workshop.data_dir, trace_id=trace_id)]
    assert (len(statuses), statuses.count("SUCCESS")) == (9, 2)


def test_values_arrive_exactly_and_as_characters(workshop):
    [answer] = execute(workshop, ("toolbox__echo", EXACT))
    assert answer == json.dumps(EXACT, ensure_ascii=False, separators=(",", ":"))


def test_a_strict_models_nulls_are_left_out_but_not_where_a_value_is_required(workshop):
    optional, required = execute(
        workshop, ("odd__routed", {"region": None}), ("toolbox__add", {"a": 1, "b": None})
    )
    assert optional == "{}"
    assert "use the type" in required


def test_context_and_doubts_are_passed_on(workshop):
    seen, fallback, picture = execute(
        workshop,
        *((name, {}) for name in ("toolbox__inspect", "odd__down-unfit", "studio__paint")),
        context={"tenant": "acme"},
    )
    assert json.loads(seen)["claims"]["tenant"] == "acme"
    assert fallback.startswith("Note: this answer is a fallback") and fallback.endswith("\n{}")
    assert picture == "A picture\n[image image/png: not shown]"


def test_anthropics_content_is_answered_with_one_message_of_results(workshop):
    content = [
        {"type": "text", "text": "Let me see."},
        {"type": "tool_use", "id": "a", "name": "studio__paint", "input": {}},
        {"type": "tool_use", "id": "b", "name": "toolbox__add", "input": {"a": 1}},
    ]
    answer = workshop.http.post("/v1/tools/execute", json={"tool_calls": content}).json()
    [message] = answer["messages"]
    assert message["role"] == "user"
    painted, refused = message["content"]
    assert painted["content"][1] == {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": IMAGE["data"]},
    }
    assert [(r["tool_use_id"], r["is_error"]) for r in (painted, refused)] == [
        ("a", False),
        ("b", True),
    ]
    assert [call["status"] for call in answer["meta"]["calls"]] == ["success", "error"]


@pytest.mark.parametrize(
    ("body", "refusal"),
    [
        ({}, "invalid_request"),
        ({"tool_calls": [5]}, "invalid_request"),
        ({"tool_calls": [{"function": {"name": "toolbox__echo"}}]}, "invalid_request"),
        ({"tool_calls": [], "contxt": {}}, "invalid_request"),
        ({"tool_calls": [], "context": 5}, "invalid_request"),
        ({"tool_calls": tool_calls(*[("toolbox__echo", {})] * 129)}, "too_large"),
    ],
)
def test_the_applications_own_mistakes_fail_the_request(workshop, body, refusal):
    assert kind(workshop.http.post("/v1/tools/execute", json=body)) == refusal


def test_leaving_cancels_every_call(workshop):
    body = {"tool_calls": tool_calls(*(("toolbox__sleep", {"ms": 25_000, "tag": t}) for t in "pq"))}
    with pytest.raises(httpx.ReadTimeout):
        workshop.http.post("/v1/tools/execute", json=body, timeout=httpx.Timeout(9, read=1))
    for tag in "pq":
        wait_for_count(workshop, f"{tag}.cancelled")


def test_calls_run_side_by_side_and_lookalike_methods_stay_apart(start_gateway, fake_plugin):
    meeting = Barrier(2, timeout=20)
    plugin = fake_plugin(lambda _: meeting.wait(), methods=[method("a.b"), method("a_b")])
    gateway = start_gateway(plugin.entry("a-b"))
    names = list(functions(gateway))
    assert sorted(execute(gateway, *((name, {}) for name in names))) == ["0", "1"]
    assert sorted(hit.method for hit in plugin.hits) == ["a.b", "a_b"]
