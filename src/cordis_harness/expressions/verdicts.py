"""Remembers what a rule gave for the values that it reads, as CEL takes longer than a look-up."""

import itertools
import marshal
from collections.abc import Callable
from typing import Any

from cordis_harness.expressions.expression import Expression
from cordis_harness.expressions.paths import ExpressionError, Root, Scope

MAX_KEPT, MAX_KEY_BYTES = 32_768, 512
_WITHOUT_SHARING = 2  # later versions of `marshal` write equal values in several ways

_kept: dict[bytes, bool] = {}  # of all rules together
_numbers = itertools.count()


def remembering(expression: Expression) -> Callable[[Scope], Any]:
    """Its `evaluate`. Only true and false are kept, so every error is met and worded anew."""
    evaluate, number = expression.evaluate, next(_numbers)
    if expression.path or any(read.path.root is Root.NOW for read in expression.reads):
        return evaluate
    readers = [read.path.read if read.wanted == "value" else read.get for read in expression.reads]

    def verdict_on(scope: Scope) -> Any:
        values: list[Any] = [number]
        for read in readers:
            try:
                values.append(read(scope))
            except ExpressionError:
                values.append(...)  # CEL is given no value, whatever the cause
        try:
            key = marshal.dumps(values, _WITHOUT_SHARING)  # unlike ==, it tells 1, 1.0 and true
        except ValueError:  # a Decimal
            return evaluate(scope)
        if len(key) > MAX_KEY_BYTES:
            return evaluate(scope)
        if (verdict := _kept.get(key)) is None and type(verdict := evaluate(scope)) is bool:
            if len(_kept) >= MAX_KEPT:
                _kept.clear()
            _kept[key] = verdict
        return verdict

    return verdict_on
