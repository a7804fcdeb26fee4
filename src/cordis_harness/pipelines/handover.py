"""The part of a nested pipeline's input that is known before its caller's run starts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from cordis_harness.expressions.expression import Expression, Literal, Template
from cordis_harness.expressions.paths import ExpressionError, Path, Root, Scope, Step
from cordis_harness.pipelines.for_each import MAX_ITEMS
from cordis_harness.pipelines.model import Node


@dataclass(frozen=True)
class Known:
    """A run's data, without the fields of its input that are `pending` until it starts."""

    scope: Scope
    pending: frozenset[Step] = frozenset()
    has_claims: bool = True

    def has(self, path: Path) -> bool:
        if path.root is Root.INPUT:
            return path.steps[0] not in self.pending if path.steps else not self.pending
        return path.root is Root.CONTEXT or (path.root is Root.CLAIM and self.has_claims)


@dataclass(frozen=True)
class Handover:
    """What one call of a nested pipeline will get."""

    known: Known
    sources: dict[tuple[Step, ...], Path]  # of a field, or of the whole input

    def source_of(self, path: Path) -> Path | None:
        """Where the outer run's caller gave the value at `path`, if it did."""
        if path.root is not Root.INPUT:
            return path
        for depth in (0, 1):
            if source := self.sources.get(path.steps[:depth]):
                return replace(source, steps=(*source.steps, *path.steps[depth:]))
        return None


def handovers(node: Node, outer: Known) -> Iterator[Handover]:
    """One for each call that the node makes, as far as that is known."""
    items: list[Path | None] = [None]
    if node.for_each is not None:
        path = _source(node.for_each, outer, None)
        listed = _read(path, outer) if path else None
        count = len(listed) if type(listed) is list and len(listed) <= MAX_ITEMS else 0
        items = [replace(path, steps=(*path.steps, n)) for n in range(count)] if path else []
    sources: dict[tuple[Step, ...], Path]
    pending: set[Step]
    for number, item in enumerate(items):
        # What all items share is looked at once, so that the work stays linear in the input.
        shared = None if number else outer
        if whole := _source(node.mapping, shared, item):
            given, sources, pending = _read(whole, outer), {(): whole}, set()
        elif isinstance(node.mapping, dict):
            given, sources, pending = {}, {}, set()
            for key, part in node.mapping.items():
                if isinstance(part, Literal):
                    given[key] = part.value
                elif source := _source(part, shared, item):
                    sources[key,] = source
                    if (value := _read(source, outer)) is not ExpressionError:
                        given[key] = value
                else:
                    pending.add(key)
        else:
            return
        if type(given) is dict:
            scope = Scope(given, outer.scope.context)
            yield Handover(Known(scope, frozenset(pending), has_claims=False), sources)


def _source(template: Template, outer: Known | None, item: Path | None) -> Path | None:
    path = template.path if isinstance(template, Expression) else None
    if path and item and path.root is Root.ITEM:
        return replace(item, steps=(*item.steps, *path.steps))
    return path if path and outer and path.root is not Root.CLAIM and outer.has(path) else None


def _read(path: Path, outer: Known) -> Any:
    try:
        return path.read(outer.scope)
    except ExpressionError:
        return ExpressionError
