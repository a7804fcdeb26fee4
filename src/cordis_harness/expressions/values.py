"""JSON values on their way into CEL and out of it. What would change on the way is refused."""

import datetime
import math
from decimal import Decimal
from typing import Any

from cordis_harness.expressions.cost import LIMIT, SCALAR, VALUE, Size
from cordis_harness.expressions.paths import ExpressionError
from cordis_protocol import json_codec

_INTEGERS = range(-(2**63), 2**64)
_SHORT_TEXTS = [Size(VALUE + length) for length in range(256)]  # made once, as most are such
TOO_COSTLY = "it would cost too much on values of this size; let a plugin do this work"


def is_simple(value: Any) -> bool:
    """Whether it is a number, a boolean or a short text, which CEL takes as it is."""
    kind = type(value)
    if kind is str:
        return len(value) < len(_SHORT_TEXTS) and "\0" not in value
    return kind is float or kind is bool or (kind is int and value in _INTEGERS)


def into_cel(value: Any) -> tuple[Any, Size]:
    kind = type(value)
    if is_simple(value):
        return value, _SHORT_TEXTS[len(value)] if kind is str else SCALAR
    weigher = _Weigher()
    if kind is dict or kind is list:
        weights = [weigher.weigh(m) for m in ([*value, *value.values()] if kind is dict else value)]
        size = Size(VALUE + sum(weights), len(value), max(weights, default=0))
    else:
        size = Size(weigher.weigh(value))
    return json_codec.decimals_as(float, value) if weigher.has_decimals else value, size


def with_all_digits(result: Any, sources: list[Any]) -> Any:
    """The result, with its digits back on each number that was rounded on the way in."""
    originals: dict[float, set[float | Decimal]] = {}
    found = list(sources)
    for item in found:
        if type(item) in (float, Decimal):
            size = item.copy_abs() if type(item) is Decimal else abs(item)  # `abs` would round it
            originals.setdefault(float(size), set()).add(size)
        elif type(item) in (list, dict):
            found += item.values() if type(item) is dict else item

    def restored(value: Any) -> Any:
        if type(value) is dict:
            return {key: restored(item) for key, item in value.items()}
        if type(value) is list:
            return [restored(item) for item in value]
        if type(value) is not float or abs(value) not in originals:
            return value
        original, *others = originals[abs(value)]
        if others:
            raise ExpressionError("it gives one of two numbers that a double cannot tell apart")
        return original.copy_sign(Decimal(value)) if type(original) is Decimal else value

    return restored(result)


def from_cel(value: Any) -> Any:
    kind = type(value)
    if value is None or kind is str or kind is bool or kind is int:
        return value
    if kind is list:
        return [from_cel(item) for item in value]
    if kind is dict:
        if not all(type(key) is str for key in value):
            raise ExpressionError("it gives a map with a key that is not a string")
        return {key: from_cel(item) for key, item in value.items()}
    if kind is float:
        if not math.isfinite(value):
            raise ExpressionError("it gives infinity or NaN, which JSON cannot hold")
        return value
    if kind is datetime.datetime:
        return value.isoformat().replace("+00:00", "Z")
    if kind is datetime.timedelta:
        return f"{value.total_seconds():f}".rstrip("0").rstrip(".") + "s"
    raise ExpressionError("it gives bytes or a type, which JSON cannot hold")


class _Weigher:
    """Measures values. It stops at the limit, so a huge one is refused quickly."""

    def __init__(self) -> None:
        self.has_decimals = False
        self._total = 0

    def weigh(self, value: Any) -> int:
        before = total = self._total
        found = [value]
        for item in found:
            kind = type(item)
            total += VALUE
            if kind is str:
                total += len(item)
                if "\0" in item:  # the library would cut the text there
                    raise ExpressionError("it reads text that holds a NUL character")
            elif kind is list or kind is dict:
                if total + len(item) * VALUE > LIMIT:
                    raise ExpressionError(TOO_COSTLY)
                found += item
                if kind is dict:
                    found += item.values()
            elif kind is int:
                if item not in _INTEGERS:
                    raise ExpressionError("it reads a whole number of more than 64 bits")
            elif kind is Decimal:
                self.has_decimals = True
            if total > LIMIT:
                raise ExpressionError(TOO_COSTLY)
        self._total = total
        return total - before
