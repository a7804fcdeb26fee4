import json
from decimal import Decimal

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cordis_protocol import json_codec
from cordis_protocol.contract import Contract, Method, MethodSpec
from cordis_protocol.findings import ConfigError
from cordis_protocol.schema import DRAFT_7, Schema, SchemaError
from cordis_protocol.schema_lint import likely_slips
from tests.support.processes import SHARED

ANY_INPUT = {"type": "object"}


def test_the_public_draft_7_suite():
    folder = SHARED / "data/json-schema-suite/tests/draft7"
    if not folder.is_dir():
        pytest.skip(f"the JSON Schema Test Suite is not at {folder}")
    wrong, checked = [], 0
    for file in sorted(folder.rglob("*.json")):
        for group in json_codec.decode(file.read_bytes()) if file.name != "refRemote.json" else []:
            schema = group["schema"]
            schema = {"$schema": DRAFT_7, **schema} if isinstance(schema, dict) else schema
            method = Method(MethodSpec(name="m", input_schema=ANY_INPUT, output_schema=schema))
            for case in group["tests"]:
                checked += 1
                if (method.output_problem(case["data"]) is None) != case["valid"]:
                    wrong.append(f"{file.name}: {group['description']}: {case['description']}")
    assert wrong == []
    assert checked > 1500


def test_a_schema_that_refers_to_itself_gives_the_full_path():
    replies = {"type": "array", "items": {"$ref": "#/properties/comment"}}
    comment = {"type": "object", "properties": {"text": {"type": "string"}, "replies": replies}}
    schema = Schema({"type": "object", "properties": {"comment": comment}})

    def thread(text):
        return {"comment": {"text": "a", "replies": [{"text": "b", "replies": [{"text": text}]}]}}

    assert schema.problem(thread("c")) is None
    assert schema.problem(thread(3)).path == "/comment/replies/0/replies/0/text"


def test_a_recursive_choice_is_refused_without_exploring_it():
    branch = {"type": "array", "items": {"$ref": "#"}}
    schema = Schema({"anyOf": [branch, {**branch, "minItems": 1}, {**branch, "maxItems": 5}]})
    assert schema.problem(json.loads("[" * 16 + "1" + "]" * 16)).path == ""


@pytest.mark.parametrize(
    ("value", "path", "suggestion"),
    [
        ({}, "/city", "use_a_poi_id"),
        ({"city": 1}, "/city", "use_a_poi_id"),
        ({"city": "x", "days": 9}, "/days", "use a number no greater than 7"),
        ({"city": "x", "unit": "k"}, "/unit", 'use one of ["c","f"]'),
        ({"city": "x", "dyas": 1}, "/dyas", "rename 'dyas' to 'days'"),
        ({"city": "x", "a/b": {"n": "1"}}, "/a~1b/n", 'use the type "integer"'),
    ],
)
def test_a_problem_says_where_and_how(value, path, suggestion):
    schema = {
        "type": "object",
        "required": ["city"],
        "additionalProperties": False,
        "properties": {
            "city": {"type": "string", "x-suggestion": "use_a_poi_id"},
            "days": {"maximum": 7},
            "unit": {"$ref": "#/$defs/unit"},
            "a/b": {"anyOf": [{"type": "null"}, {"properties": {"n": {"type": "integer"}}}]},
        },
        "$defs": {"unit": {"enum": ["c", "f"]}},
    }
    problem = Schema(schema).problem(value)
    assert (problem.path, problem.suggestion) == (path, suggestion)


def test_a_problem_never_quotes_the_value():
    assert "hunter2" not in repr(Schema({"maxLength": 3}).problem("hunter2"))


@pytest.mark.parametrize(
    ("text", "valid"),
    [("soon", False), ("2025-03-01T10:00:00", False), ("2025-03-01T10:00:00Z", True)],
)
def test_formats_are_asserted(text, valid):
    assert Schema({"format": "date-time"}).accepts(text) is valid


def test_numbers_are_compared_exactly():
    schema = Schema({"type": "number", "maximum": 1})
    assert schema.problem(Decimal("0.99999999999999999999999")) is None
    assert schema.problem(Decimal("1.00000000000000000000001")).keyword == "maximum"


def test_a_schema_valid_only_as_draft_7_is_read_and_published_as_that():
    source = {"type": "array", "items": [{"type": "string"}]}
    schema = Schema(source)
    assert (schema.accepts(["a"]), schema.accepts([1])) == (True, False)
    assert (schema.source, schema.published["$schema"]) == (source, DRAFT_7)


@pytest.mark.parametrize("keyword", ["$ref", "$schema"])
def test_a_reference_reaches_neither_the_network_nor_the_disk(keyword, fake_plugin, tmp_path):
    server = fake_plugin()
    (tmp_path / "schema.json").write_text("{}")
    for url in (f"{server.url}/describe", (tmp_path / "schema.json").as_uri()):
        with pytest.raises(SchemaError):
            Schema({keyword: url})
    assert server.connections == []


def test_odd_descriptions_and_deep_schemas_load_unchanged():
    deep = {"type": "string"}
    for _ in range(15):
        deep = {"type": "object", "properties": {"inner": deep}}
    said = {
        "name": "m",
        "description": "rows where a > b | c; quick",
        "input_schema": deep,
        "output_schema": {},
    }
    method = Contract.from_description(said | {"unknown": 1}).methods["m"]
    assert (method.spec.description, method.input.published) == (said["description"], deep)


def test_methods_inherit_their_plugins_terms():
    method = {"input_schema": ANY_INPUT, "output_schema": {}}
    methods = [
        {"name": "read", **method},
        {"name": "write", "idempotent": False, "retry_count": 0, **method},
    ]
    contract = Contract.from_description(
        {"name": "p", "idempotent": True, "retry_count": 3, "methods": methods}
    )
    terms = [(m.spec.idempotent, m.spec.retry_count) for m in contract.methods.values()]
    assert terms == [(True, 3), (False, 0)]


def test_jsonrpc_reserves_three_param_names():
    schema = {"type": "object", "properties": {"timeout_ms": {}}}
    contract = Contract.from_description({"name": "m", "input_schema": schema, "output_schema": {}})
    with pytest.raises(ConfigError, match="timeout_ms: this name is reserved"):
        contract.require_fit_for_jsonrpc()


def test_an_html_document_breaks_a_promise_of_markdown():
    method = Method(
        MethodSpec(name="m", input_schema=ANY_INPUT, output_schema={}, output_format="markdown")
    )
    assert method.output_problem("# Title with <b>bold</b>") is None
    assert "HTML" in method.output_problem("\n<!DOCTYPE html><p>").message
    assert "HTML" in method.output_problem({"text": "<html lang=en>"}).message


def test_misspelt_keywords_and_formats_are_pointed_out():
    schema = {
        "requierd": ["a"],
        "properties": {"requierd": {"format": "datetime"}, "b": {"format": "int32"}},
    }
    assert [slip.rpartition(" ")[2] for slip in likely_slips(schema)] == [
        "'required'?",
        "'date-time'?",
    ]


def test_a_long_list_under_a_choice_is_refused_without_collecting_its_errors():
    schema = Schema({"anyOf": [{"type": "array", "items": {"type": "string"}}, {"type": "null"}]})
    assert schema.problem([1] * 10).path == "/0"
    assert schema.problem([1] * 250_000).path in ("", "/0")


NUMBERS = [0, -0.0, 1, 1.0, True, "1", 0.1, 2**70, 2**70 + 1, 10**22, 1e22, Decimal(f"{2**70}.0")]
ITEMS = st.recursive(
    st.sampled_from(NUMBERS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=2,
)


@given(st.lists(ITEMS, max_size=6))
def test_unique_items_agrees_with_the_validators_own(items):
    items = [*items, 2**71]
    expected = jsonschema_rs.is_valid({"uniqueItems": True}, items)
    assert Schema({"uniqueItems": True}).accepts(items) == expected


def test_many_long_numbers_are_not_compared_pair_by_pair():
    schema, items = Schema({"uniqueItems": True}), [2**100 + n for n in range(100_000)]
    assert schema.problem(items) is None
    assert schema.problem([*items, 2**100]).message == "the value has non-unique elements"
