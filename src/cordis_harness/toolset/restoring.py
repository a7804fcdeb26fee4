"""Turns what a model wrote into the params that it stands for, guided by the real schema."""

import re
from collections.abc import Mapping
from typing import Any

from cordis_harness.core.failure import Failure
from cordis_harness.toolset.strict import JSON_TEXT, MARK, NULL, OMIT
from cordis_protocol import json_codec
from cordis_protocol.schema import Schema
from cordis_protocol.subschemas import IN_PLACE, applicable, referred

_MAX_VALUES = 20_000  # in one param; walking more would hold up other calls
_MAX_PARAMS = 200  # past this, that limit is for all of them together
_MARK = f'"{MARK}'.encode()
_ANY_MARK = re.compile(f'"({JSON_TEXT}|{OMIT}|{NULL})"'.encode())
_ESCAPED_ASCII = re.compile(r"\\u00[2-7]").search
_TYPES = {dict: "object", list: "array", str: "string", type(None): "null"}
_ONE_OF_EACH: tuple[Any, ...] = (None, [], {}, "")
_MAY_BE_OTHER = ("{", "[", MARK)
_PLAIN = (int, float, bool)

Parts = list[dict[str, Any]]


class Restorer:
    """`real_names` has the real name of each property that is listed under another.

    `nested` has those of the listed names that may stand within a param.
    """

    def __init__(self, schema: Schema, real_names: Mapping[str, str], nested: list[str]) -> None:
        self._schema, self._real_names = schema, real_names
        self._other_names = {*real_names, JSON_TEXT}
        self._names = [f'"{name}":'.encode() for name in nested]

    def restore(self, arguments: dict[str, Any], text: str = "") -> dict[str, Any]:
        """The same object if there is nothing to restore. Raises Failure.

        `text` is the JSON that they came as, if that is at hand: it can spare encoding them again.
        """
        is_plain_within = text and not (self._names or MARK in text or _ESCAPED_ASCII(text))
        for name, value in arguments.items():
            if name in self._other_names:
                break
            if (kind := type(value)) is str:
                if value.startswith(_MAY_BE_OTHER):
                    break
            elif kind not in _PLAIN and (
                value is None or (not is_plain_within and self._may_differ(value))
            ):
                break
        else:
            return arguments
        if len(arguments) > _MAX_PARAMS and _has_too_many_values(arguments):
            return arguments
        root = self._schema.normal
        params = self._value(arguments, [root], root, 0)
        if type(params) is not dict:
            raise Failure("invalid_params", f"Invalid params: `{JSON_TEXT}` must hold an object")
        if json_codec.deeper_than(params, json_codec.MAX_DEPTH):
            raise not_json("the arguments are", json_codec.TooDeepError())
        return params

    def _may_differ(self, value: Any) -> bool:
        text = json_codec.encode(value)
        has_mark = _MARK in text and _ANY_MARK.search(text)  # one quick pass settles most
        if not (has_mark or any(map(text.__contains__, self._names))):
            return False
        if text.count(b",") > _MAX_VALUES and _has_too_many_values(value):
            message = f"A param of over {_MAX_VALUES} values must be plain JSON, with real names"
            raise Failure("too_large", message, suggestion="send less at a time")
        return True

    def _value(self, value: Any, schemas: list[Any], root: Any, depth: int) -> Any:
        if not schemas or depth > json_codec.MAX_DEPTH:
            return value  # nothing is declared here, so all of it is the caller's own data
        if value == NULL and _any_admits(schemas, None, root):
            return None
        if type(value) is str and depth == 1:
            value = _structure_in(value, schemas, root)
        if type(value) is dict and len(value) == 1 and type(value.get(JSON_TEXT)) is str:
            try:
                value = json_codec.decode(value[JSON_TEXT].encode())
            except json_codec.JsonError as error:
                raise not_json(f"the text in a `{JSON_TEXT}` is", error) from None
        if type(value) not in (dict, list) or (0 < depth < 3 and not self._may_differ(value)):
            return value
        if type(value) is dict:
            return self._object(value, schemas, root, depth)
        parts = _parts_for(value, schemas, root)
        return [
            self._value(item, _of_item(parts, index), root, depth + 1)
            for index, item in enumerate(value)
        ]

    def _object(self, given: dict[str, Any], own: list[Any], root: Any, depth: int) -> Any:
        parts, required = _parts_for(given, own, root), _required(own, root)

        def in_any_branch(name: str) -> bool:
            every = applicable(own, root, IN_PLACE)
            return any(isinstance(part, dict) and name in names_in(part) for part in every)

        restored = {}
        for listed, item in given.items():
            name = self._real_names.get(listed, listed)
            if name != listed and not in_any_branch(name):
                name = listed
            schemas = [p["properties"][name] for p in parts if name in p.get("properties", ())]
            # Within a param, null may mean "delete", as in a merge patch, so the contract decides.
            if (item == OMIT or (item is None and depth == 0)) and name not in required:
                # A choice at the root is listed as one object, with the fields of all branches.
                means_null = item is None and schemas and _any_admits(schemas, None, root)
                if not means_null and (schemas or in_any_branch(name)):
                    continue
            if name in restored:
                message = f"Invalid params: {name!r} is also given under its listed name"
                raise Failure("invalid_params", message, suggestion="give only the listed name")
            schemas = schemas or _of_other_property(parts)
            restored[name] = self._value(item, schemas, root, depth + 1)
        return restored


def names_in(part: dict[str, Any]) -> list[str]:
    """The property names that one part of a schema speaks of."""
    return [name for key in ("properties", "required") for name in _collection(part.get(key))]


def not_json(subject: str, error: json_codec.JsonError) -> Failure:
    message = f"The tool was not called: {subject} not valid JSON: {error}"
    return Failure("parse_error", message, suggestion="call it again with one complete JSON object")


def _has_too_many_values(value: Any) -> bool:
    values = [value]
    for one in values:
        if type(one) in (dict, list):
            if len(values) + len(one) > _MAX_VALUES:
                return True
            values += one.values() if type(one) is dict else one
    return False


def _collection(value: Any) -> Any:
    return value if isinstance(value, dict | list) else ()


def _structure_in(text: str, schemas: list[Any], root: Any) -> Any:
    """The object or array that a param's text holds, if the param cannot be text."""
    if not text.startswith(("{", "[")) or _any_admits(schemas, text, root):
        return text
    try:
        value = json_codec.decode(text.encode())
    except json_codec.JsonError:
        return text
    return value if _any_admits(schemas, type(value)(), root) else text


def _parts_for(value: Any, schemas: list[Any], root: Any) -> Parts:
    """The parts that describe a value. Of a choice, only the branches that it may be meant for."""
    parts: Parts = []
    seen: set[int] = set()
    for schema in (waiting := _fitting(schemas, value, root)):
        for part in applicable([schema], root, ("allOf", "then", "else", "dependentSchemas"), seen):
            if isinstance(part, dict):
                parts.append(part)
                for keyword in ("anyOf", "oneOf"):
                    waiting += _fitting(part.get(keyword, []), value, root)
    return parts


def _fitting(options: list[Any], value: Any, root: Any) -> list[Any]:
    fitting = [o for o in options if _admits(o, value, root, {})] if len(options) > 1 else []
    return fitting or list(options)


def _required(schemas: list[Any], root: Any) -> set[str]:
    def of(schema: Any) -> set[str]:
        parts = (part for part in applicable([schema], root, ("allOf",)) if isinstance(part, dict))
        return {name for part in parts for name in part.get("required", ())}

    return set.intersection(*map(of, schemas))


def _of_item(parts: Parts, index: int) -> list[Any]:
    return [
        prefix[index] if index < len(prefix := part.get("prefixItems", ())) else part.get("items")
        for part in parts
        if "items" in part or index < len(part.get("prefixItems", ()))
    ]


def _of_other_property(parts: Parts) -> list[Any]:
    schemas = (part.get("additionalProperties") for part in parts)
    patterned = [inner for part in parts for inner in part.get("patternProperties", {}).values()]
    return [schema for schema in (*schemas, *patterned) if schema and schema is not True]


def _any_admits(schemas: list[Any], value: Any, root: Any) -> bool:
    """A schema that only adds a note or a limit to the others has no say."""
    deciding = [s for s in schemas if not all(_admits(s, one, root, {}) for one in _ONE_OF_EACH)]
    return not deciding or any(_admits(schema, value, root, {}) for schema in deciding)


def _admits(schema: Any, value: Any, root: Any, known: dict[int, bool]) -> bool:
    """Whether it may accept the value, going by types and by the values that it names."""
    if not isinstance(schema, dict):
        return schema is not False
    if id(schema) not in known:
        known[id(schema)] = True  # for a loop of references
        always = [*schema.get("allOf", ()), referred(root, schema.get("$ref", ""))]
        known[id(schema)] = (
            _admits_by_itself(schema, value, root)
            and all(_admits(part, value, root, known) for part in always)
            and all(
                any(_admits(option, value, root, known) for option in schema[keyword])
                for keyword in ("anyOf", "oneOf")
                if keyword in schema
            )
        )
    return known[id(schema)]


def _admits_by_itself(schema: dict[str, Any], value: Any, root: Any) -> bool:
    kind = _TYPES[type(value)]
    if kind not in schema.get("type", kind):
        return False
    if kind == "object":
        declared = schema.get("properties", {})
        return all(
            _admits(declared[name], item, root, {})
            for name, item in value.items()
            if type(item) is str and name in declared and not item.startswith(MARK)
        )
    named = [schema["const"]] if "const" in schema else schema.get("enum", [value])
    return value in named if kind != "array" else any(type(one) is list for one in named)
