"""Every schema of the public JSON Schema Test Suite, through each of the rewrites."""

import pytest

from cordis_harness.toolset import strict
from cordis_harness.toolset.openapi_format import embedded
from cordis_protocol import json_codec
from cordis_protocol.schema import DRAFT_7, Schema, SchemaError
from tests.support.processes import SHARED

SUITE = SHARED / "data/json-schema-suite/tests"


@pytest.fixture(scope="module")
def groups():
    if not SUITE.is_dir():
        pytest.skip(f"the JSON Schema Test Suite is not at {SUITE}")
    found = []
    for file in sorted(SUITE.glob("draft*/*.json")):
        for group in json_codec.decode(file.read_bytes()):
            source = group["schema"]
            if isinstance(source, dict) and file.parent.name == "draft7":
                source = {"$schema": DRAFT_7, **source}
            try:
                found.append(
                    (group["description"], Schema(source), [t["data"] for t in group["tests"]])
                )
            except SchemaError:
                continue  # it refers to the network, so no contract can hold it
    assert len(found) > 200
    return found


def test_a_schema_means_the_same_inside_an_openapi_document(groups):
    changed = set()
    for name, schema, values in groups:
        moved = Schema(
            {"$defs": {"it": embedded(schema.normal, "#/$defs/it")}, "$ref": "#/$defs/it"}
        )
        if b"$dynamicRef" not in json_codec.encode(schema.source):
            changed |= {name for value in values if moved.accepts(value) != schema.accepts(value)}
    assert changed == set()


def test_strict_mode_takes_any_schema_and_leaves_good_arguments_alone(groups):
    for name, schema, values in groups:
        inner = embedded(schema.normal, "#/properties/it")
        for dialect in (strict.OPENAI, strict.ANTHROPIC):
            converted = strict.convert({"type": "object", "properties": {"it": inner}}, dialect)
            assert not converted.accepts({"other": 1})
            for value in filter(schema.accepts, values):
                assert converted.restore({"it": value}) == {"it": value}, name
