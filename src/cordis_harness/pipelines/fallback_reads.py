"""Finds reads of a node's output that its own fixed fallback cannot answer."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

from cordis_harness.expressions.expression import Expression, expressions_in, parts_of
from cordis_harness.expressions.paths import AbsentError, ExpressionError, Root, Scope
from cordis_harness.expressions.source import Read
from cordis_harness.pipelines.model import Node, Pipeline
from cordis_harness.pipelines.shapes import Shape
from cordis_protocol import json_codec
from cordis_protocol.findings import Finding
from cordis_protocol.names import shorten


def unanswered_reads(
    pipeline: Pipeline, takes: Mapping[str, Shape], declared: Container[Expression]
) -> Iterator[Finding]:
    """`takes` has the params of each node whose contract is known."""
    for source in pipeline.nodes.values():
        for value in source.fixed_values[:1] if source.id in takes else ():
            for reader, expression, is_needed in _readers(pipeline, source, takes, declared):
                if not any(_fails(r, source, value, is_needed) for r in expression.reads):
                    continue
                message = (
                    f"`{shorten(expression.text, 100)}` fails whenever {source.id!r} falls back to "
                    f"{shorten(json_codec.encode(value).decode(), 40)}; give that node "
                    "`fallback_strategy: {value: ...}` with this field, or ask first whether "
                    f'`$.{source.id}.status == "success"`'
                )
                is_certain = not (expression.computed and expression.computed.is_lazy)
                is_covered = reader and any(
                    later.settings.fallback_strategy for later in _linked(reader, "then")
                )
                yield pipeline.file.finding(
                    expression.place, message, is_fault=is_certain and not is_covered
                )


def _readers(
    pipeline: Pipeline, source: Node, takes: Mapping[str, Shape], declared: Container[Expression]
) -> Iterator[tuple[Node | None, Expression, bool]]:
    """Each expression that nothing guards, and whether an absent value makes it fail."""
    for node in source.then:
        guards = [earlier.condition for earlier in _linked(node, "waits_for")]
        if node.settings.fallback_strategy or any(_asks(g, source) for g in guards):
            continue
        if node.condition:
            yield node, node.condition, True
        for expression in expressions_in(node.for_each):
            if not _asks(expression, source):
                yield node, expression, expression not in declared
        for keys, part in parts_of(node.mapping, ()) if node.id in takes else ():
            if isinstance(part, Expression) and not _asks(part, source):
                holder: Shape | None = takes[node.id]
                for key in keys[:-1]:
                    holder = holder and holder.declared(key)
                is_required = bool(holder and keys and keys[-1] in holder.required)
                yield node, part, is_required or bool(part.computed)
    for expression in expressions_in(pipeline.output):
        if not _asks(expression, source):
            yield None, expression, expression not in declared


def _asks(expression: Expression | None, source: Node) -> bool:
    """Whether it can tell that the node fell back."""
    return any(
        read.path.node == source.id and (read.wanted == "presence" or not read.path.steps)
        for read in (expression.reads if expression else ())
    )


def _fails(read: Read, source: Node, value: Any, is_needed: bool) -> bool:
    if read.path.root is not Root.OUTPUT or read.path.node != source.id:
        return False
    try:
        read.get(Scope({}, {}, {source.id: value}))
    except ExpressionError as error:
        return is_needed or not isinstance(error, AbsentError)
    return False


def _linked(node: Node, direction: str) -> list[Node]:
    """The node, and all those after it (`then`) or before it (`waits_for`)."""
    found, seen = [node], {node}
    for one in found:
        found += [other for other in getattr(one, direction) if other not in seen]
        seen.update(getattr(one, direction))
    return found
