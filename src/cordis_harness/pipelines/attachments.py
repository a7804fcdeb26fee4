"""Content blocks, such as pictures, go with a node's output wherever that is passed on whole."""

from collections.abc import Iterable, Mapping

from cordis_harness.core import content
from cordis_harness.core.call import Reply
from cordis_harness.expressions.expression import Expression, Template, expressions_in
from cordis_harness.expressions.paths import Root


def of_run(reply: Reply, output: Template, by_node: Mapping[str, Reply]) -> Reply:
    """A run's reply, with the blocks of the nodes whose whole output it holds."""
    paths = (expression.path for expression in expressions_in(output))
    whole = {p.node: None for p in paths if p and p.root is Root.OUTPUT and not p.steps}
    parts = [by_node[node] for node in whole if node in by_node]
    if parts and isinstance(output, Expression):
        return reply.replace(content=parts[0].content, result_meta=parts[0].result_meta)
    return gathered(reply, parts)


def gathered(reply: Reply, parts: Iterable[Reply]) -> Reply:
    """A reply whose value is made of the parts' values, with whatever else they said."""
    more = [block for part in parts for block in content.beyond(part.content, part.value)]
    return reply.replace(content=[content.block_of(reply.value), *more]) if more else reply
