"""Derives an input schema from how a pipeline's nodes use the input.

It is published to models and types a form's text fields. `preflight` does the enforcing.
"""

from collections.abc import Iterable
from typing import Any

from cordis_harness.expressions.paths import Root, Step
from cordis_harness.pipelines.model import Pipeline
from cordis_harness.pipelines.shapes import ANYTHING, Shape, spelled
from cordis_harness.pipelines.uses import EACH, Use, is_reached, sure_to_run
from cordis_protocol import json_codec


def derive(pipeline: Pipeline, uses: Iterable[Use]) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": "object", "properties": {}}
    sure = sure_to_run(pipeline, lambda _: False)
    for use in uses:
        node, steps, expression = use.node, use.path.steps, use.expression
        says_nothing = steps[-1:] == (EACH,) and use.wanted is ANYTHING
        if use.path.root is Root.INPUT and steps and not says_nothing:
            is_read = not node or node in sure or (use.is_in_condition and is_reached(node, sure))
            if expression and expression.computed and expression.computed.is_lazy:
                is_read &= len(expression.reads) == 1  # of several, one may guard another
            _add(schema, steps, use.wanted, use.is_needed and is_read)
    return schema


def _add(schema: dict[str, Any], steps: tuple[Step, ...], wanted: Shape, needed: bool) -> None:
    for depth, step in enumerate(steps):
        if isinstance(step, int):
            schema.setdefault("type", "array")
        if step == EACH and isinstance(schema.setdefault("items", {}), dict):
            schema = schema["items"]
            continue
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
