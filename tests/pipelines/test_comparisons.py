"""The shortcut for comparisons gives what the CEL library gives."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cordis_harness.expressions.expression import Expression
from cordis_harness.expressions.paths import ExpressionError, Names, Scope

SCALARS = ["", "a", "é", "1", "a\0", 0, 1, 300, -1, 2**63, 2**64, 1.0, Decimal(1), True, None]
VALUES = st.sampled_from([*SCALARS, [], ["a", "é"], ["a", 1], [True], {"a": 1}])
OPERANDS = ["$.x", "$.y", "size($.x)", "'a'", "''", "1", "300", "-1", "1u", "['a', '1']", "[1]"]
OPERATORS = ["==", "!=", "<", "<=", ">", ">=", "in"]
COMPARISONS = st.tuples(*map(st.sampled_from, (OPERANDS, OPERATORS, OPERANDS))).map(" ".join)
RULES = st.recursive(
    COMPARISONS | st.just("has($.y)"),
    lambda rules: (
        st.builds("({}) {} ({})".format, rules, st.sampled_from(["&&", "||"]), rules)
        | rules.map("!({})".format)
    ),
    max_leaves=3,
)


def outcome(computed, given):
    try:
        return computed.evaluate(Scope(given, {}))
    except ExpressionError as error:
        return str(error)


@settings(max_examples=400)
@given(RULES, st.lists(st.dictionaries(st.sampled_from("xy"), VALUES), min_size=12, max_size=12))
def test_both_agree(rule, inputs):
    computed = Expression(rule, Names()).computed
    quick = [outcome(computed, given) for given in inputs]
    computed._shortcut = None
    assert quick == [outcome(computed, given) for given in inputs]


@pytest.mark.parametrize(
    ("rule", "verdict"),
    [
        ("$.x == $.y.name && has($.x)", True),
        ("$.y.amount <= 299 || 'finance' in $.y.groups", False),
        ("!($.x in ['a', 'b']) || $.y.amount == 300", True),
    ],
)
def test_usual_rules_need_no_library(rule, verdict):
    scope = Scope({"x": "a", "y": {"name": "a", "amount": 300, "groups": ["sales"]}}, {})
    assert Expression(rule, Names()).computed._shortcut(scope) is verdict
