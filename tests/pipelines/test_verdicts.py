"""A remembered verdict is what the CEL library gives."""

import itertools
from decimal import Decimal

import pytest

from cordis_harness.expressions import verdicts
from cordis_harness.expressions.expression import Expression
from cordis_harness.expressions.paths import ExpressionError, Names, Scope

VALUES = ["", "1", "a\0", "a" * 600, 0, 1, 2**64, 1.0, Decimal(1), True, False, None]
VALUES += [[], [1], [True], ["1"], {"a": 1}, {"a": True}]
INPUTS = [{}, *({"x": x} for x in VALUES)]
INPUTS += [{"x": x, "y": y} for x, y in itertools.product(VALUES, VALUES)]
RULES = ["$.x == $.y", "$.x != $.y", "$.x in $.y", "type($.x) == int", "$.y == 1 || $.x == 1"]
RULES += ["has($.y)", "size($.x) > 0", "$.x.a == true", "[$.x]"]


def outcome(evaluate, given):
    try:
        return repr(evaluate(Scope(given, {})))
    except ExpressionError as error:
        return str(error)


def test_no_verdict_serves_other_values_or_another_rule():
    for rule in RULES:
        expression = Expression(rule, Names())
        remembered = verdicts.remembering(expression)
        for given in INPUTS * 2:
            assert outcome(remembered, given) == outcome(expression.evaluate, given), (rule, given)


@pytest.mark.parametrize(
    ("rule", "value", "evaluations"),
    [
        ("'a' in $.x", ["a", "b"], 1),
        ("'a' in $.x", ["b"], 1),
        ("'a' in $.x", ["a" * verdicts.MAX_KEY_BYTES], 3),
        ("$.now < timestamp($.x)", "2999-01-01T00:00:00Z", 3),
    ],
)
def test_only_small_values_are_remembered_and_never_the_time(rule, value, evaluations):
    expression, seen = Expression(rule, Names()), []
    evaluate = expression.evaluate
    expression.evaluate = lambda scope: seen.append(scope) or evaluate(scope)
    remembered = verdicts.remembering(expression)
    for _ in range(3):
        remembered(Scope({"x": value}, {}))
    assert len(seen) == evaluations


def test_only_so_many_are_kept(monkeypatch):
    monkeypatch.setattr(verdicts, "MAX_KEPT", 10)
    remembered = verdicts.remembering(Expression("$.x < 50", Names()))
    assert sum(remembered(Scope({"x": x}, {})) for x in range(100)) == 50
    assert len(verdicts._kept) <= 10
