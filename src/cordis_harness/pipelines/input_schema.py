"""Derives an input schema from how a pipeline's nodes use the input.

It is published to models and types a form's text fields. It is not enforced: the contracts are.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from cordis_harness.core.target import Target
from cordis_harness.expressions.expression import Expression, Template
from cordis_harness.expressions.paths import Root, Step
from cordis_harness.pipelines.model import Node, Pipeline
from cordis_harness.pipelines.shapes import ANYTHING, Shape, spelled
from cordis_protocol import json_codec

# Where in the input, the shape that is wanted there, and whether the value must be there.
_Use = tuple[tuple[Step, ...], Shape, bool]


def derive(pipeline: Pipeline, targets: Mapping[str, Target]) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": "object", "properties": {}}
    for use in _all_uses(pipeline, targets):
        _add(schema, *use)
    return schema


def _all_uses(pipeline: Pipeline, targets: Mapping[str, Target]) -> Iterator[_Use]:
    certain: set[Node] = set()  # the nodes that no condition can keep from running
    for node in pipeline.order:
        if node.condition is None and certain.issuperset(node.waits_for):
            certain.add(node)
    for node in pipeline.nodes.values():
        target = targets.get(node.id)
        wanted = Shape.of(target.method.input.source) if target else ANYTHING
        is_reached = certain.issuperset(node.waits_for)
        yield from _uses(node.mapping, wanted, needed=node in certain)
        yield from _uses(node.condition, Shape({"type": "boolean"}), needed=is_reached)
        yield from _uses(node.for_each, Shape({"type": "array"}), needed=node in certain)
    yield from _uses(pipeline.output, ANYTHING, needed=True)


def _uses(template: Template | None, wanted: Shape, *, needed: bool) -> Iterator[_Use]:
    if isinstance(template, dict):
        for key, part in template.items():
            field = wanted.declared(key)
            yield from _uses(
                part, field or ANYTHING, needed=needed and (not field or key in wanted.required)
            )
    elif isinstance(template, list):
        for item in template:
            yield from _uses(item, wanted.declared(0) or ANYTHING, needed=needed)
    elif isinstance(template, Expression) and template.path:
        if template.path.root is Root.INPUT:
            yield template.path.steps, wanted, needed
    elif isinstance(template, Expression) and template.computed:
        expected = template.computed.expected_types()
        needed = needed and len(template.reads) == 1  # of several, one may guard another
        for read in template.reads:
            if read.path.root is Root.INPUT:
                kind = expected.get(read) if read.wanted == "value" else None
                shape = Shape({"type": kind}) if kind else ANYTHING
                yield read.path.steps, shape, needed and read.wanted != "presence"


def _add(schema: dict[str, Any], steps: tuple[Step, ...], wanted: Shape, needed: bool) -> None:
    if not steps:  # the whole input is passed on
        for name in wanted.fields:
            field = wanted.declared(name) or ANYTHING
            _add(schema, (name,), field, needed and name in wanted.required)
        return
    for depth, step in enumerate(steps):
        if isinstance(step, int):
            schema.setdefault("type", "array")
        if isinstance(step, int) or (step == "length" and depth):
            return
        schema.setdefault("type", "object")
        if needed and step not in schema.setdefault("required", []):
            schema["required"].append(step)
        fields = schema.setdefault("properties", {})
        if not isinstance(fields.setdefault(step, {}), dict):
            return
        schema = fields[step]
    for keyword, value in _standalone(wanted).items():
        schema.setdefault(keyword, value)


def _standalone(shape: Shape) -> dict[str, Any]:
    """A copy that means the same outside its contract; failing that, its type and description."""
    try:
        text = json_codec.encode(shape.schema)
    except TypeError:  # it joins several schemas
        text = b""
    if text.startswith(b"{") and b'"$ref"' not in text:
        copy: dict[str, Any] = json_codec.decode_trusted(text)
        return copy
    summary: dict[str, Any] = {}
    if shape.types != ANYTHING.types and (types := spelled(shape.types)):
        summary["type"] = types if types[1:] else types[0]
    if description := shape.keyword("description"):
        summary["description"] = description
    return summary
