"""Input schemas in the small dialect that vendors' strict modes compile, and decoding.

The dialect has only closed objects, arrays, scalars and `anyOf`. Nothing is lost by it: a limit
that it lacks goes into the description, a shape that it lacks travels as JSON text, and the
gateway checks the restored arguments against the full contract.
"""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cordis_harness.toolset.inlining import InexpressibleError, Inliner, TooLargeError, described
from cordis_protocol import json_codec
from cordis_protocol.drafts import NOTES
from cordis_protocol.names import shorten
from cordis_protocol.schema import Schema, normal_form
from cordis_protocol.subschemas import referred

JSON_TEXT = "cordis_json"  # the one property of an object that stands for any value
OMIT = "cordis_omit"  # leaves a property out where null would mean something
MARKS = ("null", JSON_TEXT, OMIT)  # text with none of these has nothing to restore

_MAX_DEPTH = 9
_MAX_ENUM_VALUES = 250
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_FORMATS = ("email", "hostname", "ipv4", "ipv6", "uuid")
_UNPORTABLE_PATTERN = re.compile(r"\(\?[^:]|\\[bBpPk1-9]")
_BOOKKEEPING = ("title", "writeOnly", "readOnly")
_STRUCTURE = ("type", "description", "properties", "required", "additionalProperties", "items")
_SCALARS = {str: "string", bool: "boolean", int: "integer", type(None): "null"}


@dataclass(frozen=True)
class Dialect:
    requires_all: bool  # no property may be optional
    bounds: tuple[str, ...]


OPENAI = Dialect(requires_all=True, bounds=_BOUNDS)  # what both OpenAI and DeepSeek take
ANTHROPIC = Dialect(requires_all=False, bounds=())


@dataclass(frozen=True)
class Converted:
    schema: dict[str, Any]
    # From what a model wrote to what the contract means. Raises JsonError.
    restore: Callable[[Any], Any] = lambda value: value
    may_be_null: bool = False

    @functools.cached_property
    def accepts(self) -> Callable[[Any], bool]:
        return Schema(self.schema).accepts


def convert(source: dict[str, Any], dialect: Dialect) -> Converted:
    source = normal_form(source)
    try:
        converted = _Converter(source, dialect).convert(source | {"type": "object"}, ("#",), 0)
    except TooLargeError:
        return _as_json_text(source)
    return converted if "anyOf" not in converted.schema else _as_json_text(source)


class _Converter:
    def __init__(self, root: dict[str, Any], dialect: Dialect) -> None:
        self._root = root
        self._dialect = dialect
        self._inliner = Inliner(root)
        self._enum_values = 0

    def convert(self, source: Any, within: tuple[str, ...], depth: int) -> Converted:
        """`within` holds the references that are being inlined."""
        try:
            schema, within = self._inliner.flatten(source, within)
            return self._convert(schema, within, depth)
        except InexpressibleError:
            return _as_json_text(source, self._root)

    def _convert(self, schema: dict[str, Any], within: tuple[str, ...], depth: int) -> Converted:
        types = _types(schema)
        keyword = "anyOf" if "anyOf" in schema else "oneOf"
        if keyword in schema and not _only_constrains(schema[keyword], types):
            rest = {k: v for k, v in schema.items() if k != keyword and k not in NOTES}
            options = [{"allOf": [option], **rest} for option in schema[keyword]]
        elif len(types) > 1:
            rest = {k: v for k, v in schema.items() if k not in NOTES}
            options = [
                rest | {"type": name} if name != "null" else {"type": name} for name in types
            ]
        elif types == ["object"]:
            return self._object(schema, within, depth)
        elif types == ["array"]:
            return self._array(schema, within, depth)
        elif types:
            return self._scalar(schema, types[0])
        else:
            raise InexpressibleError
        notes = {k: v for k, v in schema.items() if k in NOTES}
        return _either([self.convert(option, within, depth) for option in options], _notes(notes))

    def _object(self, schema: dict[str, Any], within: tuple[str, ...], depth: int) -> Converted:
        declared = {k: v for k, v in schema.get("properties", {}).items() if v is not False}
        required = schema.get("required", [])
        others = schema.get("additionalProperties", None if "properties" in schema else True)
        is_open = "patternProperties" in schema or bool(others and (others is not True))
        is_free = not declared and others in (True, {})
        if is_open or is_free or depth >= _MAX_DEPTH or not set(required) <= set(declared):
            raise InexpressibleError
        fields = {name: self.convert(inner, within, depth + 1) for name, inner in declared.items()}
        properties = {name: field.schema for name, field in fields.items()}
        absent_as: dict[str, str | None] = {}
        for name, field in fields.items():
            if name not in required:
                mark = OMIT if field.may_be_null and not _null_by_default(declared[name]) else None
                if self._dialect.requires_all:
                    properties[name] = _optional(field, mark)
                if mark or not field.may_be_null:  # a null that the contract takes is passed on
                    absent_as[name] = mark

        def restore(value: Any) -> Any:
            if not isinstance(value, dict):
                return value
            return {
                name: fields[name].restore(item) if name in fields else item
                for name, item in value.items()
                if name not in absent_as or item != absent_as[name]
            }

        strict = {
            "type": "object",
            "properties": properties,
            "required": list(properties) if self._dialect.requires_all else required,
            "additionalProperties": False,
        }
        return Converted(strict | _notes(schema), restore, may_be_null="type" not in schema)

    def _array(self, schema: dict[str, Any], within: tuple[str, ...], depth: int) -> Converted:
        is_uniform = "prefixItems" not in schema and isinstance(schema.get("items"), dict)
        if not is_uniform or depth >= _MAX_DEPTH:
            raise InexpressibleError
        items = self.convert(schema["items"], within, depth + 1)
        return Converted(
            {"type": "array", "items": items.schema} | _notes(schema),
            lambda value: list(map(items.restore, value)) if isinstance(value, list) else value,
        )

    def _scalar(self, schema: dict[str, Any], name: str) -> Converted:
        kept: dict[str, Any] = {"type": name}
        if name in ("number", "integer"):
            kept |= {k: schema[k] for k in self._dialect.bounds if k in schema}
        if name == "string" and schema.get("format") in _FORMATS:
            kept["format"] = schema["format"]
        if name == "string" and not _UNPORTABLE_PATTERN.search(schema.get("pattern", "(?=")):
            kept["pattern"] = schema["pattern"]
        values = [value for value in _values(schema) if _is_of_type(value, name)]
        if values and self._enum_values + len(values) <= _MAX_ENUM_VALUES:
            self._enum_values += len(values)
            kept["enum"] = values
            schema = {k: v for k, v in schema.items() if k != "const"}
        rest = {k: v for k, v in schema.items() if k not in kept}
        return Converted(kept | _notes(rest), may_be_null=name == "null")


def _either(options: list[Converted], notes: dict[str, str]) -> Converted:
    def restore(value: Any) -> Any:
        if not isinstance(value, dict | list):
            return value
        return next((option.restore(value) for option in options if option.accepts(value)), value)

    schemas = [inner for option in options for inner in option.schema.get("anyOf", [option.schema])]
    return Converted({"anyOf": schemas} | notes, restore, any(o.may_be_null for o in options))


def _optional(field: Converted, mark: str | None) -> dict[str, Any]:
    absent = {"type": "string", "enum": [mark]} if mark else {"type": "null"}
    own = dict(field.schema)
    description = f"{own.pop('description', '')} Use {mark or 'null'} to leave it out."
    options = [option for option in own.get("anyOf", [own]) if option != absent]
    return {"anyOf": [*options, absent], "description": description.strip()}


def _as_json_text(source: Any, root: dict[str, Any] | None = None) -> Converted:
    def restore(value: Any) -> Any:
        if isinstance(value, dict) and len(value) == 1 and isinstance(value.get(JSON_TEXT), str):
            return json_codec.decode(value[JSON_TEXT].encode())
        return value

    shown = source
    if root and isinstance(source, dict) and "$ref" in source:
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
    return Converted(schema, restore, may_be_null=not types or "null" in types)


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
