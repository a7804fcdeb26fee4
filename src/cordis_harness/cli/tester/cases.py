"""Inputs at and just past each limit of a schema, each differing from a good input in one place."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from cordis_harness.cli.tester.generate import NOWHERE, first_fitting
from cordis_harness.cli.tester.unroll import merged
from cordis_protocol import json_codec
from cordis_protocol.names import shorten
from cordis_protocol.schema import Schema, SchemaError

_MAX_CHARS = 1_000_000  # characters; a limit that would take more to reach is left alone
_MAX_CHOICES = 10
_AWKWARD_TEXT = "杭州 🌧 'é\" <&>\\\n"
_STRAY = "not_in_the_schema"
_FORMAT_SAMPLES = {
    "date-time": "2025-03-01T10:00:00Z",
    "date": "2025-03-01",
    "time": "10:00:00Z",
    **NOWHERE,
}


@dataclass(frozen=True)
class Case:
    label: str
    value: Any
    valid: bool
    path: str = ""

    def __str__(self) -> str:
        return f"{self.path or 'params'} {self.label}"


def cases_of(real: Schema, likeness: Any, good: Any) -> Iterator[Case]:
    """The cases made from `likeness`, which is `real` unrolled, less any that `real` disputes."""
    seen = set()
    for case in _cases(likeness, good):
        key = json_codec.digest(case.value)
        if isinstance(case.value, dict) and real.accepts(case.value) == case.valid:
            if key not in seen:
                yield case
            seen.add(key)


def plain_value(schema: Any) -> list[Any]:
    """One ordinary value that fits, or none if none can be made."""
    with contextlib.suppress(SchemaError):
        fits = Schema(schema).accepts
        for guess in (g for branch in _branches(schema) for g in _guesses(branch)):
            if fits(guess):
                return [guess]
        return first_fitting(schema, fits) if schema is not False else []
    return []


def _branches(schema: Any) -> list[dict[str, Any]]:
    if isinstance(schema, bool):
        return [{}] if schema else []
    rest = dict(schema)
    if "allOf" in rest:
        return _branches(merged(*rest.pop("allOf"), rest))
    choices = rest.pop("anyOf", None) or rest.pop("oneOf", None)
    if choices:
        return [b for choice in choices[:_MAX_CHOICES] for b in _branches(merged(rest, choice))]
    if isinstance(rest.get("type"), list):
        return [rest | {"type": kind} for kind in rest["type"]]
    return [{"type": "object"} | rest if "properties" in rest else rest]


def _guesses(schema: dict[str, Any]) -> Iterator[Any]:
    yield from schema.get("examples", [])
    yield from (schema[key] for key in ("default", "const") if schema.get(key) is not None)
    yield from schema.get("enum", [])
    match schema.get("type", "string"):
        case "string":
            yield from filter(None, [_FORMAT_SAMPLES.get(schema.get("format", ""))])
            text = "text"[: int(schema.get("maxLength", 4))]
            yield text.ljust(min(int(schema.get("minLength", 0)), _MAX_CHARS), "x")
        case "integer" | "number":
            yield 1
            yield from (case.value for case in _numbers(schema))
        case "boolean":
            yield True
        case "array":
            item = plain_value(schema["items"]) if isinstance(schema.get("items"), dict) else []
            yield item * min(max(int(schema.get("minItems", 1)), 1), _max_items(item))
        case "object":
            known = schema.get("properties", {})
            required = schema.get("required", [])
            yield {name: v for name in required for v in plain_value(known.get(name, True))}


def _cases(schema: Any, good: Any) -> Iterator[Case]:
    # Lenient validators read "1" as a number and 1 as text, but nobody converts these.
    if isinstance(schema, dict):
        yield Case("of the wrong type", "text" if isinstance(good, list | dict) else [{}], False)
    branches = _branches(schema)
    for branch in branches:
        for own in [good] if _suits(branch, good) else plain_value(branch):
            yield from _cases_of_branch(branch, own)


def _suits(branch: dict[str, Any], value: Any) -> bool:
    try:
        return Schema(branch).accepts(value)
    except SchemaError:
        return False


def _cases_of_branch(schema: dict[str, Any], good: Any) -> Iterator[Case]:
    if "enum" in schema or "const" in schema:
        for choice in schema.get("enum", [good])[:_MAX_CHOICES]:
            yield Case(f"= {shorten(json_codec.encode(choice).decode(), 40)}", choice, True)
        yield Case("outside its enum", _STRAY, False)
    elif isinstance(good, dict):
        yield from _objects(schema, good)
    elif isinstance(good, list):
        yield from _lists(schema, good)
    elif isinstance(good, str):
        yield from _lengths(schema, "Length", good or "x", _MAX_CHARS)
        yield Case("with Chinese, an emoji and quotes", _AWKWARD_TEXT, True)
        for keyword in sorted({"pattern", "format"} & schema.keys()):
            yield Case(f"against its {keyword}", "?? (", False)
    elif isinstance(good, bool):
        yield from (Case("= true", True, True), Case("= false", False, True))
    elif good is None:
        yield Case("= null", None, True)
    else:
        yield from _numbers(schema)


def _numbers(schema: dict[str, Any]) -> Iterator[Case]:
    whole = schema.get("type") == "integer"
    step = 1 if whole else 0.001
    for name, inward, round_in in (("minimum", step, math.ceil), ("maximum", -step, math.floor)):
        if name in schema:
            edge = round_in(schema[name]) if whole else schema[name]
            outside = round(edge - inward, 9)
            yield Case(f"at its {name} ({edge})", edge, True)
            yield Case(f"past its {name} ({outside})", outside, False)
        keyword = f"exclusive{name.title()}"
        if type(schema.get(keyword)) in (int, float):  # draft 4 has a boolean here
            inside = round(schema[keyword] + inward, 9)
            yield Case(f"just inside its {keyword} ({inside})", inside, True)
            yield Case(f"at its {keyword} ({schema[keyword]})", schema[keyword], False)
    yield from (Case(f"= {number}", number, True) for number in (0, -1))
    if whole:
        yield Case("with a fraction", schema.get("minimum", 0) + 0.5, False)


def _lengths(schema: dict[str, Any], unit: str, good: Any, longest: int) -> Iterator[Case]:
    def sized(size: int) -> Any:
        return (good * (size // len(good) + 1))[:size]

    least, most = int(schema.get(f"min{unit}", 0)), int(schema.get(f"max{unit}", longest + 1))
    if least <= longest:
        yield Case(f"at its min{unit} ({least})" if least else "empty", sized(least), True)
    if 0 < least <= longest:
        yield Case(f"short of its min{unit} ({least - 1})", sized(least - 1), False)
    if most <= longest:
        yield Case(f"at its max{unit} ({most})", sized(most), True)
        yield Case(f"past its max{unit} ({most + 1})", sized(most + 1), False)


def _max_items(items: list[Any]) -> int:
    return _MAX_CHARS * len(items) // len(json_codec.encode(items))


def _lists(schema: dict[str, Any], good: list[Any]) -> Iterator[Case]:
    items = schema.get("items", True)
    first = (items or [True])[0] if isinstance(items, list) else items
    if not (good := good or plain_value(first)):
        return
    yield from _lengths(schema, "Items", good, _max_items(good))
    if schema.get("uniqueItems"):
        yield Case("with an item twice", [good[0], *good], False)
    for case in _cases(first, good[0]):
        yield replace(case, value=[case.value, *good[1:]], path=f"/0{case.path}")


def _objects(schema: dict[str, Any], good: dict[str, Any]) -> Iterator[Case]:
    required = schema.get("required", [])
    for name in good:
        without = {key: value for key, value in good.items() if key != name}
        yield Case("left out", without, name not in required, f"/{name}")
    yield Case(
        "with an unknown key", good | {_STRAY: 1}, schema.get("additionalProperties") is not False
    )
    for name, inner in schema.get("properties", {}).items():
        for own in [good[name]] if name in good else plain_value(inner):
            for case in _cases(inner, own):
                yield replace(case, value=good | {name: case.value}, path=f"/{name}{case.path}")
