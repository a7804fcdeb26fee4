"""What a pipeline's file says that its author most likely did not mean. No contract is needed."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from cordis_harness.expressions.expression import Expression, Literal, Template, parts_of
from cordis_harness.expressions.paths import BUILT_IN_NAMES, CLAIMS, Path, Root
from cordis_harness.pipelines.model import Pipeline
from cordis_harness.pipelines.shapes import Shape
from cordis_protocol.findings import Finding, Place
from cordis_protocol.names import shorten
from cordis_protocol.schema_lint import KEYWORDS, placed_slips
from cordis_protocol.subschemas import subschemas

_Slip = tuple[Place, str]

_FOREIGN_ROOTS = ("inputs", "steps", "needs", "tasks", "nodes", "params", "workflow")
_PLACEHOLDER = re.compile(
    r"\$?\{\{.+?\}\}|\{%.+?%\}|\$\{.+?\}|\$\([\w.-]+\.\w+\)|\$(?:\.[^\W\d]|\[['\"])[^\s,;]*"
)
_NAME = re.compile(r"(?<![\w/@.-])(?P<opening>[.{$]?)(?P<name>[^\W\d][\w-]*)(?P<rest>[.\[]\S+)?")
_ALL_NAMES = re.compile(r"[\w-]+(\.[\w-]+|\[\d+\])*")
_IF_MEANT = "If it is meant as text, write {$expr: \"'...'\"}"


def near_miss(name: str, known: Collection[str]) -> str | None:
    """A known name that this one is a letter or two away from."""
    near = difflib.get_close_matches(name, known, n=1, cutoff=0.74)
    return near[0] if near and name not in known and abs(len(name) - len(near[0])) < 3 else None


def slips(pipeline: Pipeline, context_fields: Iterable[str]) -> Iterator[Finding]:
    """`context_fields` are those that the contracts name."""
    search = _Search(pipeline, context_fields)
    yield from _in_input_schema(pipeline)
    for place, template in pipeline.templates():
        for where, message in search.within(template, place):
            yield pipeline.file.finding(where, message, is_fault=False)


class _Search:
    def __init__(self, pipeline: Pipeline, context_fields: Iterable[str]) -> None:
        self._pipeline = pipeline
        self._context = {*context_fields, *CLAIMS, *pipeline.settings.required_context_fields}
        self._context |= {"user_id", "user_intent", "required_output_format"}
        for node in pipeline.nodes.values():
            self._context.update(node.settings.required_context_fields)
            self._context.update(node.settings.context_token_fields)
        self._inputs = set(Shape.of(pipeline.input.input).fields if pipeline.input else ())
        self._inputs.update(
            str(path.steps[0])
            for path in pipeline.paths()
            if path.root is Root.INPUT and path.steps
        )

    def within(self, template: Template, place: Place) -> Iterator[_Slip]:
        for where, part in parts_of(template, place):
            found: Iterable[str | None] = ()
            if isinstance(part, Expression):
                found = (self._in_path(read.path, part.text) for read in part.reads)
            elif isinstance(part, Literal) and isinstance(part.value, str):
                found = [self._in_text(part.value, where[-1])]
            elif isinstance(part, dict) and len(part) == 1:
                misspelt = (key for key in part if near_miss(key, ["$expr"]))
                found = (f"{key!r} is sent as a key; did you mean '$expr'?" for key in misspelt)
            yield from ((where, message) for message in found if message)

    def _in_text(self, text: str, key: str | int) -> str | None:
        if text.startswith("$"):  # it was escaped, so it is meant
            return None
        mention = self._mention(text, key)
        if mention is None:
            return None
        path = "$." + re.sub(r"^[\s{($.]+|[\s})]+$", "", mention)
        is_path = _ALL_NAMES.fullmatch(path[2:]) and not path[2:].startswith(_FOREIGN_ROOTS)
        path = path if is_path else "$.NODE.output.FIELD"
        is_whole = mention == text.strip()
        form = f"`{path}`" if is_whole else f"{{$expr: \"'some text ' + {path}\"}}"
        sent = f"{shorten(mention, 60)!r} is sent as it is written"
        return f"{sent}; for its value, write {form}. {_IF_MEANT}"

    def _mention(self, text: str, key: str | int) -> str | None:
        """The part of a literal that reads like an expression."""
        if found := _PLACEHOLDER.search(text):
            return found[0]
        nodes = self._pipeline.nodes
        for found in _NAME.finditer(text):
            opening, name, rest = found["opening"], found["name"], found["rest"] or ""
            is_whole = found[0] == text.strip()
            is_root = name in BUILT_IN_NAMES or name in self._inputs
            if (
                (name in nodes and re.match(r"\.(outputs?|status|result)\b", rest))
                or (opening and (is_root or name == key) and (is_whole or opening != "."))
                or (opening == "." and is_root and not found.start())
                or (is_whole and rest and (is_root or name in _FOREIGN_ROOTS))
                or (is_whole and (name in self._inputs or name in ("item", key)))
            ):
                return found[0]
        return None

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
        elif rest and name in _FOREIGN_ROOTS:
            advice = "the input is `$.FIELD`, and a node's result is `$.NODE.output`"
        elif rest and (meant := near_miss(str(name), [*self._pipeline.nodes, *BUILT_IN_NAMES])):
            is_like_a_node = rest[0] in ("status", "outputs", "result")
            advice = (
                f"did you mean {meant!r}?" if is_like_a_node or meant in BUILT_IN_NAMES else None
            )
        field = f"`$.{name}` is read as a field of the input (for that, write `$.input.{name}`)"
        return advice and f"{field}; {advice}"


def _in_input_schema(pipeline: Pipeline) -> Iterator[Finding]:
    def finding(steps: Place, message: str, *, is_fault: bool = True) -> Finding:
        return pipeline.file.finding(("input_schema", *steps), message, is_fault=is_fault)

    schema: Any = pipeline.settings.input_schema
    misspelt = dict(placed_slips(schema))
    for steps, message in misspelt.items():
        yield finding(steps, message, is_fault=steps[-1] != "format")  # anyone may coin a format
    for steps, part in subschemas(schema):
        for key in part:
            if key not in KEYWORDS and (*steps, key) not in misspelt and key[:2] != "x-":
                message = "JSON Schema ignores this key; a field goes under `properties`"
                yield finding((*steps, key), message, is_fault=False)
        required, fields = part.get("required"), part.get("properties", {})
        for index, name in enumerate(required) if isinstance(required, list) and fields else ():
            if name not in fields:
                meant = near_miss(name, fields.keys() - set(required or ()))
                message = f"`properties` has no {name!r}"
                message += f"; did you mean {meant!r}?" if meant else ""
                yield finding((*steps, "required", index), message, is_fault=bool(meant))
