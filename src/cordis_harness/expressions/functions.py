"""The functions that an expression may use. Each needs a rule in `cost`, so the list is closed."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

_GETTERS = ("FullYear", "Month", "Date", "DayOfWeek", "Hours", "Minutes", "Seconds")
MACROS = ("all", "exists", "exists_one", "filter", "map", "sort", "sortBy")
# name: the JSON type of its result, where that is fixed
FUNCTIONS: dict[str, str | None] = {
    **dict.fromkeys(("has", "contains", "startsWith", "endsWith", "matches", "bool"), "boolean"),
    **dict.fromkeys(("size", "indexOf", "int", "round", "floor", "ceil"), "integer"),
    **dict.fromkeys((f"get{part}" for part in _GETTERS), "integer"),
    **dict.fromkeys(("double", "abs", "sum"), "number"),
    **dict.fromkeys(("string", "lowerAscii", "upperAscii", "trim", "substring"), "string"),
    **dict.fromkeys(("replace", "join", "timestamp", "duration"), "string"),
    **dict.fromkeys(("split", "reverse", "slice", "flatten", "distinct"), "array"),
    **dict.fromkeys(("length", "min", "max", "type"), None),
}
OPERATORS: dict[str, str | None] = {
    **dict.fromkeys(("_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "@in"), "boolean"),
    **dict.fromkeys(("_&&_", "_||_", "!_"), "boolean"),
    **dict.fromkeys(("_*_", "_/_", "_%_", "-_"), "number"),
    **dict.fromkeys(("[_]", "sortPairs"), "array"),
    **dict.fromkeys(("_+_", "_-_", "_?_:_", "_[_]", "_._"), None),
    "{_}": "object",
}
RESULT_TYPES = FUNCTIONS | OPERATORS
TYPE_NAMES = ("bool", "double", "int", "list", "map", "null_type", "string")
CHUNK_SIZE = 100  # items of a list; see `chunks`


@functools.cache
def environment(*, with_bind: bool = False) -> Any:
    """The CEL environment. A gateway whose pipelines compute nothing never loads the library."""
    from cel_expr_python import cel  # type: ignore[import-untyped]
    from cel_expr_python.ext import (  # type: ignore[import-untyped]
        ext_bindings,
        ext_lists,
        ext_strings,
    )

    kinds = cel.Type
    numbers = [[kinds.INT], [kinds.DOUBLE]]
    # JSON has one kind of number: whether a plugin wrote 2 or 2.0 must not matter.
    mixed = [[kinds.INT, kinds.DOUBLE], [kinds.DOUBLE, kinds.INT]]
    lists = [[kinds.LIST]]
    sized = [[kinds.LIST], [kinds.STRING], [kinds.MAP]]
    sought = [kinds.STRING, kinds.INT, kinds.DOUBLE, kinds.BOOL]

    def declare(
        name: str, does: Callable[..., Any], signatures: list[list[Any]], *, method: bool = False
    ) -> Any:
        overloads = [
            cel.Overload(f"cordis {name} {number}", kinds.DYN, signature, method, does)
            for number, signature in enumerate(signatures)
        ]
        return cel.FunctionDecl(name, overloads)

    added = [
        declare("_+_", operator.add, mixed),
        declare("_-_", operator.sub, mixed),
        declare("_*_", operator.mul, mixed),
        declare("_/_", operator.truediv, mixed),
        declare("abs", abs, numbers),
        declare("floor", math.floor, numbers),
        declare("ceil", math.ceil, numbers),
        declare("round", _round, numbers),
        declare("sum", sum, lists, method=True),
        declare("min", min, lists, method=True),
        declare("max", max, lists, method=True),
        declare("sortPairs", _sort_pairs, lists, method=True),
        declare("keysOf", list, [[kinds.MAP]]),
        declare("chunksOf", _chunks_of, [[kinds.INT]]),
        declare("length", _length, sized, method=True),
        declare("contains", _contains, [[kinds.LIST, kind] for kind in sought], method=True),
    ]
    return cel.NewEnv(
        extensions=[
            ext_strings.ExtStrings(),
            ext_lists.ExtLists(),
            cel.CelExtension("cordis", added),
            *([ext_bindings.ExtBindings()] if with_bind else []),
        ]
    )


def _round(number: float) -> int:
    whole = math.trunc(number)
    return whole + math.trunc(2 * (number - whole))  # halves go away from zero


def _sort_pairs(pairs: list[list[Any]]) -> list[Any]:
    return [item for item, _ in sorted(pairs, key=operator.itemgetter(1))]


def _chunks_of(length: int) -> list[list[int]]:
    return [[start, min(start + CHUNK_SIZE, length)] for start in range(0, length, CHUNK_SIZE)]


def _length(value: Any) -> Any:
    if isinstance(value, dict) and "length" not in value:
        raise ValueError("there is no field 'length'")
    return value["length"] if isinstance(value, dict) else len(value)


def _contains(items: list[Any], sought: Any) -> bool:
    return any(i == sought and isinstance(i, bool) == isinstance(sought, bool) for i in items)
