"""Checks a pipeline against the contracts of what its nodes call."""

import re
from collections.abc import Container, Mapping

from msgspec import UNSET

from cordis_harness.catalog.review import HOW_TO_REPEAT
from cordis_harness.config.policy import FallbackStep
from cordis_harness.core.target import Target
from cordis_harness.expressions.expression import Expression, Literal, Template, expressions_in
from cordis_harness.expressions.paths import CLAIMS, STATUSES, Path, Root, json_type
from cordis_harness.expressions.source import Read
from cordis_harness.pipelines.inference import Inference
from cordis_harness.pipelines.model import Node, Pipeline
from cordis_harness.pipelines.shapes import ANYTHING, Shape, UndeclaredError, named
from cordis_protocol import rpc
from cordis_protocol.findings import Finding, Place
from cordis_protocol.names import did_you_mean, near_miss, shorten

_TEXT = {"type": "string"}
_CLAIM_TYPES = {"exp": {"type": "integer"}, "intent_trace": {"type": "array", "items": _TEXT}}
# A value of each format, and how to make the other one from it.
_TIMES = {
    "date-time": ("2027-03-01T00:00:00Z", "for its date, write `string(x).substring(0, 10)`"),
    "date": ("2027-03-01", 'for the start of that day, write `x + "T00:00:00Z"`'),
}
_FIXED_SHAPES = {
    Root.STATUS: Shape({"type": "string", "enum": list(STATUSES)}),
    Root.NOW: Shape(_TEXT | {"format": "date-time"}),
    Root.CLAIM: Shape({"properties": dict.fromkeys(CLAIMS, _TEXT) | _CLAIM_TYPES}),
}


class Check:
    """`targets` and `results` are by node id, and lack the nodes whose contract is unknown."""

    def __init__(
        self,
        pipeline: Pipeline,
        targets: Mapping[str, Target],
        backups: Mapping[str, list[Target]],
        results: Mapping[str, Shape],
        coercing: Container[str],
    ) -> None:
        self.findings: list[Finding] = []
        # Plain paths to a declared field. If that is absent in a run, it was optional.
        self.declared: set[Expression] = set()
        self._pipeline = pipeline
        self._results = results
        self._item = ANYTHING
        self._shapes: dict[Expression, Shape] = {}
        self._coercing = coercing
        for node in pipeline.nodes.values():
            self._check_node(node, targets.get(node.id))
            for backup in backups.get(node.id, ()):
                self._check_backup(node, backup)
        self._check_reads(pipeline.output)
        self.result = self._shape(pipeline.output)
        self._check_defaults()

    def _report(self, place: Place, message: str, *, is_fault: bool = True) -> None:
        self.findings.append(self._pipeline.file.finding(place, message, is_fault=is_fault))

    def _check_defaults(self) -> None:
        declared = Shape.of(self._pipeline.input.input) if self._pipeline.input else ANYTHING
        texts = " ".join(
            e.text for node in self._pipeline.nodes.values() for e in node.expressions()
        )
        for name in declared.fields:
            field = declared.certain(name)
            is_guarded = f"has($.{name})" in texts or f"has($.input.{name})" in texts
            if field and field.keyword("default") is not None and not is_guarded:
                message = f"a `default` is not filled in; write `has($.{name}) ? $.{name} : ...`"
                self._report(("input_schema", "properties", name), message, is_fault=False)

    def _check_node(self, node: Node, target: Target | None) -> None:
        self._item = ANYTHING
        for key, wanted in (("condition", "boolean"), ("for_each", "array")):
            if (template := getattr(node, key)) is not None:
                self._check_reads(template)
                self._check_fit(template, Shape({"type": wanted}), (*node.place, key), f"`{key}`")
        if node.for_each is not None:
            self._item = self._shape(node.for_each).declared(0) or ANYTHING
        self._check_reads(node.mapping)
        if target is None:
            return
        self._check_params(node, target, target.id)
        for index, step in enumerate(node.settings.fallback_strategy):
            if isinstance(step, FallbackStep):
                self._check_fallback(step, node, target, (*node.place, "fallback_strategy", index))

    def _check_params(self, node: Node, target: Target, taker: str) -> None:
        place, params = (*node.place, "input_mapping"), Shape.of(target.input)
        for name in target.curation.fixed:
            if isinstance(node.mapping, dict) and name in node.mapping:
                message = f"this is not used, as {name!r} is `fixed` for {taker}"
                self._report((*place, name), message, is_fault=False)
        coerces = target.plugin in self._coercing
        self._check_fit(node.mapping, params, place, taker, coerces=coerces)
        if not coerces:
            self._check_literals(node.mapping, params, place, taker)

    def _check_backup(self, node: Node, backup: Target) -> None:
        """It gets the node's params, and may well ignore some."""
        before = len(self.findings)
        self._check_params(node, backup, f"the backup {backup.id}")
        self.findings[before:] = [f for f in self.findings[before:] if f.is_fault]

    def _check_reads(self, template: Template) -> None:
        for expression in expressions_in(template):
            problems: dict[str, bool] = {}
            if expression.computed:
                variables = {
                    name: self._read(read, problems)
                    for name, read in expression.computed.variables.items()
                }
                inference = Inference(expression.computed.tree, variables)
                shape, problems = inference.result, problems | inference.problems
            else:
                (read,) = expression.reads
                shape = self._read(read, problems, as_declared=True)
                if shape is not ANYTHING and all(isinstance(s, str) for s in read.path.steps):
                    self.declared.add(expression)
            self._shapes[expression] = shape
            for problem, is_fault in problems.items():
                message = f"`{shorten(expression.text, 100)}`: {problem}"
                self._report(expression.place, message, is_fault=is_fault)

    def _read(self, read: Read, problems: dict[str, bool], *, as_declared: bool = False) -> Shape:
        path = read.path
        try:
            shape = self._at(path)
        except UndeclaredError as error:
            problems[f"{self._source_of(path)} {error}"] = True
            shape = ANYTHING
        if path.root is Root.OUTPUT and not path.steps and not as_declared:
            # An expression may ask whether it is the node's fallback.
            fixed = set(map(json_type, self._pipeline.nodes[path.node].fixed_values)) - shape.types
            shape = Shape({"anyOf": [shape, {"type": sorted(fixed)}]}) if fixed else shape
        if read.wanted == "size" and not shape.types & {"array", "string", "object"}:
            problems[f"{named(shape.types)} has no size"] = True
        kind = {"size": "integer", "presence": "boolean"}.get(read.wanted)
        return Shape({"type": kind}) if kind else shape

    def _source_of(self, path: Path) -> str:
        if path.root is Root.INPUT:
            return "`input_schema`"
        if path.root is Root.CLAIM:
            return "the token"
        return f"the output schema of {path.node!r}" if path.node else "the schema of the items"

    def _at(self, path: Path) -> Shape:
        """Raises UndeclaredError."""
        shape = _FIXED_SHAPES.get(path.root, ANYTHING)
        if path.root is Root.OUTPUT:
            shape = self._results.get(path.node, ANYTHING)
            if self._pipeline.nodes[path.node].for_each is not None:
                shape = Shape({"type": "array", "items": shape})
        elif path.root is Root.INPUT and self._pipeline.input:
            shape = Shape.of(self._pipeline.input.input)
        elif path.root is Root.ITEM:
            shape = self._item
        for step in path.steps:
            shape = shape.member(step)
        return shape

    def _shape(self, template: Template) -> Shape:
        """Of the value that it gives."""
        if isinstance(template, dict):
            fields = {key: self._shape(part) for key, part in template.items()}
            return Shape({"type": "object", "properties": fields})
        if isinstance(template, list):
            items = {"anyOf": [self._shape(item) for item in template]} if template else {}
            return Shape({"type": "array", "items": items})
        if isinstance(template, Literal):
            return Shape({"type": json_type(template.value)})
        return self._shapes[template]

    def _check_fit(
        self, template: Template, wanted: Shape, place: Place, taker: str, *, coerces: bool = False
    ) -> None:
        given = self._shape(template)
        if coerces and "string" in given.types:
            return
        if not given.types & wanted.types:
            message = f"this has {named(given.types)}; {taker} takes {named(wanted.types)}"
            if wanted.types == {"boolean"} and isinstance(template, Expression):
                message += "; compare it, or ask `has(...)`"
            self._report(place, message)
        elif isinstance(template, Expression) and given.texts and wanted.texts:
            self._check_texts(template, given, wanted, taker)
        elif given.format in _TIMES and wanted.format in _TIMES.keys() - {given.format}:
            sample, advice = _TIMES[given.format]
            if (schema := wanted.validator()) and not schema.accepts(sample):
                message = f"this is a {given.format}; {taker} takes a {wanted.format}; {advice}"
                self._report(place, message)
        elif isinstance(template, dict):
            self._check_keys(template, wanted, place, taker)
            for key, part in template.items():
                if field := wanted.declared(key):
                    self._check_fit(part, field, (*place, key), taker, coerces=coerces)
                    if key not in wanted.required:
                        self._check_optional(part, key)
        elif isinstance(template, list) and (items := wanted.declared(0)):
            for index, item in enumerate(template):
                self._check_fit(item, items, (*place, index), taker, coerces=coerces)
        elif not coerces:
            have, want = ((shape.declared(0) or ANYTHING).types for shape in (given, wanted))
            if have and want and not have & want:
                self._report(place, f"its items have {named(have)}; {taker} takes {named(want)}")

    def _check_optional(self, source: Template, param: str) -> None:
        """A misspelt field of an undeclared input would just leave its param out, in every run."""
        if isinstance(source, Expression) and source.path and not self._pipeline.input:
            name = source.text.removeprefix("$.")
            if name.isidentifier() and near_miss(name, [param]):
                message = f"did you mean `$.{param}`? If not, write `$.input.{name}`"
                self._report(source.place, message, is_fault=False)

    def _check_texts(self, source: Expression, given: Shape, wanted: Shape, taker: str) -> None:
        texts = sorted(given.texts or ())
        refusals = {text: problem for text in texts if (problem := wanted.refusal_of(text))}
        for text, problem in refusals.items():
            # Of an enum, a condition may keep a value from here, unless it is just misspelt.
            is_fault = text in given.written or len(refusals) == len(texts)
            if is_fault or near_miss(text, (wanted.texts or frozenset()) - set(texts)):
                self._report(source.place, f"{taker} refuses this: {problem}", is_fault=is_fault)
                return

    def _check_keys(
        self, given: dict[str, Template], wanted: Shape, place: Place, taker: str
    ) -> None:
        fields = wanted.fields
        unused = [name for name in fields if name not in given]
        for key in given:
            if key not in fields and key not in rpc.META_PARAMS:
                hint = did_you_mean(key, unused)
                if hint or wanted.is_closed or not wanted.may_have(key):
                    message = f"{taker} has no param {key!r}{hint}"
                    self._report((*place, key), message, is_fault=wanted.is_closed)
        for name in dict.fromkeys(wanted.required):
            if name not in given:
                self._report(place, f"{taker} requires {name!r}, which is not mapped")

    def _check_literals(self, template: Template, shape: Shape, place: Place, taker: str) -> None:
        """Limits, patterns and enums, for the params that are the same in every run."""
        if isinstance(template, Literal) and json_type(template.value) in shape.types:
            schema = shape.validator()
            if schema and (problem := schema.problem(template.value)):
                advice = shape.refusal_of(template.value) if type(template.value) is str else None
                self._report(place, f"{taker} refuses this; {advice or problem.suggestion}")
            elif shape.keyword("contentEncoding") == "base64" and _is_plain_text(template.value):
                message = f"{taker} takes base64 here; for a file, map a field of the input"
                self._report(place, message, is_fault=False)
        elif isinstance(template, dict | list):
            for key, part in (
                template.items() if isinstance(template, dict) else enumerate(template)
            ):
                if within := shape.certain(key):
                    self._check_literals(part, within, (*place, key), taker)

    def _check_fallback(self, step: FallbackStep, node: Node, target: Target, place: Place) -> None:
        if step.cache and not target.idempotent:
            message = f"{target.id} is not idempotent, so nothing is cached; {HOW_TO_REPEAT}"
            self._report(place, message, is_fault=False)
        if step.value is UNSET or node.id not in self._results:
            return
        if node.for_each is not None and not isinstance(step.value, list):
            self._report(place, "a node with `for_each` gives a list, so this must be one")
            return
        for value in step.value if node.for_each is not None else [step.value]:
            if problem := target.method.output_problem(value):
                self._report(
                    place, f"this value breaks the output schema of {target.id}: {problem}"
                )


def _is_plain_text(value: object) -> bool:
    return isinstance(value, str) and not re.fullmatch(r"[A-Za-z0-9+/\n]*={0,2}\n?", value)
