"""JSON in and out, with bounded depth and no number rounded.

Values are always encoded again after they were checked, so a duplicate key cannot show the
checker one value and the receiver another.
"""

import codecs
import contextlib
import gc
import hashlib
import json
import math
import re
from decimal import Decimal
from typing import Any

import msgspec

MAX_DEPTH = 128
MAX_VALUES = 10_000_000  # each takes up to 30 times its size once decoded
_ALL_BUT_MARKS = bytes(set(range(256)) - set(b'",[]{}'))
_MAX_NUMBER = 1000
_DIGITS_A_DOUBLE_KEEPS = 15
_STRING_OR_NON_NUMBER = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|NaN|-?Infinity', re.DOTALL)


class JsonError(ValueError):
    """Bytes that are not usable JSON. The message names the place and the cause."""


class TooManyValuesError(JsonError):
    def __init__(self, what: str = f"JSON has more than {MAX_VALUES:,} values") -> None:
        super().__init__(what)


class TooDeepError(JsonError):
    def __init__(self) -> None:
        super().__init__(f"JSON is nested more than {MAX_DEPTH} levels deep")


def exact_number(text: str) -> float | Decimal:
    """A float where that loses nothing, else a Decimal."""
    value = float(text)
    if (len(text) <= _DIGITS_A_DOUBLE_KEEPS and 1e-300 < abs(value) < 1e300) or repr(value) == text:
        return value
    underflows = value == 0 and text.lower().partition("e")[0].strip("+-0.")
    if math.isinf(value) or underflows or len(text) > _MAX_NUMBER:
        raise JsonError("a number is beyond the range of a double")
    if value == 0:
        return value
    exact = Decimal(text)
    return value if Decimal(repr(value)) == exact else exact


decode_trusted = msgspec.json.Decoder(float_hook=exact_number).decode  # for what we encoded
_floats = msgspec.json.Decoder().decode
encode = msgspec.json.Encoder(decimal_format="number").encode
encode_sorted = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


def decode(data: bytes, *, exact: bool = True, repair: bool = False) -> Any:
    """The value in a JSON text. With `exact`, a fraction that a double cannot hold is a Decimal.

    `repair` takes what Python and JavaScript write though JSON has no such thing: NaN and Infinity
    become null, and half of a surrogate pair becomes U+FFFD.
    """
    data = data.removeprefix(codecs.BOM_UTF8)
    if len(data) > MAX_VALUES and _has_too_many_values(data):
        raise TooManyValuesError
    try:
        value = decode_trusted(data) if exact else _floats(data)
    except RecursionError:
        raise TooDeepError from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if repair and (repaired := _STRING_OR_NON_NUMBER.sub(_repaired, data)) != data:
            return decode(repaired, exact=exact)
        raise JsonError(_explain(error, data)) from None
    # Counting is quicker than walking only while the text is short.
    may_be_deep = len(data) > 2 * MAX_DEPTH and (
        len(data) > 1024 or data.count(b"[") + data.count(b"{") > MAX_DEPTH
    )
    if may_be_deep and deeper_than(value, MAX_DEPTH):
        raise TooDeepError
    return value


def spells(text: str, value: Any) -> bool:
    """Whether the text is the value as we write it, but for white space. It builds no value."""
    try:
        return msgspec.json.format(text.encode(), indent=-1) == encode(value)
    except (msgspec.DecodeError, RecursionError):
        return False


def is_mostly_text(data: bytes) -> bool:
    """Whether it has very few commas. Looking for a byte is ten times as quick as counting it."""
    found = -1
    return any((found := data.find(b",", found + 1)) < 0 for _ in range(1000))


def structure(data: bytes) -> tuple[bytes, bool]:
    """The commas and brackets outside strings, and whether the text ends within a string."""
    # Replacing with as many bytes takes one pass, and deleting takes two.
    unescaped = data.replace(b"\\\\", b"  ").replace(b'\\"', b"  ") if b"\\" in data else data
    parts = unescaped.translate(None, _ALL_BUT_MARKS).replace(b'""', b"").split(b'"')
    return b"".join(parts[::2]), len(parts) % 2 == 0


def count_values(text: bytes) -> int:
    """No fewer than there are: marks within strings count too, and an empty container twice."""
    return len(text) - len(text.translate(None, b",[{"))


def syntax_error(data: bytes) -> JsonError | None:
    """Found without building any value."""
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except RecursionError:
        return TooDeepError()
    except msgspec.DecodeError as error:
        return JsonError(_explain(error, data))
    return None


def _has_too_many_values(data: bytes) -> bool:
    if is_mostly_text(data) or count_values(data) <= MAX_VALUES:
        return False
    # Splitting at so many quotes would itself take too much memory.
    quotes = data.count(b'"') - data.count(b'\\"')
    return quotes > 4 * MAX_VALUES or count_values(structure(data)[0]) > MAX_VALUES


def decimals_as(kind: type[float], value: Any) -> Any:
    """A copy of decoded JSON, with a `kind` for each Decimal."""
    if type(value) is dict:
        return {key: decimals_as(kind, item) for key, item in value.items()}
    if type(value) is list:
        return [decimals_as(kind, item) for item in value]
    return kind(value) if type(value) is Decimal else value


def deeper_than(value: Any, limit: int) -> bool:
    level = [value]
    for _ in range(limit):
        # What the collector does not track holds no container, so most values are never visited.
        level = [item for item in filter(gc.is_tracked, level) if type(item) in (dict, list)]
        if not level:
            return False
        level = gc.get_referents(*level)  # every child of every container, in one C call
    return any(type(item) in (dict, list) for item in level)


def digest(value: Any) -> str:
    return hashlib.sha256(encode_sorted(value)).hexdigest()


def _repaired(found: re.Match[bytes]) -> bytes:
    if not found[0].startswith(b'"'):
        return b"null"
    if b"\\ud" in found[0] or b"\\uD" in found[0]:
        with contextlib.suppress(ValueError):
            text = json.loads(found[0]).encode("utf-16", "surrogatepass")
            return encode(text.decode("utf-16", "replace"))
    return found[0]


def _explain(error: Exception, data: bytes) -> str:
    if isinstance(error, UnicodeDecodeError) or data.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "the text is not UTF-8; save or send it as UTF-8"
    if not data.strip():
        return "expected JSON, found nothing"
    if "truncated" in str(error) and re.search(rb"\\u[dD][89abAB]..(?!\\u)", data):
        return "a \\u escape is half of a surrogate pair"
    found = re.fullmatch(r"(.*) \(byte (\d+)\)", str(error))
    if not found:
        return str(error)
    offset = int(found[2])
    line = data.count(b"\n", 0, offset) + 1
    column = len(data[data.rfind(b"\n", 0, offset) + 1 : offset].decode(errors="replace")) + 1
    character = data[offset : offset + 4].decode(errors="ignore")[:1]
    shown = "" if character.isascii() and character not in "'/" else f" ({character!r})"
    return f"{found[1]}{shown} at line {line}, column {column}" if character else found[1]
