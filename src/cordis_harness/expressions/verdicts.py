"""Remembers what a rule gave for the values that it reads, as CEL takes longer than a look-up."""

import itertools
import marshal
import operator
from collections.abc import Callable
from typing import Any

from cordis_harness.core.call import CallRequest
from cordis_harness.expressions.expression import Expression
from cordis_harness.expressions.of_calls import scope_of
from cordis_harness.expressions.paths import ExpressionError, Root
from cordis_harness.expressions.source import Read

MAX_KEPT, MAX_KEY_BYTES = 32_768, 512
_WITHOUT_SHARING = 2  # later versions of `marshal` write equal values in several ways
_NO_VALUE = ...  # CEL is given none, whatever the cause

_kept: dict[bytes, bool] = {}  # of all rules together
_numbers = itertools.count()


def remembering(expression: Expression) -> Callable[[CallRequest], Any]:
    """What it gives for a call. Only true and false are kept, so every error is met anew."""

    def evaluate(request: CallRequest) -> Any:
        return expression.evaluate(scope_of(request))

    computed = expression.computed
    if not computed or any(read.path.root is Root.NOW for read in expression.reads):
        return evaluate
    number, readers = next(_numbers), list(map(_reader, expression.reads))

    def verdict_on(request: CallRequest) -> Any:
        values = []
        for read in readers:
            values.append(read(request))
        try:
            key = marshal.dumps((number, values), _WITHOUT_SHARING)  # it tells 1, 1.0 and true
        except ValueError:  # a Decimal
            return evaluate(request)
        if len(key) > MAX_KEY_BYTES:
            return evaluate(request)
        if (verdict := _kept.get(key)) is not None:
            return verdict
        if (verdict := computed.decide(values)) is None:
            verdict = evaluate(request)
        if type(verdict) is bool:
            if len(_kept) >= MAX_KEPT:
                _kept.clear()
            _kept[key] = verdict
        return verdict

    return verdict_on


def _reader(read: Read) -> Callable[[CallRequest], Any]:
    """The usual fields are taken from the request, as making a scope would cost the most."""
    match read.wanted, *read.path.steps:
        case "value", "params", str(name):
            return lambda request: request.params.get(name, _NO_VALUE)
        case "value", "caller", "claims", str(name):
            return lambda request: request.principal.claims.get(name, _NO_VALUE)
        case "value", "caller", "name":
            return operator.attrgetter("principal.caller")
        case "value", "caller", "user":
            return operator.attrgetter("principal.user")

    def any_other(request: CallRequest) -> Any:
        try:
            return read.get(scope_of(request))
        except ExpressionError:
            return _NO_VALUE

    return any_other
