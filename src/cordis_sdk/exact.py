"""JSON for handlers, in which no number changes and every fraction works as a float."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, Self

import msgspec

from cordis_protocol import json_codec

BINARY = (bytes, bytearray, memoryview)
_SHORT_BODY = 4096
_SHAPES = bytes.maketrans(b"123456789E,[]} \t\r\n", b"000000000e::::::::")
_LONG_INTEGER = b":" + b"0" * 16
_find_many_digits = re.compile(b"0" * 8).search  # on one side of a long number's point
_find_large_exponent = re.compile(b"e000?:").search


class ExactFloat(float):
    """A number that a double cannot hold. It computes as a float, and prints as it was sent."""

    __slots__ = ("_digits",)
    _digits: str

    def __new__(cls, digits: object) -> Self:
        number = super().__new__(cls, str(digits))
        number._digits = str(digits)
        return number

    def __repr__(self) -> str:
        return self._digits

    def __reduce__(self) -> tuple[Any, ...]:
        return ExactFloat, (self._digits,)


def decode(body: bytes) -> tuple[Any, bool]:
    """The value, and whether it may have a number that a double cannot hold.

    Exact decoding costs a Python call for each fraction, so the shapes of the digits are looked
    at first. Raises JsonError.
    """
    if len(body) > _SHORT_BODY and json_codec.is_mostly_text(body):
        return json_codec.decode(body), True  # it has so few values that looking would cost more
    shapes = body.translate(_SHAPES, b"+-")
    has_many_digits = _find_many_digits(shapes)
    if (has_many_digits and _LONG_INTEGER in shapes) or _find_large_exponent(shapes):
        return json_codec.decode(body), True
    value = json_codec.decode(body, exact=False)
    # The gateway writes JSON as we do, so an equal text shows that nothing was rounded.
    if has_many_digits and b"0.0" in shapes and json_codec.encode(value) != body:
        return json_codec.decode(body), True
    return value, False


def with_exact_floats(value: Any) -> Any:
    """Decoded JSON with an ExactFloat for each Decimal, which would not mix with floats."""
    return json_codec.decimals_as(ExactFloat, value)


def plain(value: Any) -> Any:
    """Something that msgspec can encode, for a value that it does not know."""
    if isinstance(value, ExactFloat):
        return Decimal(repr(value))
    if isinstance(value, float):  # such as NumPy's
        return float(value)
    # Only numbers and text: `tolist` would turn a time into a count of nanoseconds.
    if type(value).__module__.partition(".")[0] == "numpy" and value.dtype.kind in "biufU":
        return value.tolist()
    if hasattr(value, "__pydantic_serializer__") and hasattr(value, "model_dump"):
        from cordis_sdk.by_pydantic import dumper

        model: Any = type(value)
        return dumper(model)(value)
    if isinstance(value, Mapping):  # such as a database's row
        return dict(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


encode = msgspec.json.Encoder(decimal_format="number", enc_hook=plain).encode


def to_builtins(value: Any, hook: Callable[[Any], Any] = plain) -> Any:
    """A copy in dicts and lists, in which bytes and exact numbers are still what they were."""
    kept = (*BINARY, Decimal, ExactFloat)
    return msgspec.to_builtins(value, builtin_types=kept, str_keys=True, enc_hook=hook)
