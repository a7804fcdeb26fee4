"""What a pipeline's file says that its author most likely did not mean. These are only notes."""

from collections.abc import Iterable, Iterator

from msgspec import UNSET

from cordis_harness.expressions.expression import (
    Expression,
    Literal,
    Template,
    expressions_in,
    parts_of,
)
from cordis_harness.expressions.paths import BUILT_IN_NAMES, CLAIMS, Path, Root
from cordis_harness.expressions.syntax import Apply, Constant, Tree, children, walk
from cordis_harness.pipelines import literals
from cordis_harness.pipelines.model import Node, Pipeline
from cordis_harness.pipelines.shapes import Shape
from cordis_harness.policies.fallback import fixed_value
from cordis_protocol import json_codec
from cordis_protocol.findings import Finding, Place
from cordis_protocol.names import near_miss, shorten

_USUAL_CONTEXT = ("user_id", "user_intent", "required_output_format")
_ARITHMETIC = ("_+_", "_-_", "_*_", "_/_", "-_")


def slips(pipeline: Pipeline, context_fields: Iterable[str]) -> Iterator[Finding]:
    """`context_fields` are those that the contracts name."""
    search = _Search(pipeline, context_fields)
    found = [slip for node in pipeline.nodes.values() for slip in _in_node(node)]
    for start, template in pipeline.templates():
        for place, part in parts_of(template, start):
            found += [(place, message) for message in search.in_part(part, place) if message]
    for place, message in dict.fromkeys(found):
        yield pipeline.file.finding(place, message, is_fault=False)


class _Search:
    def __init__(self, pipeline: Pipeline, context_fields: Iterable[str]) -> None:
        self._pipeline = pipeline
        self._context = {*context_fields, *CLAIMS, *_USUAL_CONTEXT}
        self._context.update(pipeline.settings.required_context_fields)
        for node in pipeline.nodes.values():
            self._context.update(node.settings.required_context_fields)
            self._context.update(node.settings.context_token_fields)
        self._inputs = set(Shape.of(pipeline.input.input).fields if pipeline.input else ())
        self._inputs.update(
            str(p.steps[0]) for p in pipeline.paths() if p.root is Root.INPUT and p.steps
        )

    def in_part(self, part: Template, place: Place) -> Iterator[str | None]:
        match part:
            case Expression():
                yield from (self._in_path(read.path, part.text) for read in part.reads)
                if part.computed:
                    yield from self._in_texts(part, part.computed.tree)
                    yield from _in_divisions(part.computed.tree)
            case Literal(str(text)):
                yield literals.advice_on(text, place[-1], self._pipeline.nodes, self._inputs)
            case Literal(None) if self._pipeline.file.is_blank(place):
                yield (
                    "it has no value, so null is sent; write `null` if that is meant. "
                    "Inside {...}, text with a comma needs quotes"
                )
            case dict() if len(part) == 1:
                misspelt = (key for key in part if near_miss(key, ["$expr"]))
                yield from (f"{key!r} is sent as a key; did you mean '$expr'?" for key in misspelt)

    def _in_texts(self, expression: Expression, tree: Tree) -> Iterator[str]:
        if isinstance(tree, Constant):  # the way to say that text is meant
            return
        texts = [
            t.text.decode() for t in walk(tree) if isinstance(t, Constant) and t.type == "string"
        ]
        for found in filter(None, map(literals.PLACEHOLDER.search, texts)):
            if found[0].startswith("$."):
                yield f"{shorten(found[0], 60)!r} is in quotes, so it is text and is not looked up"
        for path in (read.path for read in expression.reads if read.path.root is Root.STATUS):
            always_answers = self._pipeline.nodes[path.node].fixed_values
            if always_answers and "error" in texts and "fallback" not in texts:
                yield f"{path.node!r} has a fallback, so after an error its status is 'fallback'"

    def _in_path(self, path: Path, text: str) -> str | None:
        name, *rest = path.steps or [""]
        if path.root is Root.CONTEXT and (meant := near_miss(str(name), self._context)):
            return (
                f"nothing names the context field {name!r}; did you mean {meant!r}? "
                "If not, list it in the node's `context_token_fields`"
            )
        is_spelt_out = f"$.input.{name}" in text or self._pipeline.input
        if path.root is not Root.INPUT or not name or is_spelt_out:
            return None
        advice = None
        if name == "item":
            advice = "only a node with `for_each` has an item"
        elif rest and name in literals.FOREIGN_ROOTS:
            advice = "the input is `$.FIELD`, and a node's result is `$.NODE.output`"
        elif rest and (meant := near_miss(str(name), [*self._pipeline.nodes, *BUILT_IN_NAMES])):
            is_like_a_node = rest[0] in ("status", "outputs", "result")
            advice = (
                f"did you mean {meant!r}?" if is_like_a_node or meant in BUILT_IN_NAMES else None
            )
        field = f"`$.{name}` is read as a field of the input (for that, write `$.input.{name}`)"
        return advice and f"{field}; {advice}"


def _in_node(node: Node) -> Iterator[tuple[Place, str]]:
    mapped = list(expressions_in(node.mapping))
    if node.for_each is not None and mapped and not any(one.reads_item for one in mapped):
        yield (*node.place, "input_mapping"), "nothing reads `$.item`, so every call is the same"
    steps = node.settings.fallback_strategy
    for index, value in enumerate(map(fixed_value, steps)):
        if value is not UNSET:
            place = (*node.place, "fallback_strategy", index)
            if literals.PLACEHOLDER.search(json_codec.encode(value).decode()):
                yield place, "a fallback's value is fixed; an expression in it stays text"
            if steps[index + 1 :]:
                yield place, "this always answers, so the steps after it are never tried"
            return


def _in_divisions(tree: Tree) -> Iterator[str]:
    match tree:
        case Apply("int" | "floor", (Apply("_/_"),)):
            return
        case Apply("_/_") if not _is_fraction(tree):
            yield (
                "whole numbers divide to a whole number, so 5 / 2 is 2; "
                "write `x / 2.0` or `double(x) / y`, or `int(x / y)` if that is meant"
            )
    for child in children(tree):
        yield from _in_divisions(child)


def _is_fraction(tree: Tree) -> bool:
    if isinstance(tree, Apply) and tree.function in _ARITHMETIC:
        return any(map(_is_fraction, tree.arguments))
    is_converted = isinstance(tree, Apply) and tree.function == "double"
    return is_converted or (isinstance(tree, Constant) and tree.type == "number")
