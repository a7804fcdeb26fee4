"""Input schemas in the small dialect that vendors' strict modes compile.

The dialect has only closed objects, arrays, scalars and `anyOf`. Nothing is lost by it: a limit
that it lacks goes into the description, a shape that it lacks travels as JSON text, and the
gateway checks the restored arguments against the full contract.
"""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from cordis_harness.toolset.inlining import InexpressibleError, Inliner, TooLargeError, described
from cordis_protocol import json_codec
from cordis_protocol.drafts import NOTES
from cordis_protocol.names import shorten
from cordis_protocol.subschemas import referred, subschemas

MARK = "cordis_"
JSON_TEXT = "cordis_json"  # the one property of an object that stands for any value
OMIT = "cordis_omit"  # leaves a property out where null would mean something, or is not allowed
NULL = "cordis_null"  # null, where that is not allowed

_MAX_DEPTH = 9
_MAX_BYTES = 120_000  # OpenAI allows that many characters in names and values alone
_MAX_OWN_ENUM_VALUES = 250
_MAX_ENUM_VALUES = 1000  # with the marks
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_FORMATS = ("email", "hostname", "ipv4", "ipv6", "uuid")
_COMPLEX_PATTERN = re.compile(r'\\[bB]|\d{3}\}|\{\d{3}|["\n]')
_REFUSED_IN_ENUMS = re.compile(r'["\\\x00-\x1f]')
_BOOKKEEPING = ("title", "writeOnly", "readOnly")
_STRUCTURE = ("type", "description", "properties", "required", "additionalProperties", "items")
_SCALARS = {str: "string", bool: "boolean", int: "integer", type(None): "null"}


class Cost(NamedTuple):
    """What Anthropic counts over all the strict tools of a request."""

    tools: int
    optional_params: int
    unions: int


@dataclass(frozen=True)
class Dialect:
    requires_all: bool = True  # no property may be optional
    bounds: tuple[str, ...] = _BOUNDS
    has_null: bool = True
    has_empty_objects: bool = True
    budget: Cost | None = None


OPENAI = Dialect()
CHAT = Dialect(has_empty_objects=False)  # the default format goes to DeepSeek too
DEEPSEEK = Dialect(has_null=False, has_empty_objects=False)
ANTHROPIC = Dialect(requires_all=False, bounds=(), budget=Cost(20, 24, 16))


class _Converted(NamedTuple):
    schema: dict[str, Any]
    may_be_null: bool = False


def convert(normal: dict[str, Any], dialect: Dialect) -> dict[str, Any] | None:
    """From the normal form of a listed schema. None if the tool cannot be strict."""
    try:
        schema = _Converter(normal, dialect).root()
    except (InexpressibleError, TooLargeError):
        return None
    values = sum(len(part.get("enum", ())) for _, part in subschemas(schema))
    fits = values <= _MAX_ENUM_VALUES and len(json_codec.encode(schema)) <= _MAX_BYTES
    return schema if fits else None


def cost(schema: dict[str, Any]) -> Cost:
    parts = [part for _, part in subschemas(schema)]
    optional = sum(len(p["properties"]) - len(p["required"]) for p in parts if "properties" in p)
    return Cost(1, optional, sum("anyOf" in part for part in parts))


class _Converter:
    def __init__(self, root: dict[str, Any], dialect: Dialect) -> None:
        self._root = root
        self._dialect = dialect
        self._inliner = Inliner(root)
        self._enum_values = 0
        self._open_choices = 0  # between several objects, around the part being converted

    def root(self) -> dict[str, Any]:
        return self._object(self._root, ("#",), 0).schema

    def convert(self, source: Any, within: tuple[str, ...], depth: int) -> _Converted:
        """`within` holds the references that are being inlined."""
        try:
            schema, within = self._inliner.flatten(source, within)
            return self._convert(schema, within, depth)
        except InexpressibleError:
            return _as_json_text(source, self._root)

    def _convert(self, schema: dict[str, Any], within: tuple[str, ...], depth: int) -> _Converted:
        types = _types(schema)
        keyword = "anyOf" if "anyOf" in schema else "oneOf"
        if keyword in schema and not _only_constrains(schema[keyword], types):
            rest = {k: v for k, v in schema.items() if k != keyword and k not in NOTES}
            options = [{"allOf": [option], **rest} for option in schema[keyword]]
            is_open = sum(not _is_scalar(option) for option in schema[keyword]) > 1
        elif len(types) > 1:
            rest = {k: v for k, v in schema.items() if k not in NOTES}
            options = [
                rest | {"type": name} if name != "null" else {"type": name} for name in types
            ]
            is_open = False
        elif types == ["object"]:
            return self._object(schema, within, depth)
        elif types == ["array"]:
            return self._array(schema, within, depth)
        elif types:
            return self._scalar(schema, types[0])
        else:
            raise InexpressibleError
        self._open_choices += is_open
        converted = [self.convert(option, within, depth) for option in options]
        self._open_choices -= is_open
        return _either(converted, _notes({k: v for k, v in schema.items() if k in NOTES}))

    def _object(self, schema: dict[str, Any], within: tuple[str, ...], depth: int) -> _Converted:
        declared = {
            name: inner
            for name, inner in schema.get("properties", {}).items()
            if inner not in (False, {"not": {}})
        }
        required = schema.get("required", [])
        others = schema.get("additionalProperties", None if "properties" in schema else True)
        is_open = "patternProperties" in schema or bool(others and (others is not True))
        is_free = not declared and (others in (True, {}) or (depth > 0 and others is None))
        is_refused = depth >= _MAX_DEPTH or not (declared or self._dialect.has_empty_objects)
        if is_open or is_free or is_refused or not set(required) <= set(declared):
            raise InexpressibleError
        properties = {}
        for name, inner in declared.items():
            field = self.convert(inner, within, depth + 1)
            properties[name] = field.schema
            if name not in required and self._dialect.requires_all:
                # Null is passed on within a param, and under a choice another branch may take it.
                has_meaning = not _null_by_default(inner) if field.may_be_null else depth > 0
                is_marked = has_meaning or self._open_choices or not self._dialect.has_null
                properties[name] = _optional(field, OMIT if is_marked else None)
        strict = {
            "type": "object",
            "properties": properties,
            "required": list(properties) if self._dialect.requires_all else required,
            "additionalProperties": False,
        }
        return _Converted(strict | _notes(schema), may_be_null="type" not in schema)

    def _array(self, schema: dict[str, Any], within: tuple[str, ...], depth: int) -> _Converted:
        is_uniform = "prefixItems" not in schema and isinstance(schema.get("items"), dict)
        if not is_uniform or not schema["items"] or depth >= _MAX_DEPTH:
            raise InexpressibleError
        items = self.convert(schema["items"], within, depth + 1)
        return _Converted({"type": "array", "items": items.schema} | _notes(schema))

    def _scalar(self, schema: dict[str, Any], name: str) -> _Converted:
        if name == "null" and not self._dialect.has_null:
            return _Converted({"type": "string", "enum": [NULL]}, may_be_null=True)
        kept: dict[str, Any] = {"type": name}
        values = [value for value in _values(schema) if _is_of_type(value, name)]
        is_refused = any(isinstance(v, str) and _REFUSED_IN_ENUMS.search(v) for v in values)
        if values and not is_refused and self._enum_values + len(values) <= _MAX_OWN_ENUM_VALUES:
            self._enum_values += len(values)
            kept["enum"] = values
            schema = {k: v for k, v in schema.items() if k != "const"}
        elif name in ("number", "integer"):
            kept |= {k: schema[k] for k in self._dialect.bounds if k in schema}
        elif name == "string":
            if schema.get("format") in _FORMATS:
                kept["format"] = schema["format"]
            if "pattern" in schema and not _COMPLEX_PATTERN.search(schema["pattern"]):
                kept["pattern"] = schema["pattern"]
        rest = {k: v for k, v in schema.items() if k not in kept}
        return _Converted(kept | _notes(rest), may_be_null=name == "null")


def _either(options: list[_Converted], notes: dict[str, str]) -> _Converted:
    schemas = [inner for option in options for inner in option.schema.get("anyOf", [option.schema])]
    return _Converted({"anyOf": schemas} | notes, any(option.may_be_null for option in options))


def _optional(field: _Converted, mark: str | None) -> dict[str, Any]:
    absent = {"type": "string", "enum": [mark]} if mark else {"type": "null"}
    own = dict(field.schema)
    description = f"{own.pop('description', '')} Use {mark or 'null'} to leave it out."
    options = [option for option in own.get("anyOf", [own]) if option != absent]
    return {"anyOf": [*options, absent], "description": description.strip()}


def _as_json_text(source: Any, root: dict[str, Any]) -> _Converted:
    shown = source
    if isinstance(source, dict) and "$ref" in source:
        shown = referred(root, source["$ref"]) or source
    types = _types(shown) if isinstance(shown, dict) and "type" in shown else []
    text = shorten(json_codec.encode(shown).decode(), 4000)
    holder = {"type": "string", "description": f"The value as JSON text. Its schema: {text}"}
    schema = {
        "type": "object",
        "properties": {JSON_TEXT: holder},
        "required": [JSON_TEXT],
        "additionalProperties": False,
    }
    return _Converted(schema, may_be_null=not types or "null" in types)


def _is_scalar(schema: Any) -> bool:
    return isinstance(schema, dict) and schema.get("type") in (*_SCALARS.values(), "number")


def _notes(schema: dict[str, Any]) -> dict[str, str]:
    rules = {
        key: value
        for key, value in schema.items()
        if key not in _STRUCTURE + _BOOKKEEPING and not key.startswith(("$", "x-"))
    }
    return described(schema.get("description", ""), rules)


def _only_constrains(options: list[Any], types: list[str]) -> bool:
    """As `anyOf: [{required: [a]}, {required: [b]}]` does: no option has a shape of its own."""
    shaping = {"type", "properties", "items", "$ref", "allOf", "anyOf", "oneOf", "enum", "const"}
    return bool(types) and all(isinstance(o, dict) and shaping.isdisjoint(o) for o in options)


def _types(schema: dict[str, Any]) -> list[str]:
    declared = schema.get("type", "object" if "properties" in schema else [])
    types = [declared] if isinstance(declared, str) else declared
    values = _values(schema)
    if any(isinstance(value, dict | list) for value in values):
        return []
    types = types or dict.fromkeys(_SCALARS.get(type(value), "number") for value in values)
    return [name for name in types if not values or any(_is_of_type(v, name) for v in values)]


def _values(schema: dict[str, Any]) -> list[Any]:
    return [schema["const"]] if "const" in schema else schema.get("enum", [])


def _is_of_type(value: Any, name: str) -> bool:
    own = _SCALARS.get(type(value), "number")
    return own == name or {own, name} == {"integer", "number"}


def _null_by_default(schema: Any) -> bool:
    return isinstance(schema, dict) and schema.get("default", ...) is None
