"""A remembered verdict is what the CEL library gives."""

import itertools
from decimal import Decimal

import pytest

from cordis_harness.core.call import CallRequest, Name
from cordis_harness.core.principal import Principal
from cordis_harness.expressions import verdicts
from cordis_harness.expressions.expression import Expression
from cordis_harness.expressions.of_calls import NAMES, scope_of
from cordis_harness.expressions.paths import ExpressionError

VALUES = ["", "1", "a\0", "a" * 600, 0, 1, 2**64, 1.0, Decimal(1), True, False, None]
VALUES += [[], [1], [True], ["1"], {"a": 1}, {"a": True}]
FIELDS = [{}, *({"x": x} for x in VALUES)]
RULES = ["X == Y", "X != Y", "X in Y", "type(X) == int", "Y == 1 || X == 1", "has(Y)"]
RULES += ["size(Y) > 0", "Y.a == true", "[X]"]
PLACES = {
    "$.params.y": lambda y: {"params": {"y": y["x"]} if y else {}},
    "$.context.x": lambda y: {"context": y},
    "$.caller.claims.x": lambda y: {"claims": y},
    "$.caller.user": lambda y: {"user": y.get("x")},
    "$.caller.name": lambda y: {"caller": str(y.get("x"))},
}


def request(x, params=(), context=(), caller="app", **principal):
    who = Principal(caller, **principal)
    return CallRequest(Name("target", "t"), x | dict(params), who, dict(context))


def outcome(evaluate, given):
    try:
        return repr(evaluate(given))
    except ExpressionError as error:
        return str(error)


@pytest.mark.parametrize("place", PLACES)
def test_no_verdict_serves_other_values_or_another_rule(place):
    requests = [request(x, **PLACES[place](y)) for x, y in itertools.product(FIELDS, FIELDS)]
    for rule in RULES:
        expression = Expression(rule.replace("X", "$.params.x").replace("Y", place), NAMES)
        remembered = verdicts.remembering(expression)
        for one in requests:
            assert outcome(remembered, one) == outcome(expression.evaluate, scope_of(one)), rule


@pytest.mark.parametrize(
    ("rule", "value", "evaluations"),
    [
        ("'a' in $.params.x", ["a", "b"], 1),
        ("'a' in $.params.x", ["b"], 1),
        ("'a' in $.params.x", ["a" * verdicts.MAX_KEY_BYTES], 3),
        ("$.now < timestamp($.params.x)", "2999-01-01T00:00:00Z", 3),
    ],
)
def test_only_small_values_are_remembered_and_never_the_time(rule, value, evaluations):
    expression, seen = Expression(rule, NAMES), []
    evaluate = expression.evaluate
    expression.evaluate = lambda scope: seen.append(scope) or evaluate(scope)
    remembered = verdicts.remembering(expression)
    for _ in range(3):
        remembered(request({"x": value}))
    assert len(seen) == evaluations


def test_only_so_many_are_kept(monkeypatch):
    monkeypatch.setattr(verdicts, "MAX_KEPT", 10)
    remembered = verdicts.remembering(Expression("$.params.x < 50", NAMES))
    assert sum(remembered(request({"x": x})) for x in range(100)) == 50
    assert len(verdicts._kept) <= 10
