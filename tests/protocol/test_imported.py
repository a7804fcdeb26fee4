import pytest

from cordis_protocol import imported, json_codec, validator
from cordis_protocol.contract import Contract, ContractSpec, MethodSpec
from cordis_protocol.imported import Definitions, ImportedSchema
from cordis_protocol.schema import COMPILED, DRAFT_7

NUMBER = {"type": "integer"}


def test_a_valid_schema_is_published_unchanged_and_checked_leniently():
    both = {"oneOf": [NUMBER, {"type": "number"}]}
    source = {"$schema": DRAFT_7, "properties": {"n": both, "at": {"format": "time"}}}
    schema = ImportedSchema(source)
    assert (schema.published, schema.notes) == (source, [])
    assert schema.problem({"n": 1, "at": "07:30:00"}) is None
    assert schema.problem({"n": "1"}).path == "/n"


@pytest.mark.parametrize(
    ("odd", "place"),
    [
        ({"type": "string", "required": True}, "properties.odd.required"),
        ({"type": "object", "properties": []}, "properties.odd.properties"),
        ({"type": "str"}, "properties.odd.type"),
        ({"pattern": "(?<"}, "properties.odd.pattern"),
        ({"patternProperties": {"(": {}}}, "properties.odd.patternProperties"),
        ({"items": {"minimum": "1"}}, "properties.odd.items.minimum"),
        ({"anyOf": [None]}, "properties.odd.anyOf[0]"),
        ({"$ref": "#/definitions/gone"}, "properties.odd.$ref"),
        ({"$ref": "https://example.com/s.json"}, "properties.odd.$ref"),
        ({"description": None}, "properties.odd.description"),
        ("string", "properties.odd"),
        ({"required": ["a", "a"], "minimum": 0, "exclusiveMinimum": True}, None),
    ],
)
@pytest.mark.parametrize("draft", [{}, {"$schema": "https://json-schema.org/draft/2020-12/schema"}])
def test_a_mistake_costs_only_its_keyword(odd, place, draft):
    source = {**draft, "properties": {"odd": odd, "n": NUMBER}, "required": ["n"]}
    before = json_codec.encode(source)
    schema = ImportedSchema(source, is_input=True)
    assert [note.partition(" ")[0] for note in schema.notes] == ([place] if place else [])
    assert [schema.accepts(params) for params in ({"n": 1}, {"n": "1"}, {})] == [True, False, False]
    assert ("odd" in schema.published["properties"], json_codec.encode(source)) == (True, before)


@pytest.mark.parametrize("source", [None, [], "object", True, {}, {"$schema": "urn:own"}])
def test_any_input_schema_describes_an_object(source):
    schema = ImportedSchema(source, is_input=True)
    assert (schema.published, schema.accepts({"a": 1})) == ({"type": "object"}, True)


def shared():
    schemas = {
        "Pet": {"properties": {"owner": {"$ref": "#/$defs/User"}, "age": {"minimum": "0"}}},
        "User": {"properties": {"id": NUMBER, "pet": {"$ref": "#/$defs/Pet"}}},
        "Unused": NUMBER,
    }
    return Definitions(schemas, "v1")


def test_definitions_are_shared_and_repaired_once():
    definitions = shared()
    pet, user = (ImportedSchema({"$ref": f"#/$defs/{n}"}, definitions) for n in ("Pet", "User"))
    assert pet.problem({"owner": {"id": "x"}}).path == "/owner/id"
    assert pet.source["$defs"].keys() == {"Pet", "User"}
    assert pet.source["$defs"]["User"] is user.source["$defs"]["User"]
    assert [note.partition(" is")[0] for note in user.notes] == ["Pet: properties.age.minimum"]


def test_a_contract_changes_with_its_definitions():
    def digest(version):
        schema = ImportedSchema({"$ref": "#/$defs/Pet"}, Definitions({}, version))
        method = MethodSpec(name="m", input_schema=schema, output_schema=schema)
        return Contract(ContractSpec(name="p", methods=(method,))).digest

    assert digest("v1") == digest("v1") != digest("v2")


def test_reading_a_schema_keeps_no_validator():
    schema = ImportedSchema({"properties": {"n": {"oneOf": [NUMBER]}, "odd": {"type": "str"}}})
    assert schema.normal["properties"] == {"n": {"anyOf": [NUMBER]}, "odd": {}} and schema.notes
    assert "_validator" not in vars(schema) and not schema.accepts({"n": "1"})


def test_only_so_much_stays_compiled(monkeypatch):
    monkeypatch.setattr(COMPILED, "max_size", 1000)
    schemas = [ImportedSchema({"description": "x" * 400, "const": n}) for n in range(10)]
    for _ in range(2):
        assert [schema.accepts(3) for schema in schemas] == [n == 3 for n in range(10)]
    assert sum("_validator" in vars(schema) for schema in schemas) == 2


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ({"not": {"pattern": "(?<"}}, "a"),
        ({"not": {"properties": {"a": {"type": "str"}}}}, {"a": 1}),
        ({"not": {"$ref": "#/$defs/gone"}}, "a"),
        ({"if": {"required": "a"}, "then": {"required": ["b"]}}, {}),
        ({"patternProperties": {"(": {}}, "additionalProperties": False}, {"a": 1}),
        ({"not": {"oneOf": [NUMBER, {"minimum": 0}]}}, 1),
    ],
)
def test_leniency_never_refuses_more(source, value):
    schema = ImportedSchema({"properties": {"odd": source, "n": NUMBER}})
    assert schema.problem({"odd": value}) is None
    assert schema.problem({"n": "1"})


def test_a_thread_that_comes_late_does_not_undo_a_repair():
    class Overtaken(dict):
        is_first = True

        def get(self, name, default):
            if self.is_first:
                self.is_first = False
                definitions.valid([name])  # as another thread may, at this very point
            return self[name]

    definitions = Definitions(Overtaken(Age={**NUMBER, "minimum": "0"}), "v1")
    assert not ImportedSchema({"$ref": "#/$defs/Age"}, definitions).accepts("old")


@pytest.mark.parametrize(("is_input", "far_path"), [(True, "/next" * 9 + "/id"), (False, "")])
def test_an_answer_is_checked_whole_and_explained_by_the_nearest(monkeypatch, is_input, far_path):
    monkeypatch.setattr(imported, "_OUTLINE_BYTES", 300)
    chain = {
        f"d{n}": {"properties": {"id": NUMBER, "next": {"$ref": f"#/$defs/d{n + 1}"}}}
        for n in range(10)
    }
    schema = ImportedSchema({"$ref": "#/$defs/d0"}, Definitions(chain, "v1"), is_input=is_input)
    value = {"id": "1"}
    assert schema.problem({"next": value}).path == "/next/id"
    for _ in range(9):
        value = {"next": value}
    assert schema.problem(value).path == far_path


def test_a_schema_that_is_gone_pushes_out_none_that_is_in_use(monkeypatch):
    monkeypatch.setattr(COMPILED, "max_size", 1000)
    kept = ImportedSchema({"description": "x" * 400})
    assert kept.accepts(1)
    for n in range(5):
        assert ImportedSchema({"description": "x" * 400, "const": n}).accepts(n)
    assert "_validator" in vars(kept)


def ring(count, **changes):
    """Large definitions that all lead to each other, and an answer's schema for each."""
    given = {
        f"d{n}": {
            "description": "x" * 2000,
            "properties": {"id": {"const": n}, "next": {"$ref": f"#/$defs/d{(n + 1) % count}"}},
        }
        for n in range(count)
    }
    definitions = Definitions(given | changes, "v1")
    return [ImportedSchema({"$ref": f"#/$defs/{name}"}, definitions) for name in given | changes]


def test_answers_that_lead_to_most_of_a_document_stay_compiled_together(monkeypatch):
    monkeypatch.setattr(COMPILED, "max_size", 1 << 20)  # for five, if each were compiled alone
    schemas, compiles, compile = ring(100)[:10], [], validator._compile
    monkeypatch.setattr(
        validator, "_compile", lambda *a, **k: compiles.append(1) or compile(*a, **k)
    )
    for _ in range(3):
        compiles.clear()
        for n, schema in enumerate(schemas):
            assert [schema.accepts({"id": m}) for m in range(10)] == [m == n for m in range(10)]
    assert not compiles
    assert schemas[0].problem({"next": {"id": 0}}).path == "/next/id"
    assert len(schemas[0].normal["$defs"]) == 100
    far = {"id": "wrong"}
    for _ in range(60):
        far = {"next": far}
    assert schemas[0].problem(far)


@pytest.mark.parametrize("odd", [{"minimum": "0"}, {"pattern": r"^(?=a)(a+)+\1$"}])
def test_an_odd_answer_costs_those_compiled_with_it_nothing(odd):
    own = {"properties": {"odd": odd, "n": NUMBER, "next": {"$ref": "#/$defs/d0"}}}
    first, *_, last = ring(40, own=own)
    assert first.accepts({"id": 0})
    assert last.accepts({"odd": -1}) and not last.accepts({"n": "1"})
    assert not last.accepts({"next": {"id": 1}}) and bool(last.notes) == ("minimum" in odd)
    assert first.accepts({"id": 0}) and not (first.accepts({"id": 1}) or first.notes)
