"""Walks the schemas within a JSON Schema, and never mistakes data (`const`, `default`) for one."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

Steps = tuple[str | int, ...]

HOLD_NAMED_SCHEMAS = frozenset(
    {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
)
HOLD_SCHEMAS = frozenset(
    {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"}
    | {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
)


def subschemas(schema: Any, steps: Steps = ()) -> Iterator[tuple[Steps, dict[str, Any]]]:
    """Each one that is a mapping, with the way to it; parents first. `$ref` is not followed."""
    if isinstance(schema, list):
        for index, item in enumerate(schema):
            yield from subschemas(item, (*steps, index))
    elif isinstance(schema, dict):
        yield steps, schema
        for keyword, value in schema.items():
            if keyword in HOLD_SCHEMAS:
                yield from subschemas(value, (*steps, keyword))
            elif keyword in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                for name, item in value.items():
                    yield from subschemas(item, (*steps, keyword, name))


def pointer_steps(pointer: str) -> list[str]:
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]


def referred(root: Any, reference: str, otherwise: Any = None) -> Any:
    """What a `$ref` points at; `otherwise` unless it is a pointer to something in `root`."""
    if reference != "#" and not reference.startswith("#/"):
        return otherwise
    try:
        for step in pointer_steps(unquote(reference)):
            root = root[int(step) if isinstance(root, list) else step]
    except (LookupError, TypeError, ValueError):
        return otherwise
    return root
