"""The tree of a parsed CEL expression.

The library shows it only as a serialized `cel.expr.ParsedExpr`, and ships no class to read that.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

_CONSTANT_TYPES = {1: "null", 2: "boolean", 3: "integer", 4: "integer", 5: "number", 6: "string"}


@dataclass(frozen=True, slots=True)
class Constant:
    type: str | None  # as JSON Schema names it
    text: bytes = b""  # of a whole number, only its sign if that is "-"


@dataclass(frozen=True, slots=True)
class Name:
    name: str


@dataclass(frozen=True, slots=True)
class Apply:
    """A call, with its receiver first. A field, `has`, a list and a map count as calls too."""

    function: str
    arguments: tuple["Tree", ...]
    is_method: bool = False
    field: str = ""  # the one that is read, or asked about


@dataclass(frozen=True, slots=True)
class Loop:
    """A comprehension, which `map`, `filter` and the other macros expand to."""

    variable: str
    over: "Tree"
    accumulator: str
    start: "Tree"
    step: "Tree"
    result: "Tree"


Tree = Constant | Name | Apply | Loop


def read_tree(serialized: bytes) -> Tree:
    parsed = _fields(serialized)[2][0]  # the value of a protobuf Any
    return _tree(_fields(parsed)[2][0])


def walk(tree: Tree) -> Iterator[Tree]:
    yield tree
    for child in children(tree):
        yield from walk(child)


def children(tree: Tree) -> tuple[Tree, ...]:
    if isinstance(tree, Loop):
        return tree.over, tree.start, tree.step, tree.result
    return tree.arguments if isinstance(tree, Apply) else ()


def _tree(message: bytes) -> Tree:
    kind, (body,) = max(_fields(message).items())  # after the id comes one field, of its kind
    own = _fields(body)

    def trees(*numbers: int) -> tuple[Tree, ...]:
        return tuple(_tree(value) for number in numbers for value in own[number])

    def text(number: int) -> str:
        return b"".join(own[number]).decode()

    match kind:
        case 3:
            number, (value,) = next(iter(own.items()))
            return Constant(_CONSTANT_TYPES.get(number), value)
        case 4:
            return Name(text(1))
        case 5:
            return Apply("has" if own[3] else "_._", trees(1), field=text(2))
        case 6:
            return Apply(text(2), trees(1, 3), bool(own[1]))
        case 7:
            return Apply("[_]", trees(1))
        case 8:
            entries = map(_fields, own[2])
            parts = tuple(_tree(part) for entry in entries for part in entry[3] + entry[4])
            return Apply(text(1) or "{_}", parts)
    return Loop(text(1), *trees(2), text(3), *trees(4, 6, 7))  # type: ignore[call-arg,arg-type]


def _fields(message: bytes) -> defaultdict[int, list[bytes]]:
    """A protobuf message's fields by number. Of a number, only a minus is given."""
    fields: defaultdict[int, list[bytes]] = defaultdict(list)
    position = 0

    def varint() -> int:
        nonlocal position
        value = shift = 0
        while True:
            byte = message[position]
            position += 1
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value

    while position < len(message):
        number, wire_type = divmod(varint(), 8)
        size = {1: 8, 5: 4}.get(wire_type) or varint()
        sign = b"-" if size >> 63 else b""
        fields[number].append(message[position : position + size] if wire_type == 2 else sign)
        position += size if wire_type else 0
    return fields
