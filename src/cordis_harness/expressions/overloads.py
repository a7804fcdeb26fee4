"""Whether a function takes arguments of certain types. The CEL library itself is asked."""

import datetime
import functools
import itertools
from typing import Any

from cordis_harness.expressions.functions import environment

_MAX_ARGUMENTS = 4
# By JSON Schema's types, and two that JSON lacks. A whole number may be written as a fraction.
_SAMPLES: dict[str, tuple[Any, ...]] = {
    "string": ("1",),
    "integer": (1, 1.0),
    "number": (1, 1.0),
    "array": ([],),
    "object": ({},),
    "boolean": (True,),
    "null": (None,),
    "timestamp": (datetime.datetime(2000, 1, 1, tzinfo=datetime.UTC),),
    "duration": (datetime.timedelta(1),),
}


@functools.lru_cache(maxsize=1024)
def may_take(function: str, is_method: bool, types: tuple[frozenset[str], ...]) -> bool:
    """`types` has those that each argument may have, with a method's receiver first."""
    if len(types) > _MAX_ARGUMENTS:
        return False
    names = [f"a{number}" for number in range(len(types))]
    program = environment().compile(written(function, is_method, names), disable_check=True)
    choices = [[v for kind in _SAMPLES if kind in kinds for v in _SAMPLES[kind]] for kinds in types]
    for values in itertools.product(*choices):
        try:
            result = program.eval(data=dict(zip(names, values, strict=True))).plain_value()
        except (RuntimeError, ValueError, OverflowError) as error:
            result = str(error)
        if not (isinstance(result, str) and "No matching overloads" in result):
            return True
    return False


def written(function: str, is_method: bool, arguments: list[str]) -> str:
    if is_method:
        return f"{arguments[0]}.{function}({', '.join(arguments[1:])})"
    if function.isidentifier():
        return f"{function}({', '.join(arguments)})"
    operator = function.strip("_@")
    return f" {operator} ".join(arguments) if arguments[1:] else operator + arguments[0]
