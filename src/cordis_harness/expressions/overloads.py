"""Whether a function takes arguments of certain types. The CEL library itself is asked."""

import functools
import itertools
from collections.abc import Iterator

from cordis_harness.expressions.functions import environment
from cordis_harness.expressions.paths import JSON_TYPES
from cordis_harness.expressions.syntax import Apply

_MAX_ARGUMENTS = 4
# By JSON Schema's types, and two that JSON lacks. A whole number may be written as a fraction.
_SAMPLES = {
    "'1'": {"string"},
    "1": {"integer", "number"},
    "1.0": {"integer", "number"},
    "[]": {"array"},
    "{}": {"object"},
    "true": {"boolean"},
    "null": {"null"},
    "timestamp(0)": {"timestamp"},
    "duration('1s')": {"duration"},
}


@functools.lru_cache(maxsize=1024)
def may_take(function: str, is_method: bool, types: tuple[frozenset[str], ...]) -> bool:
    """`types` has those that each argument may have, with a method's receiver first."""
    if len(types) > _MAX_ARGUMENTS:
        return False
    names = [f"a{number}" for number in range(len(types))]
    arguments = [f"[{', '.join(_SAMPLES)}][{name}]" for name in names]
    program = environment().compile(written(function, is_method, arguments), disable_check=True)
    choices = [[n for n, own in enumerate(_SAMPLES.values()) if own & kinds] for kinds in types]
    for values in itertools.product(*choices):
        try:
            result = program.eval(data=dict(zip(names, values, strict=True))).plain_value()
        except (RuntimeError, ValueError, OverflowError) as error:
            result = str(error)
        if not (isinstance(result, str) and "No matching overloads" in result):
            return True
    return False


def taken_at(call: Apply, index: int) -> Iterator[str]:
    """The JSON types that one argument may have, whatever the others are."""
    anything = frozenset(kind for kinds in _SAMPLES.values() for kind in kinds)
    for kind in JSON_TYPES:
        types = [frozenset({kind}) if n == index else anything for n in range(len(call.arguments))]
        if may_take(call.function, call.is_method, tuple(types)):
            yield kind


def written(function: str, is_method: bool, arguments: list[str]) -> str:
    if is_method:
        return f"{arguments[0]}.{function}({', '.join(arguments[1:])})"
    if function.isidentifier():
        return f"{function}({', '.join(arguments)})"
    operator = function.strip("_@")
    return f" {operator} ".join(arguments) if arguments[1:] else operator + arguments[0]
