"""Words a validator's error: where the value is wrong, and how to fix it."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jsonschema_rs

from cordis_protocol import json_codec
from cordis_protocol.names import near_names, shorten
from cordis_protocol.subschemas import IN_PLACE, applicable, pointer_of

GENERAL_ADVICE = "compare it with the schema"
_LIMIT_ADVICE = {
    "maxLength": "use at most {} characters",
    "minLength": "use at least {} characters",
    "maximum": "use a number no greater than {}",
    "minimum": "use a number no less than {}",
    "exclusiveMaximum": "use a number below {}",
    "exclusiveMinimum": "use a number above {}",
    "multipleOf": "use a multiple of {}",
    "maxItems": "send at most {} items",
    "minItems": "send at least {} items",
    "enum": "use one of {}",
    "const": "use {}",
    "pattern": "use text that matches {}",
    "format": "use the format {}",
    "type": "use the type {}",
}

Path = Sequence[str | int]


@dataclass(frozen=True)
class Problem:
    """Why a value fails a schema. It never quotes the value, so it is safe to log and to show."""

    path: str  # a JSON pointer
    message: str
    suggestion: str
    keyword: str = ""

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message

    @classmethod
    def at(cls, path: Path, message: str, advice: str, keyword: str, owner: Any) -> "Problem":
        """`owner` is the schema that failed, which may have a suggestion of its own."""
        suggestion = shorten(str(owner.get("x-suggestion", advice)), 1000)
        return cls(shorten(pointer_of(path), 2000), shorten(message, 500), suggestion, keyword)


def problem_of(error: jsonschema_rs.ValidationError, root: Any, path: Path, value: Any) -> Problem:
    """`value` is the part that failed, at `path`."""
    owner = schema_at(root, error.schema_path[:-1])
    keyword = str(error.schema_path[-1]) if error.schema_path else ""
    properties = schema_at(owner, ["properties"])
    advice = GENERAL_ADVICE
    match error.kind:
        case jsonschema_rs.ValidationErrorKind.Required(name):
            path = [*path, name]
            strays = [key for key in itertools.islice(value, 100) if key not in properties]
            if moved := [key for key in strays if _declares(properties.get(name), key, root)]:
                advice = f"move {shorten(moved[0])!r} into {name!r}"
            elif near := near_names(name, strays, limit=1):
                advice = f"rename {shorten(near[0])!r} to {name!r}"
            else:
                advice = f"add {name!r}"
            owner = {**owner, **schema_at(properties, [name])}
        case jsonschema_rs.ValidationErrorKind.AdditionalProperties(unexpected):
            path = [*path, unexpected[0]]
            advice = _advice_on_stray(unexpected[0], properties, root)
        case _ if keyword in _LIMIT_ADVICE and keyword in owner:
            advice = _LIMIT_ADVICE[keyword].format(json_codec.encode(owner[keyword]).decode())
    return Problem.at(path, error.message, advice, keyword, owner)


def value_at(value: Any, path: Path) -> Any:
    return functools.reduce(lambda node, step: node[step], path, value)


def schema_at(schema: Any, path: Path) -> dict[Any, Any]:
    """Empty unless a mapping is there."""
    try:
        found = value_at(schema, path)
    except (LookupError, TypeError):
        return {}
    return found if isinstance(found, dict) else {}


def _advice_on_stray(key: str, properties: dict[str, Any], root: Any) -> str:
    """Never to just remove it: the call would then do something else than was meant."""
    shown = repr(shorten(key))
    if holders := [name for name, inner in properties.items() if _declares(inner, key, root)]:
        return f"move {shown} into {' or '.join(map(repr, holders[:3]))}"
    if near := near_names(key, list(properties), limit=1):
        return f"rename {shown} to {near[0]!r}"
    known = ", ".join(map(repr, itertools.islice(properties, 30))) or "none"
    return f"{shown} is not supported here; the fields are {known}"


def _declares(schema: Any, key: str, root: Any) -> bool:
    return any(key in schema_at(s, ["properties"]) for s in applicable([schema], root, IN_PLACE))
