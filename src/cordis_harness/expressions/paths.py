"""A `$` path: what it names, and looking it up in a run."""

import datetime
import enum
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from cordis_protocol.names import did_you_mean, shorten
from cordis_protocol.token import ISSUED_CLAIMS

BUILT_IN_NAMES = ("input", "context", "now", "item")
# Under `$.context`, these are the gateway's own, whatever the caller sent.
CLAIMS = ISSUED_CLAIMS
JSON_TYPES = frozenset(("null", "boolean", "integer", "number", "string", "array", "object"))
STATUSES = ("success", "fallback", "skipped", "error")
Step = str | int


class ExpressionError(Exception):
    """An expression's error. The message quotes neither a value nor the expression."""


class AbsentError(ExpressionError):
    """The path leads to nothing in this run's data."""


class NoOutputError(ExpressionError):
    def __init__(self, node: str) -> None:
        super().__init__(f"the node {node!r} has no output")
        self.node = node


class Root(enum.Enum):
    INPUT = enum.auto()
    CONTEXT = enum.auto()
    CLAIM = enum.auto()
    NOW = enum.auto()
    ITEM = enum.auto()
    OUTPUT = enum.auto()
    STATUS = enum.auto()
    HTTP = enum.auto()


@dataclass(frozen=True, slots=True)
class Names:
    """What the name after `$.` may be, besides a field of the input."""

    nodes: Collection[str] = ()
    item: bool = False
    only: Collection[str] = ()  # if given, the input's fields, and no other name but `now`


class Scope(msgspec.Struct):
    input: dict[str, Any]
    context: dict[str, Any]
    outputs: dict[str, Any] = {}  # not of skipped or failed nodes
    statuses: dict[str, str] = {}
    http: dict[str, Any] = {}  # of the nodes that an HTTP service answered
    item: Any = None
    claims: dict[str, Any] | None = None
    now: Callable[[], str] | None = None  # in place of the clock
    spent: int = 0  # by expressions on large values, in the units of `cost`


def current_time() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


@dataclass(frozen=True, slots=True)
class Path:
    root: Root
    steps: tuple[Step, ...] = ()
    node: str = ""

    @classmethod
    def of(cls, steps: Sequence[Step], names: Names) -> "Path":
        if not steps or isinstance(steps[0], int):
            raise ExpressionError("`$` needs a name after it; the whole input is `$.input`")
        name, rest = steps[0], tuple(steps[1:])
        if names.only and name != "now":
            if name not in names.only:
                known = ", ".join(f"`$.{one}`" for one in names.only)
                raise ExpressionError(f"there is no `$.{name}` here, only {known} and `$.now`")
            return cls(Root.INPUT, (name, *rest))
        if name in BUILT_IN_NAMES and (name != "item" or names.item):
            if name == "now" and rest:
                raise ExpressionError("`$.now` is a timestamp, and has no fields")
            is_claim = name == "context" and rest and rest[0] in CLAIMS
            return cls(Root.CLAIM if is_claim else Root[name.upper()], rest)
        if name in names.nodes:
            if rest == ("status",):
                return cls(Root.STATUS, (), name)
            if rest[:1] == ("http",):
                return cls(Root.HTTP, rest[1:], name)
            if rest[:1] != ("output",):
                raise ExpressionError(
                    f"{name!r} is a node, so write `$.{name}.output` or `$.{name}.status`"
                    f" (the input's field of that name is `$.input.{name}`)"
                )
            return cls(Root.OUTPUT, rest[1:], name)
        if rest[:1] == ("output",):
            raise ExpressionError(f"there is no node {name!r}{did_you_mean(name, names.nodes)}")
        return cls(Root.INPUT, (name, *rest))

    def read(self, scope: Scope) -> Any:
        """The value itself, never a copy."""
        root = self.root
        value: Any
        if root is Root.INPUT:
            value = scope.input
        elif root is Root.OUTPUT:
            if self.node not in scope.outputs:
                raise NoOutputError(self.node)
            value = scope.outputs[self.node]
        elif root is Root.ITEM:
            value = scope.item
        elif root is Root.CONTEXT:
            value = scope.context
        elif root is Root.CLAIM:
            value = scope.claims
        elif root is Root.STATUS:
            return scope.statuses[self.node]
        elif root is Root.HTTP:
            if self.node not in scope.outputs:
                raise NoOutputError(self.node)
            value = scope.http.get(self.node)
        else:
            return (scope.now or current_time)()
        for step in self.steps:
            value = value[step] if type(value) is dict and step in value else _other(value, step)
        return value


def json_type(value: Any) -> str:
    types = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer"}
    return "null" if value is None else types.get(type(value), "number")


def _other(value: Any, step: Step) -> Any:
    """Any step but the usual one, to a field that is there."""
    kind = type(value)
    if step == "length" and kind in (list, str):
        return len(value)
    if isinstance(step, int):
        if kind is list and step < len(value):
            return value[step]
        missing, fits = f"item {step}", kind is list
    else:
        missing, fits = f"field {shorten(step)!r}", kind is dict
    if fits or value is None:
        raise AbsentError(f"there is no {missing}")
    raise ExpressionError(f"a value of type {json_type(value)} has no {missing}")
