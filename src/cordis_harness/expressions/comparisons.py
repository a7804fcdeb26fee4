"""Decides the usual rule, a few comparisons of names and whole numbers, without the CEL library.

Getting values into the library costs a tenth of a call. It still decides every other case, and
words every error.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from cordis_harness.expressions.paths import ExpressionError, Root, Scope
from cordis_harness.expressions.source import Read
from cordis_harness.expressions.syntax import Apply, Constant, Name, Tree

Test = Callable[[Scope], bool | None]  # None leaves the case to the library
_Operand = Callable[[Scope], Any]

_EQUALITY = {"_==_": operator.eq, "_!=_": operator.ne}
_ORDER = {"_<_": operator.lt, "_<=_": operator.le, "_>_": operator.gt, "_>=_": operator.ge}
_INTEGERS = range(-(2**63), 2**63)
_MAX_TEXT, _MAX_ITEMS = 1024, 256


class _NoComparison(Exception):
    pass


def shortcut_for(tree: Tree, variables: Mapping[str, Read]) -> Test | None:
    try:
        return _test(tree, variables)
    except _NoComparison:
        return None


def _test(tree: Tree, variables: Mapping[str, Read]) -> Test:
    match tree:
        case Apply("_&&_" | "_||_" as function, (left, right)):
            first, second = _test(left, variables), _test(right, variables)
            undecided = function == "_&&_"
            return lambda scope: second(scope) if (one := first(scope)) is undecided else one
        case Apply("!_", (negated,)):
            test = _test(negated, variables)
            return lambda scope: None if (verdict := test(scope)) is None else not verdict
        case Apply(function, (Name() as left, Constant("string", text))) if function in _EQUALITY:
            return _against_text(_operand(left, variables), text.decode(), function == "_==_")
        case Apply(function, (left, right)) if function in (*_EQUALITY, *_ORDER, "@in"):
            return _comparison(function, _operand(left, variables), _operand(right, variables))
        case Name(name) if name in variables and variables[name].wanted == "presence":
            return variables[name].get
    raise _NoComparison


def _against_text(read: _Operand, text: str, when_equal: bool) -> Test:
    def test(scope: Scope) -> bool | None:
        value = read(scope)
        return (value == text) is when_equal if _is_name(value) else None

    return test


def _comparison(function: str, left: _Operand, right: _Operand) -> Test:
    compare, takes_text = _EQUALITY.get(function) or _ORDER.get(function), function in _EQUALITY

    def test(scope: Scope) -> bool | None:
        one, other = left(scope), right(scope)
        if compare is None:
            is_list = type(other) is list and len(other) <= _MAX_ITEMS
            return one in other if is_list and all(map(_is_name, (one, *other))) else None
        if type(one) is int:
            fits = type(other) is int and one in _INTEGERS and other in _INTEGERS
        else:
            fits = takes_text and _is_name(one) and _is_name(other)
        return compare(one, other) if fits else None

    return test


def _operand(tree: Tree, variables: Mapping[str, Read]) -> _Operand:
    if isinstance(tree, Name) and (read := variables.get(tree.name)):
        return _reader(read)
    value = _constant(tree)
    return lambda scope: value


def _reader(read: Read) -> _Operand:
    """It gives None for what it cannot read, and no test decides on that."""
    steps = read.path.steps

    def field_of_input(scope: Scope) -> Any:
        value: Any = scope.input
        for step in steps:
            value = value.get(step) if type(value) is dict else None
        return value

    def any_other(scope: Scope) -> Any:
        try:
            return read.get(scope)
        except ExpressionError:
            return None

    return field_of_input if read.path.root is Root.INPUT and read.wanted == "value" else any_other


def _constant(tree: Tree) -> Any:
    match tree:
        case Constant("string", text):
            return text.decode()
        case Constant("integer", value=int(value)):
            return value
        case Apply("[_]", items):
            return list(map(_constant, items))
    raise _NoComparison


def _is_name(value: Any) -> bool:
    return type(value) is str and len(value) <= _MAX_TEXT and value.isprintable()
