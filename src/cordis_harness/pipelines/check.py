"""Checks a pipeline against the contracts of what its nodes call."""

import contextlib
from collections.abc import Container, Mapping
from typing import Any

from msgspec import UNSET

from cordis_harness.config.policy import FallbackStep
from cordis_harness.core.target import Target
from cordis_harness.expressions.expression import Expression, Literal, Template, expressions_in
from cordis_harness.expressions.paths import Path, Root, json_type
from cordis_harness.pipelines.model import Node, Pipeline
from cordis_harness.pipelines.shapes import ANYTHING, Shape, UndeclaredError, named
from cordis_protocol import rpc
from cordis_protocol.findings import Finding, Place
from cordis_protocol.names import did_you_mean, shorten
from cordis_protocol.schema import Schema, SchemaError

_NEEDED_FOR_FIELDS = ("properties", "$defs")


class Check:
    """`targets` and `results` are by node id, and lack the nodes whose contract is unknown."""

    def __init__(
        self,
        pipeline: Pipeline,
        targets: Mapping[str, Target],
        results: Mapping[str, Shape],
        coercing: Container[str],
    ) -> None:
        self.findings: list[Finding] = []
        # Plain paths to a declared field. If that is absent in a run, it was optional.
        self.declared: set[Expression] = set()
        self._pipeline = pipeline
        self._results = results
        self._item = ANYTHING
        for node in pipeline.nodes.values():
            target = targets.get(node.id)
            self._check_node(node, target, coerces=bool(target and target.plugin in coercing))
        self._check_reads(pipeline.output)
        self.result = self._shape(pipeline.output)

    def _report(self, place: Place, message: str, *, is_fault: bool = True) -> None:
        self.findings.append(self._pipeline.file.finding(place, message, is_fault=is_fault))

    def _check_node(self, node: Node, target: Target | None, *, coerces: bool) -> None:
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
        place = (*node.place, "input_mapping")
        self._check_fit(
            node.mapping, Shape.of(target.method.input.source), place, target.id, coerces=coerces
        )
        if isinstance(node.mapping, dict) and not coerces:
            self._check_literals(node.mapping, target, place)
        for index, step in enumerate(node.settings.fallback_strategy):
            if isinstance(step, FallbackStep):
                self._check_fallback(step, node, target, (*node.place, "fallback_strategy", index))

    def _check_reads(self, template: Template) -> None:
        for expression in expressions_in(template):
            expected = expression.computed.expected_types() if expression.computed else {}
            for read in expression.reads:
                try:
                    shape = self._at(read.path)
                except UndeclaredError as error:
                    problem = f"{self._source_of(read.path)} {error}"
                else:
                    by_name = all(isinstance(step, str) for step in read.path.steps)
                    if expression.path and by_name and shape is not ANYTHING:
                        self.declared.add(expression)
                    wanted = {"array", "string", "object"} if read.wanted == "size" else set()
                    if read.wanted == "value" and read in expected:
                        wanted = set(Shape({"type": expected[read]}).types)
                    if not wanted or shape.types & wanted:
                        continue
                    problem = f"{named(shape.types)} is used as {named(frozenset(wanted))}"
                self._report(expression.place, f"`{shorten(expression.text, 100)}`: {problem}")

    def _source_of(self, path: Path) -> str:
        if path.root is Root.INPUT:
            return "`input_schema`"
        return f"the output schema of {path.node!r}" if path.node else "the schema of the items"

    def _at(self, path: Path) -> Shape:
        """Raises UndeclaredError."""
        shape = ANYTHING
        if path.root is Root.OUTPUT:
            shape = self._results.get(path.node, ANYTHING)
            if self._pipeline.nodes[path.node].for_each is not None:
                shape = Shape({"type": "array", "items": shape})
        elif path.root is Root.INPUT and self._pipeline.input:
            shape = Shape.of(self._pipeline.input.input.source)
        elif path.root is Root.ITEM:
            shape = self._item
        elif path.root in (Root.STATUS, Root.NOW):
            shape = Shape({"type": "string"})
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
        if template.path:
            with contextlib.suppress(UndeclaredError):  # reported with the other reads
                return self._at(template.path)
        kind = template.computed and template.computed.result_type
        return Shape({"type": kind}) if kind else ANYTHING

    def _check_fit(
        self, template: Template, wanted: Shape, place: Place, taker: str, *, coerces: bool = False
    ) -> None:
        given = self._shape(template)
        if coerces and "string" in given.types:
            return
        if not given.types & wanted.types:
            self._report(
                place, f"this has {named(given.types)}; {taker} takes {named(wanted.types)}"
            )
        elif isinstance(template, dict):
            self._check_keys(template, wanted, place, taker)
            for key, part in template.items():
                if field := wanted.declared(key):
                    self._check_fit(part, field, (*place, key), taker, coerces=coerces)
        elif isinstance(template, list) and (items := wanted.declared(0)):
            for index, item in enumerate(template):
                self._check_fit(item, items, (*place, index), taker, coerces=coerces)
        elif not coerces:
            have, want = ((shape.declared(0) or ANYTHING).types for shape in (given, wanted))
            if have and want and not have & want:
                self._report(place, f"its items have {named(have)}; {taker} takes {named(want)}")

    def _check_keys(
        self, given: dict[str, Template], wanted: Shape, place: Place, taker: str
    ) -> None:
        fields = wanted.fields
        unused = [name for name in fields if name not in given]
        for key in given:
            if key not in fields and key not in rpc.META_PARAMS:
                hint = did_you_mean(key, unused)
                if hint or wanted.is_closed:
                    message = f"{taker} has no param {key!r}{hint}"
                    self._report((*place, key), message, is_fault=wanted.is_closed)
        for name in dict.fromkeys(wanted.required):
            if name not in given:
                self._report(place, f"{taker} requires {name!r}, which is not mapped")

    def _check_literals(self, mapping: dict[str, Template], target: Target, place: Place) -> None:
        """Limits, patterns and enums, for the params that are the same in every run."""
        literals = {key: part.value for key, part in mapping.items() if isinstance(part, Literal)}
        source: dict[str, Any] = target.method.input.normal
        with contextlib.suppress(SchemaError):  # its fields refer to other parts of it
            schema = Schema({k: source[k] for k in _NEEDED_FOR_FIELDS if k in source and literals})
            for key, value in literals.items():
                if (problem := schema.problem({key: value})) and problem.keyword != "type":
                    self._report((*place, key), f"{target.id} refuses this; {problem.suggestion}")

    def _check_fallback(self, step: FallbackStep, node: Node, target: Target, place: Place) -> None:
        if step.cache and not target.idempotent:
            message = f"{target.id} is not idempotent, so nothing is cached"
            self._report(place, message, is_fault=False)
        if step.value is UNSET:
            return
        if node.for_each is not None and not isinstance(step.value, list):
            self._report(place, "a node with `for_each` gives a list, so this must be one")
            return
        for value in step.value if node.for_each is not None else [step.value]:
            if problem := target.method.output_problem(value):
                self._report(
                    place, f"this value breaks the output schema of {target.id}: {problem}"
                )
