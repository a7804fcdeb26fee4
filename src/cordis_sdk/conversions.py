"""Converts values by their derived schema, where msgspec and pydantic would differ or round."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec

from cordis_protocol import json_codec
from cordis_protocol.schema import Problem, Schema
from cordis_protocol.subschemas import applicable, referred, subschemas
from cordis_sdk import exact, schemas
from cordis_sdk.exact import ExactFloat

StandIns = dict[int, tuple[float, ExactFloat]]  # by the id of the plain float
Convert = Callable[[Any, StandIns], Any]
Rule = Callable[[dict[str, Any]], Convert | None]  # what to do with a value of that schema

_MAX_EXACT_INTEGER = 2**53
_NOT_BASE64 = "Invalid base64 encoded string"  # as msgspec words it
_ENCODED = ("base64", "base64url")
_CHOICES = ("anyOf", "oneOf")
# The JSON types that each Python type may stand for, the nearest first.
_JSON_TYPES: dict[type, tuple[str, ...]] = {
    dict: ("object",),
    list: ("array",),
    tuple: ("array",),
    str: ("string", "decimal"),
    **dict.fromkeys(exact.BINARY, ("string",)),
    int: ("integer", "number", "decimal"),
    float: ("number", "integer", "decimal"),
    ExactFloat: ("number", "decimal", "integer"),
    Decimal: ("decimal", "number", "integer"),
}


class InvalidValueError(ValueError):
    """A value that fits its schema, but not its type."""

    def __init__(self, message: str, *place: str | int) -> None:
        super().__init__(message)
        self.place = place

    def problem(self) -> Problem:
        advice = "send standard base64, with its padding" if str(self) == _NOT_BASE64 else ""
        return Problem.at(self.place, str(self), advice or "change this value", "", {})


class _NotTextError(InvalidValueError):
    pass


def read_bytes(schema: dict[str, Any]) -> Convert | None:
    return _from_base64 if schema.get("contentEncoding") == "base64" else None


def read_member(schema: dict[str, Any]) -> Convert | None:
    """For a union in which pydantic would take text for a member that keeps less of it."""
    members = schema.get("anyOf", ())
    kinds = {member.get("format") or _type_of(member) for member in members}
    if "string" not in kinds and "decimal" in kinds and kinds & {"number", "integer"}:
        return _text_as(Decimal)
    has_datetime = any(member.get("pattern") == schemas.DATETIME["pattern"] for member in members)
    if "date" in kinds and (has_datetime or "date-time" in kinds):
        return _text_as(datetime)
    return None


def read_exactly(schema: dict[str, Any]) -> Convert | None:
    """Bytes too. Neither library takes an ExactFloat, so a plain one stands in until `restore`."""
    readers = {"decimal": _to_decimal, "integer": _to_integer, "number": _to_stand_in}
    if any(type(choice) is int for choice in schema.get("enum", ())):
        return _to_integer if float not in map(type, schema["enum"]) else None
    if schema.keys().isdisjoint(("type", "enum", "const")):
        return _with_stand_ins  # pydantic's JsonValue would round too
    return readers.get(_type_of(schema)) or read_bytes(schema)


def write_text(schema: dict[str, Any]) -> Convert | None:
    if schema.get("format") in _ENCODED:  # pydantic has encoded these already
        return lambda value, _: value.decode("latin-1") if type(value) is bytes else value
    if schema.get("contentEncoding") == "base16":
        return lambda value, _: value.hex() if type(value) is bytes else value
    return _decimal_text if schema.get("format") == "decimal" else None


def refuse_bytes(schema: dict[str, Any]) -> Convert | None:
    """Where text is declared. They would go out as base64, which passes for any text."""
    is_text = schema.get("type") == "string" and "contentEncoding" not in schema
    return _not_bytes if is_text and schema.get("format") not in _ENCODED else None


def has_work(rule: Rule, schema: dict[str, Any]) -> bool:
    return any(rule(part) for _, part in subschemas(schema))


class Converter:
    """Copies a value, applying `rule` at each place and leaving out keys that are not declared.

    `union_rule` gets the value of a union, after `rule` has had it for the member that fits.
    """

    def __init__(self, root: dict[str, Any], rule: Rule, union_rule: Rule | None = None) -> None:
        self._root = root
        self._rule = rule
        self._union_rule = union_rule
        self._references = functools.cache(lambda ref: self._compile(referred(root, ref)))
        self.convert = self._compile(root)

    def _compile(self, schema: Any) -> Convert:
        if not isinstance(schema, dict):
            return _same
        if "$ref" in schema:  # compiled on first use, as it may lead back here
            return lambda value, ins: self._references(schema["$ref"])(value, ins)
        if any(keyword in schema for keyword in _CHOICES):
            choose = self._choice(schema)
            then = self._union_rule(schema) if self._union_rule else None
            return (lambda value, ins: then(choose(value, ins), ins)) if then else choose
        compile_container = {"object": self._object, "array": self._array}.get(_type_of(schema))
        return compile_container(schema) if compile_container else self._rule(schema) or _same

    def _object(self, schema: dict[str, Any]) -> Convert:
        declared = {key: self._compile(s) for key, s in schema.get("properties", {}).items()}
        # pydantic describes a dict whose keys have a pattern with `patternProperties`.
        rest = next(iter(schema.get("patternProperties", {}).values()), None)
        rest = schema.get("additionalProperties") if rest is None else rest
        others = None if rest is False else self._compile(rest)
        renamed = {
            n: key for n, key in schema.get(schemas.RENAMED, {}).items() if n not in declared
        }

        def convert(value: Any, ins: StandIns) -> Any:
            if type(value) is not dict:
                return value
            if renamed and not renamed.keys().isdisjoint(value):
                value = {renamed[name]: value[name] for name in renamed if name in value} | {
                    key: item for key, item in value.items() if key not in renamed
                }
            copy = {}
            try:
                for key, item in value.items():
                    if own := declared.get(key, others):
                        copy[key] = item if own is _same else own(item, ins)
            except InvalidValueError as error:
                raise type(error)(str(error), key, *error.place) from None
            return copy

        return convert

    def _array(self, schema: dict[str, Any]) -> Convert:
        first = [self._compile(item) for item in schema.get("prefixItems", ())]
        others = self._compile(schema.get("items"))

        def convert(value: Any, ins: StandIns) -> Any:
            if type(value) not in (list, tuple):
                return value
            copy: list[Any] = []
            try:
                for index, item in enumerate(value):
                    copy.append((first[index] if index < len(first) else others)(item, ins))
            except InvalidValueError as error:
                raise type(error)(str(error), len(copy), *error.place) from None
            return copy

        return convert if first or others is not _same else _same

    def _choice(self, schema: dict[str, Any]) -> Convert:
        branches = [
            _Branch(branch, self._root, self._compile)
            for branch in applicable([schema], self._root, _CHOICES)
            if not any(keyword in branch for keyword in ("$ref", *_CHOICES))
        ]
        by_type = {
            kind: [b for name in (*names, "") for b in branches if b.type == name]
            for kind, names in _JSON_TYPES.items()
        }

        def convert(value: Any, ins: StandIns) -> Any:
            options = by_type.get(type(value))
            if not options:
                return value
            if len(options) > 1:
                options = [branch for branch in options if branch.accepts(value)] or options
            if len(options) > 1 and type(value) is dict and not options[0].accepts(value):
                # It has keys to spare: of the classes that then fit, the fullest is meant.
                copies = [(branch, branch.convert(value, ins)) for branch in options]
                return max((c for b, c in copies if b.accepts(c)), key=len, default=value)
            for option in options[:-1]:
                with contextlib.suppress(_NotTextError):  # another member may declare bytes there
                    return option.convert(value, ins)
            return options[-1].convert(value, ins)

        return convert


class _Branch:
    """One member of a union."""

    def __init__(self, schema: Any, root: Any, compile_schema: Callable[[Any], Convert]) -> None:
        self.type = _type_of(schema)
        self._schema, self._root, self._compile = schema, root, compile_schema

    @functools.cached_property
    def convert(self) -> Convert:
        return self._compile(self._schema)

    @functools.cached_property
    def _validator(self) -> Schema:
        return Schema({"$defs": self._root.get("$defs", {}), **self._schema})

    def accepts(self, value: Any) -> bool:
        if self.type == "decimal" and type(value) is Decimal:
            return True
        return self._validator.accepts(json_codec.decode_trusted(exact.encode(value)))


def restore(value: Any, ins: StandIns) -> Any:
    """Converted arguments, with each stand-in changed back for its ExactFloat."""
    if type(value) is float:
        return ins[id(value)][1] if id(value) in ins else value
    if isinstance(value, dict):
        value.update({key: restore(item, ins) for key, item in value.items()})
    elif type(value) in (list, tuple, set, frozenset):
        return type(value)(restore(item, ins) for item in value)
    elif isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(restore(item, ins) for item in value)
    elif isinstance(value, msgspec.Struct):
        for name in value.__struct_fields__:
            msgspec.structs.force_setattr(value, name, restore(getattr(value, name), ins))
    elif dataclasses.is_dataclass(value):
        for name in (f.name for f in dataclasses.fields(value) if hasattr(value, f.name)):
            object.__setattr__(value, name, restore(getattr(value, name), ins))
    elif hasattr(value, "__pydantic_fields_set__"):
        restore(vars(value), ins)
    return value


def _type_of(schema: dict[str, Any]) -> str:
    """Empty unless it names just one."""
    named = "decimal" if schema.get("format") == "decimal" else schema.get("type")
    return named if isinstance(named, str) else ""


def _same(value: Any, ins: StandIns) -> Any:
    return value


def _from_base64(value: Any, ins: StandIns) -> bytes:
    try:
        return msgspec.convert(value, bytes)
    except msgspec.ValidationError:
        raise InvalidValueError(_NOT_BASE64) from None


def _not_bytes(value: Any, ins: StandIns) -> Any:
    if isinstance(value, exact.BINARY):
        raise _NotTextError("the value is bytes, not text")
    return value


def _text_as(kind: type) -> Convert:
    def convert(value: Any, ins: StandIns) -> Any:
        try:
            return msgspec.convert(value, kind) if type(value) is str else value
        except msgspec.ValidationError:  # it is for another member
            return value

    return convert


def _to_decimal(value: Any, ins: StandIns) -> Any:
    return Decimal(repr(value)) if isinstance(value, int | float) else value


def _to_integer(value: Any, ins: StandIns) -> Any:
    return int(Decimal(repr(value))) if isinstance(value, float) else value


def _to_stand_in(value: Any, ins: StandIns) -> Any:
    if type(value) is int and abs(value) > _MAX_EXACT_INTEGER:
        value = ExactFloat(value)
        if abs(value) == float("inf"):
            raise InvalidValueError("the number is beyond the range of a double")
    if type(value) is not ExactFloat:
        return value
    stand_in = float(value)
    ins[id(stand_in)] = stand_in, value
    return stand_in


def _with_stand_ins(value: Any, ins: StandIns) -> Any:
    if type(value) is dict:
        return {key: _with_stand_ins(item, ins) for key, item in value.items()}
    if type(value) is list:
        return [_with_stand_ins(item, ins) for item in value]
    return _to_stand_in(value, ins) if type(value) is ExactFloat else value


def _decimal_text(value: Any, ins: StandIns) -> Any:
    return str(value) if type(value) in (Decimal, int, float, ExactFloat) else value
