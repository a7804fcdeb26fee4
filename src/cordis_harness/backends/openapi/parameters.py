"""Writes a value as OpenAPI's styles say, so that its text stays one value."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from cordis_harness.core.failure import Failure, invalid_params
from cordis_protocol import json_codec
from cordis_protocol.schema import Problem

# The first of each is the default.
STYLES = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
}
_DELIMITERS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}
_IS_UNRESERVED = re.compile(r"[A-Za-z0-9_.~-]*").fullmatch
_EXACT_WHOLE_NUMBERS = 2**53


@dataclass(frozen=True, slots=True)
class Parameter:
    argument: str  # its name in a call's params
    name: str
    style: str = "form"
    explode: bool = True
    is_json: bool = False

    def pairs(self, value: Any) -> list[tuple[str, str]]:
        """For a query, a form or a cookie; percent-encoded."""
        name = escape(self.name)
        if self.is_json or not isinstance(value, list | dict):
            return [(name, escape(self._whole(value)))]
        if self.style == "deepObject":
            return list(_bracketed(name, value))
        if not self.explode:
            return [(name, _DELIMITERS.get(self.style, ",").join(_flat(value, escape)))]
        if isinstance(value, list):
            return [(name, escape(text(item))) for item in value if item is not None]
        return [(escape(key), escape(text(v))) for key, v in value.items() if v is not None]

    def in_path(self, value: Any) -> str:
        if self.style == "matrix":
            return "".join(f";{name}={item}" for name, item in self.pairs(value))
        if self.style == "label":
            return "." + self._joined(value, "." if self.explode else ",", escape)
        return self._joined(value, ",", escape)

    def in_header(self, value: Any) -> str:
        line = self._joined(value, ",", str)
        if not (line.isascii() and line.isprintable()):
            raise refused(self.argument, "a header cannot carry this text", "use printable ASCII")
        return line

    def _whole(self, value: Any) -> str:
        return json_codec.encode(value).decode() if self.is_json else text(value)

    def _joined(self, value: Any, delimiter: str, encode: Callable[[str], str]) -> str:
        if self.is_json or not isinstance(value, list | dict):
            return encode(self._whole(value))
        if self.explode and isinstance(value, dict):
            return delimiter.join(f"{encode(k)}={encode(text(v))}" for k, v in value.items())
        return delimiter.join(_flat(value, encode))


def text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_WHOLE_NUMBERS:
        value = int(value)  # a schema takes 5.0 for an integer, but servers do not
    return json_codec.encode(value).decode()


def escape(raw: str) -> str:
    return raw if _IS_UNRESERVED(raw) else quote(raw, safe="")


def query_string(pairs: list[tuple[str, str]], separator: str = "&") -> str:
    return separator.join(map("=".join, pairs))


def refused(argument: str, message: str, suggestion: str) -> Failure:
    pointer = "/" + argument.replace("~", "~0").replace("/", "~1")
    return invalid_params(Problem(pointer, message, suggestion))


def _flat(value: list[Any] | dict[str, Any], encode: Callable[[str], str]) -> list[str]:
    items = value if isinstance(value, list) else [part for pair in value.items() for part in pair]
    return [encode(text(item)) for item in items]


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{name}%5B{escape(str(key))}%5D", item)
    elif value is not None:
        yield name, escape(text(value))
