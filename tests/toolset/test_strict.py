import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema

from cordis_harness.core.failure import Failure
from cordis_harness.toolset import repairs, strict
from cordis_protocol.schema import Schema
from tests.support.workshop import THREAD, thread
from tests.toolset.listing import tool_of, vendors_problems

TEXT, NULL, WHOLE = {"type": "string"}, {"type": "null"}, {"type": "integer"}


def holding(required=(), **properties):
    return {"type": "object", "required": list(required), "properties": properties}


def nested(levels):
    return holding(["x"], x=nested(levels - 1)) if levels else TEXT


CAT = holding(["kind"], kind={"const": "cat"}, lives=WHOLE)
DOG = holding(["kind"], kind={"const": "dog"}, lives={"type": ["integer", "null"]})
# Their strict forms lose nothing, so whatever fits one must fit the contract once restored.
LOSSLESS = {
    "optional": holding(["a"], a=TEXT, b=WHOLE | {"minimum": 3}, c={"enum": ["x", 1, True]}),
    "nullable": holding(
        a={"type": ["string", "null"]}, b={"anyOf": [WHOLE, NULL], "default": None}
    ),
    "union": holding(["pets"], pets={"type": "array", "items": {"oneOf": [CAT, DOG]}}),
    "references": holding(a={"$ref": "#/$defs/a~1b"}) | {"$defs": {"a/b": holding(n=WHOLE)}},
    "merged": {"allOf": [holding(["a"], a=TEXT), holding(b=WHOLE)]},
    "odd names": holding(["$top"], **{"$top": WHOLE, "a[b]": holding(城市=TEXT)}),
    "shared": holding(["a"], a=holding(id=WHOLE) | {"oneOf": [CAT, DOG]}),
}
LOSSY = {
    "recursive": THREAD,
    "root recursion": holding(next={"$ref": "#"}),
    "deep": nested(15),
    "empty": holding(o=holding() | {"additionalProperties": False}),
    "odd values": holding(e={"enum": ["a\nb", 'say "hi"']}),
    "required loop": holding(["a"], a={"anyOf": [{"$ref": "#"}, TEXT]}),
    "free": {"type": "object"},
    "map": holding(m={"type": "object", "additionalProperties": WHOLE}, any={}, yes=True, no=False),
    "tuple": holding(t={"type": "array", "items": [TEXT]}, u={"type": "array"}),
    "root choice": {"oneOf": [CAT, DOG]},
    "limits": holding(s=TEXT | {"maxLength": 2, "format": "date", "pattern": "(?=a)"}),
    "anchor": holding(a={"$ref": "#it"}) | {"$defs": {"a": TEXT | {"$anchor": "it"}}},
    "keyword names": holding(type=TEXT, properties=TEXT, anyOf=TEXT, **{"$ref": TEXT}),
    "many values": holding(**{f"e{n}": {"enum": list(range(200))} for n in range(9)}),
    "doubling": {
        "$ref": "#/$defs/0",
        "$defs": {
            str(n): holding(**{name: {"$ref": f"#/$defs/{n + 1}"} for name in "abcd"})
            for n in range(30)
        }
        | {"30": TEXT},
    },
}


def converted(source, dialect=strict.OPENAI):
    return strict.convert(repairs.normal_copy(tool_of(source).listed.input_schema()), dialect)


@pytest.mark.parametrize("name", LOSSLESS | LOSSY)
def test_the_result_keeps_to_the_vendors_rules(name):
    source = (LOSSLESS | LOSSY)[name]
    before = json.dumps(source)
    assert vendors_problems(tool_of(source)) == []
    assert json.dumps(source) == before
    assert (converted(source) is None) == (name in ("free", "doubling"))


@pytest.mark.parametrize("dialect", [strict.OPENAI, strict.DEEPSEEK], ids=["openai", "deepseek"])
@pytest.mark.parametrize("name", LOSSLESS)
@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_what_a_strict_model_writes_fits_the_contract_once_restored(name, dialect, data):
    written = data.draw(from_schema(converted(LOSSLESS[name], dialect)))
    tool = tool_of(LOSSLESS[name])
    assert tool.method.input.problem(tool.listed.restore(written)) is None


@pytest.mark.parametrize("name", LOSSLESS)
@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_arguments_that_fit_the_contract_are_left_alone(name, data):
    written = data.draw(from_schema(LOSSLESS[name]))
    assert tool_of(LOSSLESS[name]).listed.restore(written) == written


def restored(source, written, dialect=strict.OPENAI):
    assert Schema(converted(source, dialect)).accepts(written)
    return tool_of(source).listed.restore(written)


def test_leaving_a_field_out_stays_apart_from_clearing_it():
    update = holding(name=TEXT, note={"type": ["string", "null"]})
    assert restored(update, {"name": None, "note": strict.OMIT}) == {}
    assert restored(update, {"name": None, "note": None}) == {"note": None}
    cleared = {"name": strict.OMIT, "note": strict.NULL}
    assert restored(update, cleared, strict.DEEPSEEK) == {"note": None}


@pytest.mark.parametrize("spelt", ["cordis_omit", r"\u0063ordis_omit", r"cordis\u005Fomit"])
def test_a_mark_is_found_however_the_arguments_text_spells_it(spelt):
    text = f'{{"spec": {{"size": "{spelt}"}}}}'
    restore = tool_of(holding(spec=holding(size=WHOLE))).listed.restore
    assert restore(json.loads(text), text) == {"spec": {}}


def test_a_null_within_a_param_is_never_dropped():
    update = holding(spec=holding(size=WHOLE, name=TEXT))
    deletion = {"spec": {"size": None, "name": "n"}}
    assert tool_of(update).listed.restore(deletion) == deletion
    assert not Schema(converted(update)).accepts(deletion)
    assert restored(update, {"spec": {"size": strict.OMIT, "name": "n"}}) == {"spec": {"name": "n"}}


@pytest.mark.parametrize("blank", [None, strict.OMIT])
def test_the_fields_of_a_branch_that_was_not_chosen_are_left_out(blank):
    closed = {"additionalProperties": False}
    fish = holding(["kind"], kind={"const": "fish"}, **{"$fins": WHOLE})
    source = {"type": "object", "oneOf": [CAT | closed, fish | closed]}
    written = {"kind": "cat", "lives": 9, "fins": blank}
    dialect = strict.DEEPSEEK if blank else strict.OPENAI
    assert restored(source, written, dialect) == {"kind": "cat", "lives": 9}


def test_a_very_large_param_is_not_walked():
    rows = {"type": "array", "items": holding(n=WHOLE)}
    restore = tool_of(holding(rows=rows, **{"$n": WHOLE})).listed.restore
    many = [{"n": None}] * 30_000
    assert restore({"rows": many, "$n": None}) == {"rows": many}
    with pytest.raises(Failure, match="over 20000 values"):
        restore({"rows": [{"n": strict.OMIT}] * 30_000})


def test_arguments_with_nothing_to_restore_are_passed_on_as_they_are():
    given = {"a": "text", "b": 1, "c": {"d": [1, "cordis_calls"]}}
    assert tool_of(holding(a=TEXT)).listed.restore(given) is given


def test_a_shape_that_the_dialect_lacks_travels_as_json_text():
    [reply] = thread("c")["comment"]["replies"]
    deepest = {strict.JSON_TEXT: json.dumps(reply["replies"][0])}
    written = {"comment": {"text": "a", "replies": [{"text": "b", "replies": [deepest]}]}}
    assert restored(THREAD, written) == thread("c")
    exact = {"o": {strict.JSON_TEXT: f'{{"n": {2**64 + 1}}}'}}
    assert restored(holding(o={"type": "object"}), exact) == {"o": {"n": 2**64 + 1}}


def test_a_limit_that_the_dialect_lacks_is_told_in_words():
    source = holding(["s"], s=TEXT | {"description": "A code.", "maxLength": 2})
    assert converted(source)["properties"]["s"] == {
        "type": "string",
        "description": 'A code. Also: {"maxLength":2}',
    }
