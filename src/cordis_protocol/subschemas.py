"""The JSON Schema walker. It never mistakes data (`const`, `default`) for a schema."""

from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any
from urllib.parse import unquote

Steps = tuple[str | int, ...]

HOLD_NAMED_SCHEMAS = frozenset(
    {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
)
# By what their schemas describe: the value itself, its items, or its undeclared properties.
IN_PLACE = frozenset({"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas"})
CONDITIONS = ("not", "if")  # where a looser schema can make the whole stricter
OF_ITEMS = frozenset({"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"})
OF_OTHER_PROPERTIES = frozenset({"additionalProperties", "unevaluatedProperties"})
HOLD_SCHEMAS = HOLD_NAMED_SCHEMAS.union(
    IN_PLACE, OF_ITEMS, OF_OTHER_PROPERTIES, {"propertyNames", "contentSchema"}
)
UNRESOLVED = {"additionalProperties": True}  # stands for a `$ref` that cannot be followed


def children(
    schema: dict[str, Any], keywords: Container[str] = HOLD_SCHEMAS
) -> Iterator[tuple[Steps, Any]]:
    """The schemas directly under `keywords`, each with its path."""
    for keyword, value in schema.items():
        if keyword not in keywords:
            continue
        if keyword in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            yield from (((keyword, name), child) for name, child in value.items())
        elif isinstance(value, list):
            yield from (((keyword, index), child) for index, child in enumerate(value))
        else:
            yield (keyword,), value


def map_children(schema: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """A copy with `change` applied to each schema directly under it."""
    copy = {k: v.copy() if isinstance(v, dict | list) else v for k, v in schema.items()}
    for steps, child in children(schema):
        holder: Any = copy[str(steps[0])] if steps[1:] else copy
        holder[steps[-1]] = change(child)
    return copy


def subschemas(schema: Any, steps: Steps = ()) -> Iterator[tuple[Steps, dict[str, Any]]]:
    """Every schema that is a mapping, with its path; parents first. `$ref` is not followed."""
    if isinstance(schema, dict):
        yield steps, schema
        for more, child in children(schema):
            yield from subschemas(child, steps + more)


def applicable(
    schemas: Iterable[Any], root: Any, keywords: Container[str], seen: set[int] | None = None
) -> Iterator[Any]:
    """`schemas`, and all that they lead to through `$ref` and `keywords`, each once."""
    seen = set() if seen is None else seen
    for schema in (waiting := list(schemas)):
        if id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            if isinstance(schema, dict):
                waiting += [child for _, child in children(schema, keywords)]
                waiting += [referred(root, schema["$ref"], UNRESOLVED)] if "$ref" in schema else []


def pointer_of(steps: Iterable[str | int]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps)


def pointer_steps(pointer: str) -> list[str]:
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]


def referred(root: Any, reference: str, otherwise: Any = None) -> Any:
    """The target of a `$ref`; `otherwise` unless it is a pointer to something in `root`."""
    if reference != "#" and not reference.startswith("#/"):
        return otherwise
    try:
        for step in pointer_steps(unquote(reference)):
            root = root[int(step) if isinstance(root, list) else step]
    except (LookupError, TypeError, ValueError):
        return otherwise
    return root
