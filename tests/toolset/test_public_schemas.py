"""Every schema of the public JSON Schema Test Suite, through each of the rewrites."""

import pytest

from cordis_harness.toolset.openapi_format import embedded
from cordis_protocol import json_codec
from cordis_protocol.schema import DRAFT_7, Schema, SchemaError
from tests.support.processes import SHARED
from tests.toolset.listing import tool_of, vendors_problems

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


def test_any_schema_meets_the_vendors_rules_and_good_arguments_are_left_alone(groups):
    for name, schema, values in groups:
        inner = embedded(schema.normal, "#/properties/it")
        tool = tool_of({"type": "object", "properties": {"it": inner}})
        assert vendors_problems(tool) == [], name
        listed = Schema(tool.listed.output_schema())
        for value in filter(tool.method.input.accepts, ({"it": value} for value in values)):
            assert tool.listed.restore(value) == value, name
            assert listed.accepts(value), name
