"""Turns an author's function, in either style, into one shape of handler."""

import contextlib
import inspect
import typing
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from cordis_sdk import exact
from cordis_sdk.context import Context
from cordis_sdk.conversions import InvalidValueError
from cordis_sdk.errors import invalid_params
from cordis_sdk.signatures import Signature
from cordis_sdk.threads import Threads

Function = Callable[..., Any]

_CONTEXT_NAMES = ("ctx", "context")
_NOT_PARAMS = ("str", "int", "float", "bool", "bytes", "list")


@dataclass(frozen=True)
class Handler:
    # Takes the params, the context, and whether the params may have an ExactFloat.
    run: Callable[[dict[str, Any], Context, bool], Awaitable[Any]]
    encode: Callable[[Any], bytes] = exact.encode
    only_declared: Callable[[bytes], bytes] | None = None
    converts_result: bool = False  # `encode` may change even plain JSON values


def as_async(function: Function) -> Callable[..., Awaitable[Any]]:
    if not callable(function):
        raise TypeError("this must be a function")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a handler returns its result, and cannot yield; see ctx.progress")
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
        raise TypeError("it must take (params) or (params, ctx)") from None
    return run if wants_context else lambda value, _: run(value)


def with_optional_argument(run: Function, declared: Function, name: str) -> Callable[[Any], Any]:
    """Adapts `run` to one argument, though `declared`, which it calls, may take none."""
    signature = inspect.signature(declared)
    for count in (1, 0):
        with contextlib.suppress(TypeError):
            signature.bind(*[None] * count)
            return run if count else lambda _: run()
    raise TypeError(f"it must take () or ({name})")


def from_params(function: Function) -> Handler:
    """A handler for `f(params)` or `f(params, ctx)`. Raises TypeError."""
    run = with_optional_context(function)
    for parameter in list(inspect.signature(function).parameters.values())[:2]:
        annotation = getattr(parameter.annotation, "__name__", parameter.annotation)
        if annotation in _NOT_PARAMS and parameter.default is parameter.empty:
            raise TypeError(
                f"it gets all params in one dict, so write (params) and params[{parameter.name!r}]"
                "; for typed parameters, use @plugin.method"
            )
    return Handler(lambda params, context, _: run(params, context))


def from_typed(function: Function) -> tuple[Handler, dict[str, Any]]:
    """A handler, and what its signature and docstring say of its contract. Raises TypeError."""
    run = as_async(function)
    try:
        hints = typing.get_type_hints(function, include_extras=True)
        params, context_name = _params_of(function, hints)
        signature = Signature(params, hints.get("return", Any))
    except (NameError, ValueError) as error:
        raise TypeError(str(error)) from None

    def start(given: dict[str, Any], context: Context, has_long_numbers: bool) -> Awaitable[Any]:
        try:
            arguments = signature.arguments(given, has_long_numbers)
        except InvalidValueError as error:
            raise invalid_params(error.problem()) from None
        if context_name:
            arguments[context_name] = context
        return run(**arguments)

    handler = Handler(start, signature.encode, signature.only_declared, signature.converts_result)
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
            raise TypeError(f"the parameter {name!r} needs a type annotation, as in {name}: str")
    return params, context_name
