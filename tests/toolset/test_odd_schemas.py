"""Odd but valid schemas of every draft, through everything that reads a schema."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from cordis_harness.catalog.index import Index
from cordis_harness.cli.tester.unroll import unrolled
from cordis_harness.core.principal import GATEWAY
from cordis_harness.pipelines.shapes import Shape
from cordis_harness.telemetry.payloads import loggable_payloads, may_hold_secret
from cordis_harness.toolset import mcp_format, openapi_format
from cordis_harness.toolset.tools import Toolset
from cordis_protocol import json_codec
from cordis_protocol.schema import DRAFT_7, Schema, SchemaError
from tests.pipelines.bench import Bench, node
from tests.support.upstreams import ScriptedMcp, tool
from tests.support.workshop import method
from tests.toolset.clients import assert_listed_everywhere
from tests.toolset.listing import tool_of, vendors_problems

DRAFTS = [
    {},
    *({"$schema": f"http://json-schema.org/draft-0{n}/schema#"} for n in (4, 6, 7)),
    *({"$schema": f"https://json-schema.org/draft/{n}/schema"} for n in ("2019-09", "2020-12")),
]
ONE = "items additionalItems contains additionalProperties propertyNames not if then else"
NAMED = "properties properties properties patternProperties dependencies dependentSchemas $defs"
PLAIN = [
    *({"type": kind} for kind in ("string", "integer", "array", "object", ["object", "null"])),
    *({"$ref": to} for to in ("#/definitions/a", "#/definitions/a", "#/other", DRAFT_7)),
    {"minimum": 1, "exclusiveMinimum": True},
    {"exclusiveMaximum": 2},
    {"required": ["a"]},
    {"const": 1},
    {"enum": [1, "x", None]},
    {"dependencies": {"a": ["b"]}},
    {"dependentRequired": {"b": ["a"]}},
    {"unevaluatedProperties": False},
    {"writeOnly": True},
    {"items": {"$ref": "#"}},
]
MISUSED = """dependentSchemas dependentRequired prefixItems $defs $anchor $dynamicRef $id id if then
    contentSchema unevaluatedProperties examples description writeOnly minContains $recursiveRef"""
SECRET = {"format": "password"}
LEAVES = [None, 1, 2, "x", [], [1], ["x", 1], {}, {"a": 1}, {"b": "x"}, {"a": [1], "b": {"a": 2}}]
VALUES = [*LEAVES, *({"a": leaf} for leaf in LEAVES), *({"a": 1, "b": leaf} for leaf in LEAVES)]


def odd_schema(rng, depth):
    schema = {}
    for _ in range(rng.randint(1, 3)):
        match rng.randrange(-2 if depth else 2, 6):
            case -2:
                schema[rng.choice(ONE.split())] = odd_schema(rng, depth - 1)
            case -1:
                keyword = rng.choice(["allOf", "anyOf", "oneOf", "items", "prefixItems"])
                schema[keyword] = [odd_schema(rng, depth - 1) for _ in range(2)]
            case 0 | 1:
                schema[rng.choice(NAMED.split())] = {rng.choice("ab"): odd_schema(rng, depth - 1)}
            case 2:
                schema[rng.choice(MISUSED.split())] = rng.choice([[], 3, "x", [3], {"a": 3}, None])
            case _:
                schema |= rng.choice(PLAIN)
    return schema


@pytest.fixture(scope="module")
def schemas():
    rng = random.Random(0)
    found = [Schema({"$schema": DRAFT_7, "type": "object", "dependentSchemas": []})]
    while len(found) < 300:
        fixed = {
            "type": "object",
            "properties": {"a": odd_schema(rng, 2), "b": odd_schema(rng, 1)},
            "definitions": {"a": odd_schema(rng, 1)},
            "other": odd_schema(rng, 0),
        }
        try:
            found.append(Schema(rng.choice(DRAFTS) | odd_schema(rng, 1) | fixed))
        except SchemaError:
            continue
    return found


def test_the_normal_form_is_2020_12_and_accepts_the_same(schemas):
    for schema in schemas:
        normal = Schema(DRAFTS[-1] | schema.normal)
        assert list(map(normal.accepts, VALUES)) == list(map(schema.accepts, VALUES)), schema.source


def test_every_listing_has_the_tool(schemas, caplog):
    for schema in schemas:
        odd = tool_of(schema.source)
        listings = [mcp_format.listing(odd, modern) for modern in (True, False)]
        assert all(b'"name":"odd"' in bytes(listing) for listing in listings)
        assert vendors_problems(odd) == [], schema.source
        assert (
            "odd.input"
            in openapi_format.document([openapi_format.entry(odd)])["components"]["schemas"]
        )
        assert isinstance(unrolled(schema.source), dict | bool)
    assert not caplog.records


def test_real_clients_list_them_all(schemas, start_gateway, fake_plugin):
    sources = {f"m{n}": schema.source for n, schema in enumerate(schemas)}
    own = fake_plugin(methods=[method(name, one, one) for name, one in sources.items()])
    up = ScriptedMcp(tools=[tool(n, inputSchema=s, outputSchema=s) for n, s in sources.items()])
    try:
        gateway = start_gateway(own.entry("own"), up.entry("up"))
        assert gateway.wait_for("own") and gateway.wait_for("up")
        assert len(assert_listed_everywhere(gateway)[0]) == 2 * len(schemas)
    finally:
        up.stop()


def test_a_pipeline_is_checked_and_keeps_its_derived_input(schemas, tmp_path):
    for schema in schemas[:100]:
        bench = Bench(tmp_path)
        bench.method("odd", takes=schema.source, gives=schema.source)
        first = node("n", "odd", {"a": "$.x", "b": 1})
        bench.define(first, node("m", "odd", {"a": "$.n.output.a[0]", "b": "$.n.output.b.a"}))
        assert "x" in bench.bind()["main"].method.input.source["properties"]


def test_a_secret_beside_odd_keywords_is_never_logged(schemas):
    for schema in schemas:
        source = schema.source | {
            "properties": schema.source.get("properties", {}) | {"key": SECRET}
        }
        target = tool_of(source).target
        for value in LEAVES:
            params = {"a": value, "b": value, "key": "MARKER"}
            call = SimpleNamespace(
                request=SimpleNamespace(params=params), accepted_by=[target.method]
            )
            assert b"MARKER" not in bytes(loggable_payloads(target, call, None)["params"])
        assert may_hold_secret(["key"], source)


def test_a_chain_of_references_may_be_longer_than_the_stack():
    chain = {f"n{n}": {"$ref": f"#/$defs/n{n + 1}"} for n in range(1000)} | {"n1000": {}}
    assert Shape.of(Schema({"type": "object", "$ref": "#/$defs/n0", "$defs": chain})).types == {
        "object"
    }


def test_a_listed_output_schema_accepts_all_that_the_real_one_does(schemas):
    for schema in schemas:
        listed = Schema(tool_of(schema.source).listed.output_schema())
        results = [value for value in VALUES if isinstance(value, dict) and schema.accepts(value)]
        assert all(map(listed.accepts, results)), schema.source


async def test_a_tool_whose_schema_cannot_be_listed_is_listed_as_open(caplog):
    broken, sound = (tool_of({"type": "object", "title": "T"}, n) for n in ("broken", "sound"))
    broken.method.input = SimpleNamespace(normal={"const": object()})
    index = Index([broken.target, sound.target])
    toolset = Toolset(SimpleNamespace(index=index, settled=lambda: asyncio.sleep(0)))
    entries = await toolset.listing(GATEWAY, openapi_format.entry)
    schemas = json_codec.decode(json_codec.encode(openapi_format.document(entries)))["components"]
    assert schemas["schemas"]["broken.input"] == {"type": "object"}
    assert schemas["schemas"]["sound.input"] == {"type": "object", "title": "T"}
    assert "broken is listed without" in caplog.text
