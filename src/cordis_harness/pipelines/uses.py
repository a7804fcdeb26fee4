"""Where a pipeline uses what its caller gives, and what the contracts want there."""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, replace

from cordis_harness.core.target import Target
from cordis_harness.expressions.expression import Expression, Template
from cordis_harness.expressions.paths import JSON_TYPES, Path, Root
from cordis_harness.pipelines.model import Node, Pipeline
from cordis_harness.pipelines.shapes import ANYTHING, Shape
from cordis_protocol import rpc

EACH = -1  # as a step: every item of a list
_WHOLE_INPUT = Path(Root.INPUT)


@dataclass(frozen=True)
class Use:
    node: Node | None  # None in `output`
    wanted: Shape  # as a description
    enforced: Shape | None  # what certainly applies
    is_needed: bool = True  # when the expression is evaluated, the value must be there
    is_required_param: bool = False
    path: Path = _WHOLE_INPUT
    expression: Expression | None = None

    @property
    def is_in_condition(self) -> bool:
        return bool(self.node and self.expression is self.node.condition)


def uses_in(
    pipeline: Pipeline, targets: Mapping[str, Target], declared: Container[Expression]
) -> Iterator[Use]:
    """Of the input and the context. A `declared` path may be absent, unless its param may not."""
    for node in pipeline.nodes.values():
        target = targets.get(node.id)
        params = Shape.of(target.input) if target else ANYTHING
        for template, shape in (
            (node.mapping, params),
            (node.condition, Shape({"type": "boolean"})),
            (node.for_each, Shape({"type": "array"})),
        ):
            start = Use(node, shape, shape, is_required_param=template is node.condition)
            yield from _uses(template, start, declared)
    yield from _uses(pipeline.output, Use(None, ANYTHING, None), declared)


def sure_to_run(pipeline: Pipeline, holds: Callable[[Expression], bool]) -> set[Node]:
    """The nodes that nothing skips, given the conditions that are known to hold."""
    sure: set[Node] = set()
    for node in pipeline.order:
        if is_reached(node, sure) and (node.condition is None or holds(node.condition)):
            sure.add(node)
    return sure


def is_reached(node: Node, sure: Container[Node]) -> bool:
    """Whether every node that it reads is sure to run. An edge alone passes no skip on."""
    read = {r.path.node for expression in node.expressions() for r in expression.reads}
    return all(other in sure for other in node.waits_for if other.id in read)


def _uses(template: Template | None, use: Use, declared: Container[Expression]) -> Iterator[Use]:
    if isinstance(template, dict):
        for key, part in template.items():
            yield from _uses(part, _field(use, key), declared)
    elif isinstance(template, list):
        wanted, enforced = use.wanted.declared(0), use.enforced and use.enforced.certain(0)
        for part in template:
            yield from _uses(
                part, replace(use, wanted=wanted or ANYTHING, enforced=enforced), declared
            )
    elif isinstance(template, Expression) and template.path:
        if path := _given(template.path, use.node):
            is_needed = use.is_needed and (use.is_required_param or template not in declared)
            use = replace(use, path=path, expression=template, is_needed=is_needed)
            yield use
            for name in () if path.steps else use.wanted.fields:  # it is passed on whole
                yield replace(_field(use, name), path=replace(path, steps=(name,)))
    elif isinstance(template, Expression) and template.computed:
        expected, workable = template.computed.expected_types(), template.computed.workable_types()
        for read in template.reads:
            if path := _given(read.path, use.node):
                kind = expected.get(read) if read.wanted == "value" else None
                shape = Shape({"type": kind}) if kind else ANYTHING
                enforced = shape
                if not kind and workable[read] and workable[read] != JSON_TYPES:
                    enforced = Shape({"type": sorted(workable[read])})
                is_needed = read.wanted != "presence"
                yield Use(use.node, shape, enforced, is_needed, False, path, template)


def _field(use: Use, key: str) -> Use:
    wanted, is_required = use.wanted.declared(key), key in use.wanted.required
    return replace(
        use,
        wanted=wanted or ANYTHING,
        enforced=use.enforced.certain(key) if use.enforced and key not in rpc.META_PARAMS else None,
        is_needed=use.is_needed and (is_required or not wanted),
        is_required_param=is_required,
    )


def _given(path: Path, node: Node | None) -> Path | None:
    """The path within what the caller gave, if it leads there."""
    if path.root is Root.ITEM and node and isinstance(node.for_each, Expression):
        items = node.for_each.path and _given(node.for_each.path, None)
        return items and replace(items, steps=(*items.steps, EACH, *path.steps))
    return path if path.root in (Root.INPUT, Root.CONTEXT) else None
