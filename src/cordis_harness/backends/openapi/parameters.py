"""Writes a value as OpenAPI's styles say, so that its text stays one value."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from cordis_harness.core.failure import Failure, invalid_params
from cordis_protocol import json_codec
from cordis_protocol.schema import Problem
from cordis_protocol.subschemas import pointer_of

Encode = Callable[[str], str]
Pairs = list[tuple[str, str]]

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
# The first of each is the default. Swagger 2.0 allows its delimiters in every place.
STYLES = {
    "path": ("simple", "label", "matrix", *_DELIMITERS),
    "query": ("form", "deepObject", *_DELIMITERS),
    "header": ("simple", *_DELIMITERS),
    "cookie": ("form", "cookie"),
}
_IS_UNRESERVED = re.compile(r"[A-Za-z0-9_.~-]*").fullmatch
_RESERVED_BUT_HARMLESS = ":/?@!$'()*,;="  # not `#`, `&`, `+` or brackets, which a query misreads
_FITS_A_COOKIE = "!#$&'()*+/:<=>?@[]^`{|}"  # RFC 6265's cookie-octets, but for `%`
_ESCAPED_TWICE = re.compile(r"%25(?=[0-9A-Fa-f]{2})")
_EXACT_WHOLE_NUMBERS = 2**53


def escape(raw: str) -> str:
    return raw if _IS_UNRESERVED(raw) else quote(raw, safe="")


def escape_reserved(raw: str) -> str:
    """For `allowReserved` in a query or form, which also lets escapes through."""
    return _ESCAPED_TWICE.sub("%", quote(raw, safe=_RESERVED_BUT_HARMLESS))


def escape_segments(raw: str) -> str:
    """For a path parameter that spans several segments."""
    return quote(raw, safe="/:@")


def escape_cookie(raw: str) -> str:
    """Only what a cookie cannot carry: many servers decode nothing, and base64 must reach them."""
    return quote(raw, safe=_FITS_A_COOKIE)


@dataclass(frozen=True, slots=True)
class Parameter:
    argument: str  # its name in a call's params
    name: str
    style: str = "form"
    explode: bool = True
    is_json: bool = False
    encode: Encode = escape  # of its values; `str` where nothing is percent-encoded

    @classmethod
    def described(
        cls,
        argument: str,
        name: str,
        place: str,
        fields: dict[str, Any],
        *,
        is_json: bool = False,
        encode: Encode | None = None,
    ) -> "Parameter":
        """From a Parameter or Encoding Object. A style that `place` lacks counts as its default."""
        style = fields["style"] if fields.get("style") in STYLES[place] else STYLES[place][0]
        explode = bool(fields.get("explode", style in ("form", "cookie")))
        if place == "header" or style == "cookie":
            encode = str
        elif place == "cookie":
            encode = escape_cookie
        elif encode is None:
            encode = escape_reserved if fields.get("allowReserved") is True else escape
        return cls(argument, name, style, explode, is_json, encode)

    def pairs(self, value: Any) -> Pairs:
        """For a query, a form or a cookie."""
        encode = self.encode
        encode_name: Encode = str if encode is str else escape
        if self.is_json or not isinstance(value, list | dict):
            return [(encode_name(self.name), encode(self._whole(value)))]
        if self.style == "deepObject":
            return [(encode_name(k), encode(v)) for k, v in _bracketed(self.name, value)]
        if not self.explode:
            return [(encode_name(self.name), self.joined(value))]
        items = value.items() if isinstance(value, dict) else ((self.name, v) for v in value)
        return [(encode_name(key), encode(text(v))) for key, v in items if v is not None]

    def in_path(self, value: Any) -> str:
        if self.style == "matrix":
            return "".join(f";{k}={v}" if v else f";{k}" for k, v in self.pairs(value))
        if self.style == "label":
            return "." + self.joined(value, "." if self.explode else ",")
        return self.joined(value)

    def in_header(self, value: Any) -> str:
        line = self.joined(value)
        if not (line.isascii() and line.replace("\t", "").isprintable()):
            raise refused(self.argument, "a header cannot carry this text", "use printable ASCII")
        return line

    def joined(self, value: Any, delimiter: str = ",") -> str:
        encode = self.encode
        if self.is_json or not isinstance(value, list | dict):
            return encode(self._whole(value))
        if self.style in _DELIMITERS:
            delimiter = encode(_DELIMITERS[self.style])
        if isinstance(value, list):
            return delimiter.join(encode(text(item)) for item in value if item is not None)
        between = "=" if self.explode else delimiter
        return delimiter.join(
            encode(key) + between + encode(text(v)) for key, v in value.items() if v is not None
        )

    def _whole(self, value: Any) -> str:
        return json_codec.encode(value).decode() if self.is_json else text(value)


def text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_WHOLE_NUMBERS:
        value = int(value)  # a schema takes 5.0 for an integer, but servers do not
    return json_codec.encode(value).decode()


def query_string(pairs: Pairs, separator: str = "&") -> str:
    return separator.join(map("=".join, pairs))


def refused(argument: str, message: str, suggestion: str) -> Failure:
    return invalid_params(Problem(pointer_of([argument]), message, suggestion))


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{name}[{key}]", item)
    elif value is not None:
        yield name, text(value)
