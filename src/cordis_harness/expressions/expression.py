"""One expression, and a mapping that mixes expressions with literals."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from cordis_harness.core.failure import Failure
from cordis_harness.expressions import source
from cordis_harness.expressions.computed import Computed
from cordis_harness.expressions.paths import (
    AbsentError,
    ExpressionError,
    Names,
    NoOutputError,
    Root,
    Scope,
)
from cordis_protocol.findings import Place
from cordis_protocol.names import shorten

MAX_LENGTH = 2000  # characters


class Expression:
    """A compiled expression, and its `place` in a file. Raises ExpressionError for bad `text`."""

    def __init__(self, text: str, names: Names, place: Place = ()) -> None:
        if len(text) > MAX_LENGTH:
            raise ExpressionError(f"an expression may have at most {MAX_LENGTH:,} characters")
        self.text = text.strip()
        self.place = place
        self.path = source.plain_path(self.text, names)
        self.computed = None
        self.evaluate: Callable[[Scope], Any]
        if self.path:
            self.reads = [source.Read(self.path)]
            self.evaluate = self.path.read
        else:
            cel, variables = source.translate(self.text, names)
            self.reads = list(variables.values())
            self.computed = Computed(cel, variables)
            self.evaluate = self.computed.evaluate

    @property
    def reads_item(self) -> bool:
        return any(read.path.root is Root.ITEM for read in self.reads)

    def failure(self, cause: object) -> Failure:
        message = f"The expression `{shorten(self.text)}` failed: {cause}"
        return Failure("invalid_params", message, expression=self.text)


@dataclass(frozen=True, slots=True)
class Literal:
    """A constant in a template. Every run shares it, so nothing may write to it."""

    value: Any


Template = Literal | Expression | dict[str, "Template"] | list["Template"]
# Whether a plain path that leads to nothing just leaves its key out. It gets the keys to there.
MayBeAbsent = Callable[[Expression, tuple[str, ...]], bool]


class LeftOutError(Exception):
    """The value comes from a node with no output, or from an optional field that is absent."""


def compile_template(
    given: Any, names: Names, place: Place, fault: Callable[[Place, str], None]
) -> Template:
    def expression(text: str) -> Template:
        try:
            return Expression(text, names, place)
        except ExpressionError as error:
            fault(place, f"`{shorten(text.strip(), 100)}`: {error}")
            return Literal(None)

    if isinstance(given, str) and given.startswith("$"):
        return Literal(given[1:]) if given.startswith("$$") else expression(given)
    if isinstance(given, dict) and "$expr" in given:
        if len(given) == 1 and isinstance(given["$expr"], str):
            return expression(given["$expr"])
        fault(place, "`$expr` stands alone, and takes an expression in quotes")
        return Literal(None)
    if isinstance(given, dict):
        return {k: compile_template(v, names, (*place, k), fault) for k, v in given.items()}
    if isinstance(given, list):
        return [compile_template(v, names, (*place, i), fault) for i, v in enumerate(given)]
    return Literal(given)


def parts_of(template: Template, place: Place) -> Iterator[tuple[Place, Template]]:
    """The template and all within it, each with its place."""
    yield place, template
    if isinstance(template, dict | list):
        for key, part in template.items() if isinstance(template, dict) else enumerate(template):
            yield from parts_of(part, (*place, key))


def expressions_in(template: Template | None) -> Iterator[Expression]:
    parts = () if template is None else parts_of(template, ())
    return (part for _, part in parts if isinstance(part, Expression))


def but_for_items(template: Template, scope: Scope) -> Template:
    """The template with each expression that does not read `$.item` already evaluated."""
    if isinstance(template, dict):
        return {key: but_for_items(part, scope) for key, part in template.items()}
    if isinstance(template, list):
        return [but_for_items(part, scope) for part in template]
    if isinstance(template, Expression) and template.computed and not template.reads_item:
        with contextlib.suppress(ExpressionError):  # `fill` meets it again, and reports it
            return Literal(template.evaluate(scope))
    return template


def fill(
    template: Template,
    scope: Scope,
    may_be_absent: MayBeAbsent,
    skipped: list[tuple[str, ...]],
    keys: tuple[str, ...] = (),
) -> Any:
    """Evaluates a template, and notes in `skipped` the keys that a skipped node left out.

    Raises Failure or LeftOutError.
    """
    if isinstance(template, Expression):
        try:
            return template.evaluate(scope)
        except NoOutputError:
            skipped.append(keys)
            raise LeftOutError from None
        except ExpressionError as error:
            if template.path and isinstance(error, AbsentError) and may_be_absent(template, keys):
                raise LeftOutError from None
            raise template.failure(error) from None
    if isinstance(template, Literal):
        return template.value
    if isinstance(template, list):  # all of it or none, as a gap would move the later items
        return [fill(item, scope, may_be_absent, skipped, keys) for item in template]
    filled = {}
    for key, part in template.items():
        try:
            filled[key] = fill(part, scope, may_be_absent, skipped, (*keys, key))
        except LeftOutError:
            continue
    return filled
