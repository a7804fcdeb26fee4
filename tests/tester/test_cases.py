"""Inputs derived from schemas."""

import itertools

import pytest

from cordis_harness.cli.tester.cases import cases_of, plain_value
from cordis_harness.cli.tester.generate import Inputs, explore
from cordis_harness.cli.tester.unroll import unrolled
from cordis_protocol.schema import Schema


def holding(schema, **more):
    return {"type": "object", "required": ["x"], "properties": {"x": schema}, **more}


def nested(depth):
    return holding(nested(depth - 1)) if depth else {"type": "integer", "maximum": 3}


def derived(source):
    likeness = unrolled(source)
    [good] = plain_value(likeness)
    return list(itertools.islice(cases_of(Schema(source), likeness, good), 500))


COMMENT = {
    "type": "object",
    "required": ["text"],
    "properties": {
        "text": {"type": "string"},
        "replies": {"type": "array", "items": {"$ref": "#/properties/x"}},
    },
}
EVERY_TO_EVERY = {
    name: {"type": "object", "properties": {n: {"$ref": f"#/$defs/{n}"} for n in "abcdefgh"}}
    for name in "abcdefgh"
}
SCHEMAS = {
    "a thread of comments": holding(COMMENT),
    "a reference to the root": {"type": "object", "properties": {"next": {"$ref": "#"}}},
    "a recursive choice": holding(
        {"anyOf": [{"type": "integer"}, {"type": "array", "items": {"$ref": "#/properties/x"}}]}
    ),
    "eight that refer to one another": holding({"$ref": "#/$defs/a"}, **{"$defs": EVERY_TO_EVERY}),
    "fifteen objects deep": nested(15),
    "a tuple": holding({"type": "array", "prefixItems": [{"const": 1}], "items": False}),
    "a pattern": holding({"type": "string", "pattern": "^[A-Z]{3}-[0-9]+$"}),
    "a uuid": holding({"type": "string", "format": "uuid"}),
    "allOf": {"allOf": [holding({"type": "integer"}), holding({"minimum": 5})]},
    "a param named like a keyword": {"type": "object", "properties": {"$ref": {"type": "null"}}},
    "many long items": holding(
        {"type": "array", "maxItems": 10**5, "items": {"type": "string", "default": "x" * 10**5}}
    ),
    "a huge limit": holding({"type": "string", "maxLength": 10**9}),
}


@pytest.mark.parametrize("name", SCHEMAS)
def test_valid_and_invalid_inputs_come_of(name):
    source, generated = SCHEMAS[name], []
    assert {case.valid for case in derived(source)} == {True, False}
    assert explore(Inputs(unrolled(source), Schema(source).accepts), generated.append, 3, 0)
    assert all(map(Schema(source).accepts, generated))


def test_a_recursive_schema_is_tried_three_levels_down():
    refused = [str(case) for case in derived(holding(COMMENT)) if not case.valid]
    assert "/x/replies/0/replies/0/text of the wrong type" in refused


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"type": "integer", "minimum": 1.5, "maximum": 9}, [2, 9], [1, 10]),
        ({"type": "number", "exclusiveMinimum": 0, "maximum": 1}, [0.001, 1], [0, 1.001]),
        ({"type": "string", "minLength": 2, "maxLength": 3}, ["te", "tex"], ["t", "text"]),
        ({"type": "array", "items": {"const": 1}, "maxItems": 2}, [[], [1, 1]], [[1, 1, 1]]),
        ({"anyOf": [{"type": "integer", "maximum": 4}, {"type": "null"}]}, [4, None], [5]),
    ],
)
def test_both_sides_of_each_limit_are_tried(schema, valid, invalid):
    cases = [case for case in derived(holding(schema)) if "x" in case.value]
    assert [v for v in valid if v not in [c.value["x"] for c in cases if c.valid]] == []
    assert [v for v in invalid if v not in [c.value["x"] for c in cases if not c.valid]] == []


def test_a_schema_that_nothing_fits_gives_nothing():
    source = {"type": "object", "required": ["x"], "properties": {"x": {"$ref": "#"}}}
    assert plain_value(unrolled(source)) == []
    assert explore(Inputs(unrolled(source), Schema(source).accepts), print, 5, 0) == 0
