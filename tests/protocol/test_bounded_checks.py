"""Inputs whose check or explanation would never end, if either were unbounded."""

import jsonschema_rs
import pytest

from cordis_harness.policies.coerce import coerced
from cordis_protocol import explainer, patterns
from cordis_protocol.schema import Schema
from cordis_protocol.validator import TOO_SLOW


def operators(tag):
    nodes = [
        {
            "type": "object",
            "properties": {"args": {"items": {"$ref": "#"}}, "op": tag(f"op{n}")},
        }
        for n in range(8)
    ]
    return Schema({"anyOf": [{"type": "integer"}, *nodes]})


def nested(depth, leaf):
    return {"args": [nested(depth - 1, leaf)], "op": "op7"} if depth else leaf


def test_a_recursive_union_is_explained_down_to_its_leaf(monkeypatch):
    monkeypatch.setattr(explainer, "_BUDGET_S", 60)
    schema = operators(lambda name: {"const": name})
    assert schema.problem(nested(40, 2)) is None
    assert schema.problem(nested(40, "2")).path == "/args/0" * 40


def test_a_union_whose_branches_all_fit_is_explained_at_its_top():
    problem = operators(lambda name: {"type": "string"}).problem(nested(40, "2"))
    assert (problem.path, problem.keyword) == ("", "anyOf")


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf", "allOf"])
@pytest.mark.parametrize("value", ["x", {"a": 1}, {"a": 1, "z": "x"}])
def test_a_schema_that_doubles_at_each_step(keyword, value):
    steps = {f"d{n}": {keyword: [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    properties = {"a": {"$ref": "#/$defs/d0"}, "z": {"type": "integer"}}
    definitions = steps | {"d40": {"type": "integer"}}
    schema = Schema({"type": "object", "properties": properties, "$defs": definitions})
    assert (schema.problem(value) is None) == (value == {"a": 1} and keyword != "oneOf")


def test_fitting_two_branches_of_one_of_is_named():
    assert "more than one" in Schema({"oneOf": [{}, {}]}).problem(1).message


def test_unevaluated_properties_still_sees_the_branch_that_fits():
    branches = [{"properties": {name: {"type": "integer"}}, "required": [name]} for name in "ab"]
    schema = Schema({"anyOf": branches, "unevaluatedProperties": False})
    assert "'c'" in schema.problem({"a": 1, "c": 1}).message
    assert "'a'" not in schema.problem({"a": 1, "c": 1}).message


def test_a_quadratic_pattern_runs_out_of_its_budget(monkeypatch):
    monkeypatch.setattr(patterns, "FULL_S", 0.05)
    schema = Schema({"not": {"pattern": r"(?=.*\d)[a-z]"}})
    assert schema.problem("a" * 1_000_000) == TOO_SLOW  # and is not taken for a mismatch
    with pytest.raises(patterns.TooSlowError):
        schema.problem("a" * 1_000_000, quick=True)


def test_a_quick_check_leaves_long_text_alone_and_guesses_at_the_rest():
    schema = Schema({"properties": {"a": {"pattern": "^(?=a)"}, "b": {"type": "integer"}}})
    assert schema.problem({"a": "a" * 1000}, quick=True) is None
    with pytest.raises(patterns.TooSlowError) as raised:
        schema.problem({"a": "a" * 10_000, "b": "1"}, quick=True)
    assert raised.value.guess.path == "/b"
    assert coerced({"a": "a" * 10_000, "b": "1"}, schema)["b"] == 1


def test_a_long_text_may_fit_a_pattern_that_backtracks():
    schema = Schema({"pattern": r"^(?:(?!\.\.).)*$"})
    assert schema.problem("a" * 200_000) is None
    assert schema.problem("a" * 200_000 + "..").keyword == "pattern"


def test_time_in_which_others_have_the_core_is_not_counted(monkeypatch):
    monkeypatch.setattr(patterns, "FULL_S", 0.003)
    monkeypatch.setattr(patterns.time, "thread_time", lambda: 0.0)
    monkeypatch.setattr(patterns, "_MAX_STRETCH", 1 << 20)
    assert Schema({"pattern": r"^(?:(?!\.\.).)*$"}).problem("a" * 500_000) is None


def test_many_short_texts_share_one_budget():
    schema = Schema({"items": {"pattern": r"^(?!b)a+$"}})
    with pytest.raises(patterns.TooSlowError):
        schema.problem(["aaa"] * 500_000, quick=True)


@pytest.mark.parametrize("atom", [r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", r"\p{L}", r"\$", "."])
@pytest.mark.parametrize("form", ["^(?!x){}$", "^(?!x)[{}]$", "^(?!x)[^{}_]$"])
def test_patterns_that_backtrack_mean_what_they_do_to_the_validator(atom, form, monkeypatch):
    monkeypatch.setattr(patterns, "_SHORT_TEXT", -1)
    source = {"pattern": form.format(atom)}
    own, schema = jsonschema_rs.validator_for(source).is_valid, Schema(source)
    texts = [*"a1é٣$]_ .\n\r\t\x1c\x85\xa0\u2028\u3000\ufeff😀", "a\n"]
    assert [t for t in texts if schema.accepts(t) != own(t)] == []


def test_a_long_key_is_not_matched_against_a_pattern_that_backtracks():
    schema = Schema({"patternProperties": {r"(?=.*\d)[a-z]": False}})
    assert schema.problem({"rows": [{"a" * 1000: 1}]}) is None
    assert schema.problem({"a" * 1_000_000: 1}) == TOO_SLOW


@pytest.mark.parametrize(
    ("params", "suggestion"),
    [
        ({"id": 1, "body": {}, "labels": []}, "move 'labels' into 'body'"),
        ({"id": 1, "labels": []}, "move 'labels' into 'body'"),
        (
            {"id": 1, "body": {}, "zzz": 1},
            "'zzz' is not supported here; the fields are 'id', 'body'",
        ),
    ],
)
def test_a_suggestion_never_drops_what_the_caller_meant_to_send(params, suggestion):
    schema = {
        "properties": {"id": {}, "body": {"anyOf": [{"$ref": "#/$defs/issue"}, {"type": "array"}]}},
        "required": ["body"],
        "additionalProperties": False,
        "$defs": {"issue": {"type": "object", "properties": {"labels": {}}}},
    }
    assert Schema(schema).problem(params).suggestion == suggestion


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
def test_a_bad_tag_is_named_with_its_allowed_values(keyword):
    def pet(kind):
        tagged = {"kind": {"const": kind}, "age": {"type": "integer"}}
        return {"type": "object", "properties": tagged, "required": ["kind"]}

    choice = {keyword: [{"$ref": "#/$defs/cat"}, pet("dog"), {"type": "null"}]}
    schema = Schema({"properties": {"pet": choice}, "$defs": {"cat": pet("cat")}})
    for wrong in ({"kind": "secret"}, {}):
        problem = schema.problem({"pet": wrong})
        assert (problem.path, problem.suggestion) == ("/pet/kind", 'use one of ["cat","dog"]')
        assert "secret" not in problem.message
    assert schema.problem({"pet": {"kind": "dog", "age": "1"}}).path == "/pet/age"
    assert schema.problem({"pet": 1}).path == "/pet"
