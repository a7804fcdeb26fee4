"""An expression that is more than a path, compiled once by the CEL library."""

import re
from collections.abc import Iterable, Mapping, Set
from typing import Any

from cordis_harness.expressions import chunks, cost, habits, overloads, syntax, values
from cordis_harness.expressions.functions import (
    FUNCTIONS,
    MACROS,
    RESULT_TYPES,
    TYPE_NAMES,
    environment,
)
from cordis_harness.expressions.paths import JSON_TYPES, ExpressionError, Scope
from cordis_harness.expressions.source import Read
from cordis_harness.expressions.syntax import Apply, Constant, Loop, Name, Tree
from cordis_protocol.json_codec import JsonError, exact_number
from cordis_protocol.names import did_you_mean, shorten

_MAX_LOOP_DEPTH = 4
_SMALL_WEIGHT = 4096  # most expressions are cheap on such values, and need no estimate
_UNBOUND = re.compile(r'No value with name "(_\d+)"')
_STATUS_CODE = re.compile(r"^[A-Z_]+: (ERROR: <input>:\d+:\d+: )?| \[[A-Z_]+\]$")
_TEXT_OR_FRACTION = re.compile(
    r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|(?<!\w)(\d*\.\d+(?:[eE][+-]?\d+)?)"""
)
_SAME_TYPED = {"_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "_*_", "_/_", "_%_", "_-_"}
_TIME_FORMS = {
    "timestamp": 'write it like "2027-03-01T00:00:00Z"',
    "duration": 'write it with h, m, s or ms, such as "48h"',
}
_EVALUATION_ERRORS = (RuntimeError, ValueError, OverflowError)
_LOGICAL = {"_&&_", "_||_", "!_"}


class Computed:
    def __init__(self, source: str, variables: Mapping[str, Read]) -> None:
        self._source = source
        self.variables = variables
        try:
            # The library's type check would refuse `ok ? "yes" : null` and `size(x) > 0.5`.
            self._program = environment().compile(source, disable_check=True)
        except RuntimeError as error:
            cause = self._cause(str(error)) + _offending_token(source, str(error))
            cause += habits.in_syntax(source)
            raise ExpressionError(cause) from None
        except UnicodeDecodeError:  # its message was cut inside a character
            raise ExpressionError("syntax error: a backslash starts no valid escape") from None
        self.tree = syntax.read_tree(self._program.serialize())
        self._fractions = _fractions_in(source)
        self._has_long_fraction = any(type(number) is not float for number in self._fractions)
        _check_names(self.tree, {*variables, *TYPE_NAMES}, 0)
        if self._estimate(cost.VALUE) > cost.LIMIT:
            raise ExpressionError("it would cost too much, whatever its input")
        self._cheap_when_small = self._estimate(_SMALL_WEIGHT) <= cost.LIMIT
        if (rewritten := chunks.in_chunks(source)) != source:
            try:
                self._program = environment(with_bind=True).compile(rewritten, disable_check=True)
            except RuntimeError as error:
                raise ExpressionError(self._cause(str(error))) from None

    @property
    def is_lazy(self) -> bool:
        """Whether its result may come without a path that it names being read."""
        return any(
            isinstance(name, Name) and name.name in self.variables
            for tree in syntax.walk(self.tree)
            for part in _optional_parts(tree)
            for name in syntax.walk(part)
        )

    def expected_types(self) -> dict[Read, str]:
        """What the way that a path is used says about its type, as in `$.count > 3`."""
        expected = {}
        for tree in syntax.walk(self.tree):
            if not isinstance(tree, Apply):
                continue
            operands, kind = tree.arguments, None
            if tree.function in _LOGICAL:
                kind = "boolean"
            elif tree.function == "_?_:_":
                operands, kind = operands[:1], "boolean"
            elif tree.function in _SAME_TYPED or tree.function == "_+_":
                kind = next((o.type for o in operands if isinstance(o, Constant)), None)
            if not kind or kind == "null":
                continue
            for operand in operands:
                if isinstance(operand, Name) and (read := self.variables.get(operand.name)):
                    expected[read] = "number" if kind == "integer" else kind
        return expected

    def workable_types(self) -> dict[Read, set[str]]:
        """The types that a path's value can have, for what is done with it to work."""
        workable = {read: set(JSON_TYPES) for read in self.variables.values()}

        def narrow(operand: Tree, types: Iterable[str]) -> None:
            if isinstance(operand, Name) and (read := self.variables.get(operand.name)):
                workable[read].intersection_update(types if read.wanted == "value" else JSON_TYPES)

        for tree in syntax.walk(self.tree):
            if isinstance(tree, Loop):
                narrow(tree.over, ("array", "object"))
            elif isinstance(tree, Apply) and tree.function in FUNCTIONS and not tree.field:
                for index, operand in enumerate(tree.arguments):
                    narrow(operand, overloads.taken_at(tree, index))
        for read, types in workable.items():
            types &= {"array", "object", "string"} if read.wanted == "size" else types
        return workable

    def decide(self, given: list[Any]) -> bool | None:
        """True or false from its variables' values, if they are simple. Else `evaluate` tells."""
        if not self._cheap_when_small:
            return None
        data: dict[str, Any] = {}
        for name in self.variables:
            data[name] = value = given[len(data)]
            if not values.is_simple(value):
                return None
        try:
            value = self._program.eval(None, data).plain_value()
        except _EVALUATION_ERRORS:
            return None
        return value if type(value) is bool else None

    def evaluate(self, scope: Scope) -> Any:
        data, sizes, unreadable = {}, {}, {}
        needs_estimate, is_rounded = not self._cheap_when_small, self._has_long_fraction
        for name, read in self.variables.items():
            try:
                given = read.get(scope)
                data[name], sizes[name] = values.into_cel(given)
                is_rounded = is_rounded or data[name] is not given
                needs_estimate = needs_estimate or sizes[name].weight > _SMALL_WEIGHT
            except ExpressionError as error:
                # It matters only if the result depends on it.
                unreadable[name] = error.with_traceback(None)
        if needs_estimate:
            work = cost.estimate(self.tree, sizes)
            if work > cost.LIMIT:
                raise ExpressionError(values.TOO_COSTLY)
            scope.spent += work
            if scope.spent > cost.RUN_LIMIT:
                raise ExpressionError("this run's expressions have cost too much in all")
        try:
            result = self._program.eval(None, data)
            value = result.plain_value()
        except _EVALUATION_ERRORS as error:
            raise ExpressionError(self._cause(str(error))) from None
        # An error is a value to the library, and reads as its own text.
        if type(value) is str and result.type().name() == "ERROR":
            unbound = _UNBOUND.search(value)
            if unbound and unbound[1] in unreadable:
                raise unreadable.pop(unbound[1])
            raise ExpressionError(self._cause(value))
        value = values.from_cel(value)
        if is_rounded and type(value) in (float, list, dict):
            exact = [self.variables[name].get(scope) for name in data]
            return values.with_all_digits(value, [*exact, *self._fractions])
        return value

    def _estimate(self, weight: int) -> int:
        return cost.estimate(self.tree, dict.fromkeys(self.variables, cost.Size.of_any(weight)))

    def _cause(self, message: str) -> str:
        """The library's message, without any value that it quotes from the data."""
        message = _STATUS_CODE.sub("", message.partition("\n")[0])
        if message.startswith("Iteration budget"):
            return f"its loops take {cost.MAX_ITERATIONS:,} steps or more"
        if message.startswith("integer value"):
            return "it gives a whole number of more than 64 bits"
        if message.startswith("Key not found"):
            key = message.partition(" : ")[2].strip('"')
            is_written = re.search(rf"""[.'"]{re.escape(key[:200])}(?!\w)""", self._source)
            return f"there is no field {key!r}" if is_written else "there is no such key"
        if message.startswith("No matching overloads"):
            used = re.sub(r"(?<![a-z])_|_(?![a-z])|@|64", "", message.partition(" : ")[2])
            return f"the types do not fit: {used}"
        return shorten(message[:1].lower() + message[1:])


def _fractions_in(source: str) -> list[Any]:
    try:
        return [exact_number(found) for found in _TEXT_OR_FRACTION.findall(source) if found]
    except JsonError as error:
        raise ExpressionError(str(error)) from None


def _optional_parts(tree: Tree) -> tuple[Tree, ...]:
    match tree:
        case Apply("_&&_" | "_||_", arguments) | Apply("_?_:_", (_, *arguments)):
            return tuple(arguments)
        case Loop(step=step):
            return (step,)
    return ()


def _offending_token(source: str, message: str) -> str:
    """The token at a syntax error. The library's position is in text that the author never saw."""
    place = re.search(r"<input>:(\d+):(\d+):", message)
    line = source.split("\n")[int(place[1]) - 1] if place else ""
    found = re.match(r"\w+|.", line[int(place[2]) - 1 :]) if place else None
    if found is None or re.fullmatch(r"_\d+", found[0]):
        return ""
    meant = {"and": "&&", "or": "||", "=": "=="}.get(found[0])
    return f", at {found[0]!r}" + (f"; write {meant}" if meant else "")


def _check_names(tree: Tree, known: Set[str], depth: int) -> None:
    if isinstance(tree, Name) and tree.name not in known:
        hint = {"True": "true", "False": "false", "None": "null"}.get(tree.name)
        advice = f"write {hint}" if hint else "a path starts with `$.`, and text needs quotes"
        raise ExpressionError(f"unknown name {tree.name!r}; {advice}")
    if isinstance(tree, Apply):
        _check_function(tree)
    if isinstance(tree, Loop):
        if depth >= _MAX_LOOP_DEPTH:
            raise ExpressionError(f"its loops are nested more than {_MAX_LOOP_DEPTH} deep")
        _check_names(tree.over, known, depth)
        _check_names(tree.start, known, depth)
        _check_names(tree.step, {*known, tree.variable, tree.accumulator}, depth + 1)
        _check_names(tree.result, {*known, tree.accumulator}, depth)
    else:
        for child in syntax.children(tree):
            _check_names(child, known, depth)


def _check_function(call: Apply) -> None:
    name = call.function
    if name in MACROS:
        arguments = "" if name == "sort" else "x, an expression of x"
        raise ExpressionError(f"write it like `list.{name}({arguments})`")
    if name not in RESULT_TYPES:
        hint = habits.for_function(name) or did_you_mean(name, [*FUNCTIONS, *MACROS])
        raise ExpressionError(f"there is no function {name!r}{hint}")
    match call:
        case Apply("timestamp" | "duration", (Constant("string", text),)):
            tried = environment().compile(f"{name}(t)", disable_check=True)
            if tried.eval(data={"t": text.decode()}).type().name() == "ERROR":
                raise ExpressionError(f"{text.decode()!r} is not a {name}; {_TIME_FORMS[name]}")
        case Apply(_, (_, Constant("string", zone))) if name.startswith("get"):
            tried = environment().compile("timestamp(0).getHours(z)", disable_check=True)
            if tried.eval(data={"z": zone.decode()}).type().name() == "ERROR":
                form = 'write it like "Europe/Berlin" or "+08:00"'
                raise ExpressionError(f"{zone.decode()!r} is not a time zone; {form}")
    if name == "matches":
        pattern = call.arguments[-1] if call.arguments else None
        if not isinstance(pattern, Constant) or pattern.type != "string":
            raise ExpressionError("the pattern of `matches` must be written out, in quotes")
        tried = environment().compile('"".matches(p)', disable_check=True)
        if isinstance(problem := tried.eval(data={"p": pattern.text.decode()}).value(), str):
            raise ExpressionError(_STATUS_CODE.sub("", problem))
