"""Turns an author's function, in either style, into one shape of handler."""

import asyncio
import functools
import inspect
import typing
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from cordis_protocol import rpc
from cordis_sdk.context import Context
from cordis_sdk.errors import CordisError

Function = Callable[..., Any]
Handler = Callable[[dict[str, Any], Context], Awaitable[Any]]


def as_async(function: Function) -> Callable[..., Awaitable[Any]]:
    if inspect.iscoroutinefunction(function):
        return function
    return functools.partial(asyncio.to_thread, function)


def with_optional_context(function: Function) -> Callable[[Any, Context], Awaitable[Any]]:
    """For `f(value)` or `f(value, ctx)`."""
    run = as_async(function)
    if len(inspect.signature(function).parameters) > 1:
        return run
    return lambda value, _: run(value)


def from_typed(function: Function) -> tuple[Handler, dict[str, Any]]:
    """A handler, and the part of its contract that the signature and docstring give."""
    hints = typing.get_type_hints(function, include_extras=True)
    fields: list[Any] = []
    context_name = None
    for name, parameter in inspect.signature(function).parameters.items():
        if hints.get(name) is Context:
            context_name = name
        elif name not in hints:
            raise TypeError(f"{function.__name__}: the parameter {name!r} needs a type annotation")
        elif parameter.default is parameter.empty:
            fields.append((name, hints[name]))
        else:
            fields.append((name, hints[name], parameter.default))
    arguments = msgspec.defstruct("Params", fields, kw_only=True, forbid_unknown_fields=True)
    run = as_async(function)

    def handler(params: dict[str, Any], context: Context) -> Awaitable[Any]:
        try:
            # Not strict: the schema has passed, and it counts 1.0 as an integer.
            given = msgspec.structs.asdict(msgspec.convert(params, arguments, strict=False))
        except msgspec.ValidationError as error:
            raise CordisError(rpc.INVALID_PARAMS, f"Invalid params: {error}") from None
        if context_name:
            given[context_name] = context
        return run(**given)

    return handler, {
        "description": inspect.getdoc(function) or "",
        "input_schema": _schema_of(arguments),
        "output_schema": _schema_of(hints.get("return", Any)),
    }


def _schema_of(annotation: Any) -> dict[str, Any]:
    """With the root inlined, since models and MCP clients look for `type` at the top."""
    schema = msgspec.json.schema(annotation)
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
