"""Follows the shapes of values through an expression, to find what fails or never holds."""

from collections.abc import Mapping, Sequence

from cordis_harness.expressions.functions import FUNCTIONS, RESULT_TYPES
from cordis_harness.expressions.overloads import may_take, written
from cordis_harness.expressions.paths import Step
from cordis_harness.expressions.syntax import Apply, Constant, Loop, Name, Tree
from cordis_harness.pipelines.shapes import ANYTHING, Shape, UndeclaredError, named, spelled

_Names = Mapping[str, Shape]

_TIMES = frozenset({"timestamp", "duration"})
_NUMBERS = frozenset({"integer", "number"})
_NO_ITEMS = Shape({"type": "array"})  # of `[]`
_KEEP_ITEMS = ("reverse", "slice", "distinct")
_TAKE_ITEMS_OF = {"join": "string", "sum": "number"}
_ORDERING = ("_<_", "_<=_", "_>_", "_>=_")
_AS_NUMBER = "read it as a number with `double(x)`"
_NOT_LOGICAL = 'compare it, as in `x != ""`; for a default, write `has($.x) ? $.x : ...`'


class Inference:
    """`result` is the shape of the tree's value. `problems` says for each whether it is certain."""

    def __init__(self, tree: Tree, variables: _Names) -> None:
        self.problems: dict[str, bool] = {}
        # These are its own, since to anything outside the expression a time is just text.
        self._time, self._span = Shape({"type": "string"}), Shape({"type": "string"})
        self._unknown = Shape({})  # unlike any JSON value, it may be a time
        self.result = self._shape(tree, variables)

    def _shape(self, tree: Tree, names: _Names) -> Shape:
        match tree:
            case Constant("string", text):
                return Shape.of_text(text.decode())
            case Constant(kind) if kind:
                return Shape({"type": "number" if kind == "integer" else kind})
            case Name(name) if name in names:
                return names[name]
            case Loop():
                return self._loop(tree, names)
            case Apply(_, arguments):
                return self._applied(tree, [self._shape(part, names) for part in arguments])
        return self._unknown

    def _loop(self, loop: Loop, names: _Names) -> Shape:
        over, start = self._shape(loop.over, names), self._shape(loop.start, names)
        if not over.types & {"array", "object"}:
            self._fault(f"{named(over.types)} has no items to go through")
        names = {**names, loop.accumulator: start}
        step = self._shape(loop.step, {**names, loop.variable: self._item(over)})
        return step if start is _NO_ITEMS else self._shape(loop.result, names)

    def _applied(self, call: Apply, shapes: list[Shape]) -> Shape:
        function = call.function
        match function:
            case "_._":
                return self._member(shapes[0], call.field)
            case "has":
                self._member(shapes[0], call.field)
            case "_[_]":
                if isinstance(key := call.arguments[1], Constant) and key.type == "string":
                    return self._member(shapes[0], key.text.decode())
                if isinstance(key, Constant) and key.text == b"-":
                    self._fault("an index cannot be negative; write `.reverse()[0]` for the last")
                return self._unknown if "object" in shapes[0].types else self._member(shapes[0], 0)
            case "[_]":
                if not shapes:
                    return _NO_ITEMS
                ends = {"x-first": shapes[0], "x-last": shapes[-1]}
                return Shape({"type": "array", "items": self._either(shapes), **ends})
            case "{_}":
                keys = [k.text.decode() for k in call.arguments[::2] if isinstance(k, Constant)]
                if len(keys) * 2 == len(shapes) and all(k.written for k in shapes[::2]):
                    fields = dict(zip(keys, shapes[1::2], strict=True))
                    return Shape({"type": "object", "properties": fields})
                return self._some("object")
            case "_?_:_":
                self._require_logical(shapes[:1])
                return self._either(shapes[1:])
            case "_&&_" | "_||_" | "!_":
                self._require_logical(shapes)
            case "_==_" | "_!=_":
                self._compare(*shapes)
            case "sortPairs":
                self._require_no_amount(self._item(shapes[0]).keyword("x-last"))
                first = self._item(shapes[0]).keyword("x-first")
                return Shape({"type": "array", "items": first or self._unknown})
            case _:
                return self._called(call, shapes) if self._fits(call, shapes) else self._unknown
        return Shape({"type": "boolean"})

    def _called(self, call: Apply, shapes: list[Shape]) -> Shape:
        function, first = call.function, shapes[0]
        if function in _TIMES:
            return self._time if function == "timestamp" else self._span
        if function in _ORDERING:
            self._require_no_amount(*shapes)
        elif function in ("min", "max"):
            self._require_no_amount(self._item(first))
        elif function == "_+_" and all(map(_is_amount, shapes)):
            self._fault(f"a decimal is text here, so `+` would join the two; {_AS_NUMBER}")
        if function in ("_+_", "_-_"):
            return self._sum(function, *shapes)
        if function in _KEEP_ITEMS and first.types == {"array"}:
            return first
        if function in ("@in", "contains"):
            sought, holder = shapes if function == "@in" else shapes[::-1]
            if holder.types <= {"array", "null"}:
                self._compare(sought, self._item(holder))
            elif holder.types <= {"object", "null"} and _is_written(sought):
                for key in sought.written:
                    self._member(holder, key, is_certain=False)
        elif function in ("startsWith", "endsWith") and (texts := first.texts):
            for part in shapes[1].written:
                if not any(getattr(text, function.lower())(part) for text in texts):
                    self._fault(f"{part!r} fits none of {', '.join(sorted(texts))}")
        elif wanted := _TAKE_ITEMS_OF.get(function):
            items = self._item(first).types
            if not items & Shape({"type": wanted}).types:
                self._fault(f"`{function}` takes items of the type {wanted}, not {named(items)}")
        is_count = function == "length" and "object" not in first.types
        kind = "integer" if is_count else RESULT_TYPES[function]
        return self._some(kind) if kind in (None, "array") else Shape({"type": kind})

    def _sum(self, function: str, left: Shape, right: Shape) -> Shape:
        if left is self._time or right is self._time:
            if function == "_+_" or right is self._span:
                return self._time
            return self._span if right is self._time else self._unknown
        kinds = (self._kinds(left) & self._kinds(right)) - {"null"}
        if kinds == {"array"}:
            lists = [self._item(shape) for shape in (left, right) if shape is not _NO_ITEMS]
            return Shape({"type": "array", "items": self._either(lists)}) if lists else _NO_ITEMS
        if kinds == {"string"}:
            return Shape({"type": "string"})
        return Shape({"type": "number"}) if kinds and kinds <= _NUMBERS else self._unknown

    def _fits(self, call: Apply, shapes: list[Shape]) -> bool:
        function, kinds = call.function, tuple(map(self._kinds, shapes))
        if not all(kinds) or may_take(function, call.is_method, kinds):
            return bool(shapes) and all(kinds)
        names = ["any" if len(k) > 5 else "|".join(spelled(k)) for k in kinds]
        advice = ""
        if function in FUNCTIONS and kinds and may_take(function, not call.is_method, kinds):
            form = written(function, not call.is_method, list("xyzw"[: len(kinds)]))
            advice = f"; write it like `{form}`"
        elif any(k <= _TIMES for k in kinds) or function.startswith("get"):
            advice = '; read text as a time with `timestamp(x)`, and a span with `duration("2h")`'
        elif function not in FUNCTIONS and function != "_+_" and any(map(_is_amount, shapes)):
            advice = f"; a decimal is text here, so {_AS_NUMBER}"
        elif function == "_+_" and any("string" in k for k in kinds):
            advice = "; convert with `string(x)`"
        elif function == "@in" and "string" in kinds[1]:
            advice = "; to search text, write `text.contains(x)`"
        self._fault(f"the types do not fit: {written(function, call.is_method, names)}{advice}")
        return False

    def _compare(self, left: Shape, right: Shape) -> None:
        """Values of different types are unequal without any error, so nothing else would tell."""
        kinds = [self._kinds(shape) for shape in (left, right)]
        if all(kinds) and not kinds[0] & kinds[1]:
            if {"null"} in kinds:
                self.problems["this is never null; to ask if it is there, write `has(...)`"] = False
            elif any(k <= _TIMES for k in kinds):
                self._fault("a time never equals text or a number; write `timestamp(x)`")
            else:
                self._fault(f"{named(left.types)} is used as {named(right.types)}")
            return
        for one, other in ((left, right), (right, left)):
            # Of two lists that are written out, each may well have values that the other lacks.
            if _is_written(one) and not (_is_written(other) and one.written[1:]):
                for problem in filter(None, map(other.refusal_of, one.written)):
                    # To ask whether a value is empty is only needless.
                    self.problems[problem] = not _is_written(other) and one.written != [""]

    def _require_no_amount(self, *shapes: Shape | None) -> None:
        if any(shape and _is_amount(shape) for shape in shapes):
            self._fault(f'a decimal is text here, and as text "9" comes after "10"; {_AS_NUMBER}')

    def _require_logical(self, shapes: Sequence[Shape]) -> None:
        for shape in shapes:
            if shape.types and "boolean" not in shape.types:
                self._fault(f"{named(shape.types)} is used as the type boolean; {_NOT_LOGICAL}")

    def _member(self, shape: Shape, step: Step, *, is_certain: bool = True) -> Shape:
        try:
            member = shape.member(step)
        except UndeclaredError as error:
            self.problems[f"the schema {error}"] = is_certain
            return self._unknown
        return self._unknown if member is ANYTHING and shape.includes(self._unknown) else member

    def _item(self, shape: Shape) -> Shape:
        """What a loop's variable takes: a list's items, or a map's keys."""
        if "object" not in shape.types and (item := shape.declared(0)):
            return item
        return self._unknown if shape.includes(self._unknown) else ANYTHING

    def _either(self, shapes: Sequence[Shape]) -> Shape:
        if all(shape is shapes[0] for shape in shapes):
            return shapes[0]
        holders = {
            id(shape.schema): shape
            for shape in shapes
            if shape is not _NO_ITEMS and shape.types & {"array", "object"}
        }
        if len(holders) < 2:
            return Shape({"anyOf": list(shapes)})
        # One may have members that it does not declare, so those of the other prove nothing.
        return self._some(sorted({kind for shape in shapes for kind in shape.types}))

    def _some(self, types: str | list[str] | None) -> Shape:
        return Shape({"type": types, "allOf": [self._unknown]}) if types else self._unknown

    def _kinds(self, shape: Shape) -> frozenset[str]:
        """Its types, with times told apart from text."""
        if shape is self._time or shape is self._span:
            return frozenset({"timestamp" if shape is self._time else "duration"})
        types = shape.types
        own = (self._time, self._span, self._unknown)
        return types | _TIMES if "string" in types and any(map(shape.includes, own)) else types

    def _fault(self, message: str) -> None:
        self.problems[message] = True


def _is_amount(shape: Shape) -> bool:
    return shape.format == "decimal" and shape.types <= {"string", "null"}


def _is_written(shape: Shape) -> bool:
    """Whether it can only be text that the author wrote out."""
    return bool(shape.written) and shape.texts == frozenset(shape.written)
