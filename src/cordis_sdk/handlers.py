"""Turns an author's function, in either style, into one shape of handler."""

import inspect
import typing
from collections.abc import Awaitable, Callable
from inspect import Parameter
from typing import Any

from cordis_protocol import rpc
from cordis_sdk.context import Context
from cordis_sdk.errors import CordisError
from cordis_sdk.signatures import signature_of
from cordis_sdk.threads import Threads

Function = Callable[..., Any]
Handler = Callable[[dict[str, Any], Context], Awaitable[Any]]

_CONTEXT_NAMES = ("ctx", "context")


def as_async(function: Function) -> Callable[..., Awaitable[Any]]:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{_name_of(function)}: a handler returns its result, and cannot yield")
    if inspect.iscoroutinefunction(function):
        return function
    threads = Threads(function)

    async def run(*positional: Any, **named: Any) -> Any:
        result = await threads.run(*positional, **named)
        # A decorator may hide an async function behind a plain one.
        return await result if inspect.isawaitable(result) else result

    return run


def with_optional_context(function: Function) -> Callable[[Any, Context], Awaitable[Any]]:
    """Adapts `f(value)` or `f(value, ctx)` to one signature."""
    run, signature = as_async(function), inspect.signature(function)
    second = next(iter(list(signature.parameters.values())[1:]), None)
    wants_context = second is not None and (
        second.name in _CONTEXT_NAMES
        or "Context" in str(second.annotation)
        or (second.default is second.empty and second.kind is not second.VAR_KEYWORD)
    )
    try:
        signature.bind(*[None] * (1 + wants_context))
    except TypeError:
        raise TypeError(f"{_name_of(function)} must take (params) or (params, ctx)") from None
    return run if wants_context else lambda value, _: run(value)


def from_typed(function: Function) -> tuple[Handler, dict[str, Any]]:
    """A handler, and the part of its contract that the signature and docstring give."""
    run = as_async(function)
    try:
        hints = typing.get_type_hints(function, include_extras=True)
        params, context_name = _params_of(function, hints)
        signature = signature_of(params, hints.get("return", Any))
    except (TypeError, NameError, ValueError) as error:
        raise TypeError(f"{_name_of(function)}: {error}") from None

    async def handler(given: dict[str, Any], context: Context) -> Any:
        try:
            arguments = signature.arguments(given)
        except ValueError as error:
            raise CordisError(rpc.INVALID_PARAMS, f"Invalid params: {error}") from None
        if context_name:
            arguments[context_name] = context
        return signature.result(await run(**arguments))

    return handler, {
        "description": inspect.getdoc(function) or "",
        "input_schema": signature.input_schema,
        "output_schema": signature.output_schema,
    }


def _params_of(function: Function, hints: dict[str, Any]) -> tuple[list[Parameter], str | None]:
    params, context_name = [], None
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"params come by name, so {name!r} cannot be *, ** or positional only")
        if hints.get(name) in (Context, Context | None) or (name == "ctx" and name not in hints):
            context_name = name
        elif name in hints:
            params.append(parameter.replace(annotation=hints[name]))
        else:
            raise TypeError(f"the parameter {name!r} needs a type annotation")
    return params, context_name


def _name_of(function: Function) -> str:
    return getattr(function, "__name__", type(function).__name__)
