"""The schemas of Python types, put in one form whether msgspec or pydantic wrote them."""

import copy
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import inspect as types

from cordis_protocol.subschemas import applicable, referred, subschemas
from cordis_runtime.yaml_file import type_options

# `format: date-time` would demand a zone, which a plain `datetime` need not have.
_TIME = r"[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?([Zz]|[+-][0-9]{2}:?[0-9]{2})?$"
TIME = {"type": "string", "pattern": f"^{_TIME}"}
DATETIME = {"type": "string", "pattern": rf"^[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}[Tt ]{_TIME}"}
_DECIMAL = r"^[+-]?([0-9]+\.?|[0-9]*\.[0-9]+)([eE][+-]?[0-9]{1,4})?$"
# `format: duration` has no sign and no fraction of a second.
_DURATION = r"^-?P([0-9]+D)?(T([0-9]+H)?([0-9]+M)?([0-9]+(\.[0-9]+)?S)?)?$"
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_FORMS = {  # a caller learns more from these than from the pattern
    TIME["pattern"]: 'write a time like "09:30:00"',
    DATETIME["pattern"]: 'write a date and time like "2027-03-01T09:30:00Z"',
    _DECIMAL: 'write a number like "1234.50"',
    _DURATION: 'write a span like "P1DT2H30M", with no weeks, months or years',
}
RENAMED = "x-renamed"  # a class's JSON keys by their Python names, where the two differ


def by_msgspec(annotation: Any) -> dict[str, Any]:
    schema = msgspec.json.schema(annotation, schema_hook=_unsupported)
    _complete(types.type_info(annotation), schema, schema, set())
    return schema


def settled(schema: dict[str, Any], *, is_input: bool) -> dict[str, Any]:
    """The schema in its one form. Raises TypeError for a union that JSON cannot tell apart."""
    for _, part in subschemas(schema):
        if "properties" in part:
            part.setdefault("additionalProperties", False)
        if part.get("format") == "decimal":
            part.update(type=["string", "number"] if is_input else "string", pattern=_DECIMAL)
        elif part.get("format") == "duration":
            del part["format"]
            part["pattern"] = _DURATION
        # It would replace the advice on a bound too.
        if is_input and part.get("pattern") in _FORMS and _BOUNDS.isdisjoint(part):
            part.setdefault("x-suggestion", _FORMS[part["pattern"]])
        texts = [branch for branch in part.get("anyOf", ()) if branch.get("type") == "string"]
        if len(texts) > 1 and any("contentEncoding" in branch for branch in texts):
            raise TypeError("bytes and text look alike in JSON; give each a name of its own")
    return _root_inlined(schema)


def published(schema: dict[str, Any]) -> dict[str, Any]:
    """A copy without what is only for conversions."""
    schema = copy.deepcopy(schema)
    for _, part in subschemas(schema):
        part.pop(RENAMED, None)
    return schema


def _complete(wanted: types.Type, schema: Any, root: Any, seen: set[int]) -> None:
    """Adds what msgspec leaves out: the form of a `datetime`, and the names of renamed fields."""
    for branch in applicable([schema], root, ("anyOf",)):
        for option in type_options(wanted):
            if isinstance(option, types.DateTimeType | types.TimeType):
                if branch.get("type") == "string" and not option.tz:
                    branch.update(DATETIME if isinstance(option, types.DateTimeType) else TIME)
                continue
            if isinstance(option, types.StructType):
                keys = {field.name: field.encode_name for field in option.fields}
                if set(keys.values()) == set(branch.get("properties", ())) - {option.tag_field}:
                    branch[RENAMED] = {name: key for name, key in keys.items() if name != key}
            for inner, child in _paired_children(option, branch):
                if isinstance(child, dict) and id(child) not in seen:
                    seen.add(id(child))
                    _complete(inner, child, root, seen)


def _paired_children(option: Any, schema: dict[str, Any]) -> Iterator[tuple[types.Type, Any]]:
    fields, properties = getattr(option, "fields", ()), schema.get("properties", {})
    if isinstance(option, types.CollectionType):
        yield option.item_type, schema.get("items")
    elif isinstance(option, types.DictType):
        yield option.value_type, schema.get("additionalProperties")
    elif isinstance(option, types.TupleType | types.NamedTupleType):
        items = getattr(option, "item_types", [field.type for field in fields])
        yield from zip(items, schema.get("prefixItems", ()), strict=False)
    elif not (tag := getattr(option, "tag_field", None)) or properties.get(tag) == {
        "enum": [option.tag]
    }:
        yield from ((field.type, properties.get(field.encode_name)) for field in fields)


def _unsupported(kind: type) -> dict[str, Any]:
    raise TypeError(
        f"{kind.__name__} has no JSON form; use plain types, a dataclass, a TypedDict or a model"
    )


def _root_inlined(schema: dict[str, Any]) -> dict[str, Any]:
    """Inlines a `$ref` at the root, as models and MCP clients look for `type` there."""
    if "$ref" not in schema:
        return schema
    reference = schema.pop("$ref")
    root: dict[str, Any] = referred(schema, reference)
    if f'"{reference}"'.encode() not in msgspec.json.encode(schema):
        del schema["$defs"][reference.rpartition("/")[2]]
    if not schema["$defs"]:
        del schema["$defs"]
    return {key: value for key, value in root.items() if key != "title"} | schema
