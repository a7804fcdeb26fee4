"""Schemas and conversions for a typed function: by msgspec, or by pydantic if it is used."""

import contextlib
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from inspect import Parameter
from typing import Annotated, Any

import msgspec

_PYDANTIC_PACKAGES = ("pydantic", "pydantic_core", "annotated_types")


@dataclass(frozen=True)
class Signature:
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    arguments: Callable[[dict[str, Any]], dict[str, Any]]  # raises ValueError
    result: Callable[[Any], Any]


def signature_of(params: list[Parameter], returns: Any) -> Signature:
    mentioned = [returns, *(p.annotation for p in params), *(type(p.default) for p in params)]
    parts = list(_parts(mentioned, set()))
    if any(map(_is_of_pydantic, parts)):
        if any(isinstance(part, msgspec.Meta) for part in parts):
            raise TypeError("pydantic would ignore msgspec.Meta; use pydantic.Field throughout")
        signature = _by_pydantic(params, returns)
    else:
        signature = _by_msgspec(params, returns, any(part is Decimal for part in parts))
    for param in params:
        notes = [n for n in getattr(param.annotation, "__metadata__", ()) if isinstance(n, str)]
        if notes and param.name in (properties := signature.input_schema["properties"]):
            properties[param.name].setdefault("description", notes[0])
    return signature


def _by_msgspec(params: list[Parameter], returns: Any, has_decimals: bool) -> Signature:
    # A param that is left out stays out, so that the function's own default applies.
    fields: list[Any] = [
        (p.name, p.annotation) if p.default is p.empty else (p.name, p.annotation, msgspec.UNSET)
        for p in params
    ]
    model = msgspec.defstruct("Params", fields, kw_only=True, forbid_unknown_fields=True)
    input_schema = _root_inlined(msgspec.json.schema(model, schema_hook=_unsupported))
    for param in params:
        if param.default is not param.empty:
            with contextlib.suppress(TypeError):
                default = msgspec.json.decode(msgspec.json.encode(param.default))
                input_schema["properties"][param.name]["default"] = default

    def arguments(given: dict[str, Any]) -> dict[str, Any]:
        # Not strict: the schema has passed, and it counts 1.0 as an integer.
        converted = msgspec.convert(given, model, strict=False)
        return {name: getattr(converted, name) for name in given}

    output_schema = _root_inlined(msgspec.json.schema(returns, schema_hook=_unsupported))
    # Its schema calls a Decimal text, where the wire would make it a number.
    result: Callable[[Any], Any] = msgspec.to_builtins if has_decimals else lambda value: value
    return Signature(input_schema, output_schema, arguments, result)


def _by_pydantic(params: list[Parameter], returns: Any) -> Signature:
    try:
        import pydantic
    except ImportError:
        raise TypeError(
            "these annotations need pydantic; install it, or use msgspec.Meta"
        ) from None

    # Under aliases, since a param may have a name that BaseModel uses itself.
    fields: dict[str, Any] = {
        f"field{index}": (
            Annotated[p.annotation, pydantic.Field(alias=p.name)],
            ... if p.default is p.empty else p.default,
        )
        for index, p in enumerate(params)
    }
    try:
        model = pydantic.create_model("Params", __config__={"extra": "forbid"}, **fields)
        output = pydantic.TypeAdapter(returns)
        schemas = model.model_json_schema(), output.json_schema(mode="serialization")
    except pydantic.PydanticUserError as error:
        raise TypeError(error.message) from None

    def arguments(given: dict[str, Any]) -> dict[str, Any]:
        try:
            converted = model.model_validate(given)
        except pydantic.ValidationError as error:  # its own text would quote the value
            first = error.errors()[0]
            raise ValueError(f"/{'/'.join(map(str, first['loc']))}: {first['msg']}") from None
        return {p.name: getattr(converted, field) for p, field in zip(params, fields, strict=True)}

    def result(value: Any) -> Any:
        return output.dump_python(value, mode="json", by_alias=True, warnings=False)

    schemas[0].pop("title")
    return Signature(_root_inlined(schemas[0]), _root_inlined(schemas[1]), arguments, result)


def _parts(annotations: Any, seen: set[type]) -> Iterator[Any]:
    """Every type and piece of metadata within, also in the fields of classes."""
    for part in annotations:
        yield part
        yield from _parts(typing.get_args(part), seen)
        if isinstance(part, type) and part not in seen and not _is_of_pydantic(part):
            seen.add(part)
            with contextlib.suppress(NameError):
                yield from _parts(typing.get_type_hints(part, include_extras=True).values(), seen)


def _is_of_pydantic(part: Any) -> bool:
    lineage = (part if isinstance(part, type) else type(part)).__mro__
    return any(kind.__module__.partition(".")[0] in _PYDANTIC_PACKAGES for kind in lineage)


def _unsupported(kind: type) -> dict[str, Any]:
    raise TypeError(
        f"{kind.__name__} has no JSON form; use plain types, a dataclass, a TypedDict or a model"
    )


def _root_inlined(schema: dict[str, Any]) -> dict[str, Any]:
    """Inlines a `$ref` at the root, as models and MCP clients look for `type` there."""
    if "$ref" not in schema:
        return schema
    reference = schema.pop("$ref")
    name = reference.rpartition("/")[2]
    root: dict[str, Any] = schema["$defs"][name]
    if f'"{reference}"'.encode() not in msgspec.json.encode(schema):
        del schema["$defs"][name]
    if not schema["$defs"]:
        del schema["$defs"]
    return {key: value for key, value in root.items() if key != "title"} | schema
