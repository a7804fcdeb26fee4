"""Schemas and conversions for a typed function: by msgspec, or by pydantic if it is used."""

import contextlib
import importlib.util
import re
import typing
from collections.abc import Callable, Iterator
from inspect import Parameter
from typing import TYPE_CHECKING, Any

import msgspec

from cordis_protocol import json_codec
from cordis_protocol.schema import Problem
from cordis_protocol.subschemas import referred
from cordis_sdk import class_defaults, conversions, exact, multiples, schemas
from cordis_sdk.conversions import Convert, Converter, InvalidValueError, StandIns, has_work
from cordis_sdk.errors import CordisError, invalid_result

if TYPE_CHECKING:
    from cordis_sdk.by_pydantic import PydanticTypes

_PYDANTIC_PACKAGES = ("pydantic", "pydantic_core", "annotated_types")
_FOR_BYTES = "use .decode(), or declare `bytes`"
_FOR_SECRETS = "a result with secrets must be valid for its class, so that they can be masked"


class Signature:
    """What a function's annotations mean, whichever library reads them. Raises TypeError."""

    def __init__(self, params: list[Parameter], returns: Any) -> None:
        self._types = types = _types_of(params, returns)
        self.input_schema = given = schemas.settled(types.input_schema, is_input=True)
        made = schemas.settled(types.output_schema, is_input=False)
        self.output_schema = schemas.published(made)
        for param in params:
            notes = [n for n in getattr(param.annotation, "__metadata__", ()) if isinstance(n, str)]
            if notes and param.name in given["properties"]:
                given["properties"][param.name].setdefault("description", notes[0])
        # msgspec tells the members of a union apart by itself.
        member = None if isinstance(types, MsgspecTypes) else conversions.read_member
        self._read_exactly = Converter(given, conversions.read_exactly, member).convert
        self._read_text = None
        if any(has_work(rule, given) for rule in (conversions.read_bytes, conversions.read_member)):
            self._read_text = Converter(given, conversions.read_bytes, member).convert
        self._write = Converter(made, conversions.write_text).convert
        self._writes_text = has_work(conversions.write_text, made)
        self._refuse_bytes = None
        if has_work(conversions.refuse_bytes, made):
            self._refuse_bytes = Converter(made, conversions.refuse_bytes).convert
        self.converts_result = self._writes_text or types.dump is not None
        self._encode = msgspec.json.Encoder(decimal_format="number", enc_hook=types.plain).encode

    def arguments(self, given: dict[str, Any], has_long_numbers: bool) -> dict[str, Any]:
        """Raises InvalidValueError."""
        if has_long_numbers:
            return self._converted(given, self._read_exactly)
        if isinstance(self._types, MsgspecTypes):
            try:
                return self._types.arguments(given)
            except InvalidValueError:  # perhaps only 1.0, which the schema counts as an integer
                return self._converted(given, self._read_exactly)
        if self._read_text:
            return self._converted(given, self._read_text)
        return self._types.arguments(given)

    def encode(self, result: Any) -> bytes:
        """Raises CordisError."""
        try:
            if dump := self._types.dump:
                result = dump(result)
        except InvalidValueError as error:
            raise _invalid(error, _FOR_SECRETS) from None
        try:
            if self._refuse_bytes and (holder := self._if_binary(result)) is not None:
                self._refuse_bytes(holder, {})
        except InvalidValueError as error:
            raise _invalid(error, _FOR_BYTES) from None
        if self._writes_text:
            result = self._write(exact.to_builtins(result, self._types.plain), {})
        return self._encode(result)

    def only_declared(self, encoded: bytes) -> bytes:
        """The result without the keys that its type does not have."""
        return json_codec.encode(self._write(json_codec.decode_trusted(encoded), {}))

    def _if_binary(self, result: Any) -> Any:
        """The result in dicts and lists, if it has bytes. Two copies are quicker than a walk."""
        hook = self._types.plain
        try:
            kept = msgspec.to_builtins(result, builtin_types=exact.BINARY, enc_hook=hook)
            is_same = kept == msgspec.to_builtins(result, enc_hook=hook)
        except TypeError:  # the encoder has the last word, and takes Raw too
            return None
        return None if is_same else kept

    def _converted(self, given: dict[str, Any], read: Convert) -> dict[str, Any]:
        stand_ins: StandIns = {}
        # Joined with what was given, as an `input_schema` of the author's may allow other keys.
        arguments = self._types.arguments(given | read(given, stand_ins))
        return conversions.restore(arguments, stand_ins) if stand_ins else arguments


class MsgspecTypes:
    """The params and the result of one function. Raises TypeError."""

    dump: Callable[[Any], Any] | None = None
    plain = staticmethod(exact.plain)

    def __init__(self, params: list[Parameter], returns: Any) -> None:
        read = [p.replace(annotation=multiples.without_decimal_steps(p.annotation)) for p in params]
        if any(map(multiples.is_decimal_step, _parts([p.annotation for p in read], set()))):
            raise TypeError(multiples.IN_A_CLASS)
        self._model = _struct_of(read)
        self.input_schema = schemas.published(schemas.by_msgspec(_struct_of(params)))
        self.output_schema = schemas.by_msgspec(returns)
        self._with_defaults = {p.name for p in params if _defaults_within(p.annotation)}
        if not all(field.init for field in _defaults_within(returns)):
            self.dump = class_defaults.fill
        properties = referred(self.input_schema, self.input_schema["$ref"])["properties"]
        for param in params:
            if param.default is not param.empty:
                with contextlib.suppress(TypeError):
                    default = msgspec.json.decode(msgspec.json.encode(param.default))
                    properties[param.name]["default"] = default

    def arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        try:
            # Strict, or the base64 text "null" would be None, and "1234" a number.
            converted = msgspec.convert(given, self._model, str_keys=True)
        except msgspec.ValidationError as error:
            message, _, where = str(error).partition(" - at ")
            steps = re.findall(r"[^.\[\]`]+", where.partition("$")[2].partition("[...]")[0])
            raise InvalidValueError(message, *steps) from None
        for name in self._with_defaults:
            class_defaults.fill(getattr(converted, name))
        return {name: getattr(converted, name) for name in given}


def _invalid(error: InvalidValueError, advice: str) -> CordisError:
    return invalid_result(Problem.at(error.place, str(error), advice, "", {}))


def _struct_of(params: list[Parameter]) -> type[msgspec.Struct]:
    # A param that is left out stays out, so that the function's own default applies.
    fields: list[Any] = [
        (p.name, p.annotation, msgspec.NODEFAULT if p.default is p.empty else msgspec.UNSET)
        for p in params
    ]
    return msgspec.defstruct("Params", fields, kw_only=True, forbid_unknown_fields=True)


def _defaults_within(annotation: Any) -> list[Any]:
    parts = _parts([annotation], set())
    return [field for part in parts for field in class_defaults.fields_with_default(part)]


def _types_of(params: list[Parameter], returns: Any) -> "MsgspecTypes | PydanticTypes":
    mentioned = [returns, *(p.annotation for p in params), *(type(p.default) for p in params)]
    parts = list(_parts(mentioned, set()))
    if not any(map(_is_of_pydantic, parts)):
        return MsgspecTypes(params, returns)
    if any(isinstance(part, msgspec.Meta) for part in parts):
        raise TypeError("pydantic would ignore msgspec.Meta; use pydantic.Field throughout")
    if any(isinstance(part, msgspec.StructMeta) for part in parts):
        raise TypeError("pydantic cannot read a msgspec.Struct; use a dataclass or a BaseModel")
    if not importlib.util.find_spec("pydantic"):
        raise TypeError("these annotations need pydantic; install it, or use msgspec.Meta")
    from cordis_sdk.by_pydantic import PydanticTypes

    return PydanticTypes(params, returns)


def _parts(annotations: Any, seen: set[int]) -> Iterator[Any]:
    """Every type and piece of metadata within, also in the fields of classes."""
    for part in annotations:
        yield part
        yield from _parts(typing.get_args(part), seen)
        named = typing.get_origin(part) or part  # of `Box[int]`, the class
        if named is not part:
            yield named
        if id(named) in seen or _is_of_pydantic(named):
            continue
        if isinstance(named, type):
            seen.add(id(named))
            yield from (field.default for field in class_defaults.fields_with_default(named))
            with contextlib.suppress(NameError):
                yield from _parts(typing.get_type_hints(named, include_extras=True).values(), seen)
        elif aliased := getattr(named, "__supertype__", None) or getattr(named, "__value__", None):
            seen.add(id(named))
            yield from _parts([aliased], seen)


def _is_of_pydantic(part: Any) -> bool:
    lineage = (part if isinstance(part, type) else type(part)).__mro__
    modules = [str(getattr(one, "__module__", "")) for one in (part, *lineage)]
    # Its dataclasses and configured TypedDicts have no base class that shows it.
    is_marked = isinstance(part, type) and hasattr(part, "__pydantic_config__")
    return is_marked or any(module.partition(".")[0] in _PYDANTIC_PACKAGES for module in modules)
