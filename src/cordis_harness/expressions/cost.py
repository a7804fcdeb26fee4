"""The worst-case cost of an expression on values of given sizes.

CEL runs on the event loop and cannot be interrupted, so this is estimated first. A unit stands
for one character that is converted between Python and CEL.
"""

from collections.abc import Mapping
from typing import NamedTuple

from cordis_harness.expressions.functions import RESULT_TYPES
from cordis_harness.expressions.syntax import Apply, Constant, Loop, Name, Tree

LIMIT = 64 * 1024 * 1024
RUN_LIMIT = 32 * LIMIT  # `for_each` would otherwise multiply the limit by 10,000
VALUE = 128  # the weight of any one value, besides its characters
MAX_ITERATIONS = 10_000  # the library's own limit, for all of an expression's loops together
_STEP = 16
_NATIVE = 16  # how much cheaper it is to compare or copy a value than to convert it
_IN_PYTHON = {"sum", "min", "max", "length"}
_CONSTANT_TIME = {"_._", "_[_]", "has", "_?_:_", "[_]", "{_}", "type"}


class Size(NamedTuple):
    """Upper bounds on the size of a value."""

    weight: int
    length: int = 0  # its members
    largest: int = 0  # the weight of one member

    @classmethod
    def of_any(cls, weight: int) -> "Size":
        return cls(weight, weight // VALUE, weight)

    @property
    def characters(self) -> int:
        return max(self.weight - VALUE, 0)


SCALAR = Size(VALUE)
_NOTHING = Size(0)


def estimate(tree: Tree, sizes: Mapping[str, Size]) -> int:
    """The worst-case cost, including the conversion of the inputs and the result."""
    result, work = _estimate(tree, sizes)
    return sum(size.weight for size in sizes.values()) + work + result.weight


def _estimate(tree: Tree, sizes: Mapping[str, Size]) -> tuple[Size, int]:
    match tree:
        case Constant():
            return Size(VALUE + len(tree.text)), _STEP
        case Name():
            return sizes.get(tree.name, SCALAR), _STEP
        case Apply():
            estimates = [_estimate(argument, sizes) for argument in tree.arguments]
            given = [size for size, _ in estimates] or [_NOTHING]
            work = _STEP + _work(tree.function, given) + sum(work for _, work in estimates)
            return _result(tree.function, given), work
    return _loop(tree, sizes)


def _loop(loop: Loop, sizes: Mapping[str, Size]) -> tuple[Size, int]:
    over, work = _estimate(loop.over, sizes)
    gathered, starting = _estimate(loop.start, sizes)
    if count := min(over.length, MAX_ITERATIONS):
        # Two bounds hold: every member is as large as the largest, or one has all the weight.
        each, all_in_one, empty = (
            _estimate(loop.step, {**sizes, loop.variable: member, loop.accumulator: _NOTHING})
            for member in map(Size.of_any, (over.largest, over.weight, 0))
        )
        added = min(count * each[0].weight, all_in_one[0].weight + count * empty[0].weight)
        work += min(count * each[1], all_in_one[1] + count * empty[1])
        gathered = Size(gathered.weight + added, count, each[0].weight)
    result, ending = _estimate(loop.result, {**sizes, loop.accumulator: gathered})
    return result, work + starting + ending


def _result(function: str, given: list[Size]) -> Size:
    first, last = given[0], given[-1]
    weights, lengths, largest = zip(*given, strict=True)
    match function:
        case "_._" | "_[_]" | "length" | "min" | "max":
            return Size.of_any(max(first.largest, VALUE))
        case "[_]" | "{_}":
            return Size(VALUE + sum(weights), len(given), max(weights))
        case "_+_":
            return Size(sum(weights), sum(lengths), max(largest))
        case "_?_:_":
            return Size(max(weights), max(lengths), max(largest))
        case "replace":
            return Size(
                first.weight + (first.characters + 1) * sum(s.characters for s in given[2:])
            )
        case "join":
            return Size(first.weight + (first.length * last.characters if given[1:] else 0))
        case "split":
            pieces = first.characters + 1
            return Size(first.weight + pieces * VALUE, pieces, first.weight)
        case "flatten":
            return Size(first.weight, first.weight // VALUE, first.largest)
    is_scalar = RESULT_TYPES[function] in ("boolean", "integer", "number")
    return SCALAR if is_scalar else first


def _work(function: str, given: list[Size]) -> int:
    first, second = given[0], given[1] if given[1:] else _NOTHING
    if function in _CONSTANT_TIME:
        return 0
    if function in _IN_PYTHON or (function == "contains" and first.length):
        return first.weight + _search(first, second)
    match function:
        case "startsWith" | "endsWith" | "_==_" | "_!=_":
            return min(first.weight, second.weight) // _NATIVE
        case "matches":
            return 1024 + first.characters * (1 + second.characters // 2)
        case "contains":
            return _search(first, second)
        case "indexOf" | "substring":  # these count characters, one by one
            return first.weight // 2 + _search(first, second)
        case "split" | "replace":
            copying = _result(function, given).weight // _NATIVE
            return 2 * first.weight + copying + _search(first, second)
        case "distinct":
            return first.weight * first.length // _NATIVE
        case "sortPairs":
            return 2 * first.weight
    return (sum(size.weight for size in given) + _result(function, given).weight) // _NATIVE


def _search(text: Size, sought: Size) -> int:
    return text.weight // _NATIVE + text.characters * sought.characters // 256
