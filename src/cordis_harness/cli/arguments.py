"""Turns `name=value`, `name:=json` and `name=@file` into a form for the gateway."""

import os
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

from cordis_harness.core import multipart
from cordis_protocol import json_codec
from cordis_protocol.findings import ConfigError, Finding, read_file

Arguments = Annotated[
    list[str] | None,
    typer.Argument(
        help="name=value (typed by the contract), name:=JSON, or name=@FILE (as base64)."
    ),
]
ParamsOption = Annotated[
    str | None,
    typer.Option("--params", "-p", help="A JSON object, or a file of one (- for stdin)."),
]
ContextOption = Annotated[
    list[str] | None, typer.Option("--context", help="name=value or name:=JSON. May be repeated.")
]
TimeoutOption = Annotated[
    int | None, typer.Option("--timeout-ms", min=1, help="Lower the deadline.")
]

_ARGUMENT = re.compile(r"([^=]+?)(:=|=)(.*)", re.DOTALL)


def form(
    holder: str,
    arguments: list[str] | None,
    params: str | None,
    context: list[str] | None,
    **fields: Any,
) -> tuple[bytes, dict[str, str]]:
    """The body and its headers. `holder` is its key for the params; `fields` are its other keys.

    The body is whole: were it streamed, an early refusal would leave a thread at work on it.
    """
    arguments = list(arguments or [])
    if arguments and arguments[0].startswith(("{", "@")) and not params:
        params = arguments.pop(0)
    typed = json_object(params) if params else {}
    named = [_split(argument) for argument in arguments]
    for name, count in Counter(name for name, _, _ in named).items():
        if count > 1:
            raise ConfigError(f"{name} is given {count} times; for a list, write {name}:='[...]'")
    parts = [(key, "", str(value).encode()) for key, value in fields.items() if value is not None]
    for name, is_json, text in named:
        if is_json:
            typed[name] = _json(text.encode(), name)
        elif multipart.escaped(name) != name:
            raise ConfigError(f"a form cannot carry the name {name!r}; give it as name:=JSON")
        elif text.startswith("@") and not text.startswith("@@"):
            parts.append((f"{holder}.{name}", '; filename="file"', read_file(_path(text))))
        else:
            parts.append((f"{holder}.{name}", "", text.removeprefix("@").encode()))
    for key, value in {holder: typed, "context": context_of(context)}.items():
        parts.append((key, "", json_codec.encode(value)))
    content_type, body = multipart.encode(parts)
    return body, {"content-type": content_type}


def context_of(context: list[str] | None) -> dict[str, Any]:
    return {
        name: _json(text.encode(), name) if is_json else text
        for name, is_json, text in map(_split, context or [])
    }


def _split(argument: str) -> tuple[str, bool, str]:
    try:
        found = _ARGUMENT.fullmatch(os.fsencode(argument).decode())
    except UnicodeDecodeError:
        raise ConfigError("an argument is not UTF-8 text") from None
    if found is None:
        raise ConfigError(f"{argument!r} is not name=value, name:=JSON or name=@FILE")
    return found[1], found[2] == ":=", found[3]


def json_object(given: str) -> dict[str, Any]:
    if given.lstrip().startswith(("{", "[")):
        value = _json(given.encode(), "--params")
    elif given == "-":
        value = _json(sys.stdin.buffer.read(), "standard input")
    else:
        path = _path(given)
        value = _json(read_file(path), str(path))
    if not isinstance(value, dict):
        raise ConfigError("--params must be a JSON object")
    return value


def _path(given: str) -> Path:
    """Expands `~`, which a shell leaves alone after `@`."""
    return Path(os.path.expanduser(given.removeprefix("@")))


def _json(data: bytes, where: str) -> Any:
    try:
        return json_codec.decode(data)
    except json_codec.JsonError as error:
        raise ConfigError(Finding(f"{where}: {error}")) from None
