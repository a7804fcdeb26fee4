"""Joins pipelines to what their nodes name: plugins' methods, and each other."""

import functools
import math
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from cordis_harness.catalog.index import Index
from cordis_harness.core.call import Call, Reply
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import GATEWAY
from cordis_harness.core.target import IntakeRules, Target
from cordis_harness.expressions.expression import Expression
from cordis_harness.pipelines import input_schema
from cordis_harness.pipelines.check import Check
from cordis_harness.pipelines.model import Node, Pipeline
from cordis_harness.pipelines.shapes import Shape
from cordis_harness.policies.fallback import find_backup, is_backup
from cordis_protocol.contract import Method, MethodSpec
from cordis_protocol.findings import Finding, Place
from cordis_protocol.schema import SchemaError

MAX_NESTING = 16
_ANY_INPUT = {"type": "object"}


@dataclass(eq=False)
class Bound:
    """A pipeline, as it stands with the contracts that are known now."""

    pipeline: Pipeline
    method: Method  # what callers see
    targets: Mapping[str, Target]  # by node id, where the contract is known
    findings: list[Finding]
    faults: list[Finding]  # with those of the pipelines that it calls
    idempotent: bool
    is_checked: bool  # every contract is known, in nested pipelines too
    depth: int
    result: Shape
    declared: Container[Expression]
    made_from: object = None
    calls: frozenset[str] = frozenset()

    @functools.cached_property
    def target(self) -> Target:
        """It can be resolved and read, but not called."""
        settings = self.pipeline.settings
        # A derived schema is only a guess, so it is shown but not enforced.
        enforced = self.method if self.pipeline.input else _method(self.pipeline, _ANY_INPUT)
        rules = IntakeRules((enforced,), (settings.timeout_ms or math.inf) / 1000)
        return Target(
            self.pipeline.id, self.method, _not_served, self.idempotent, "pipeline", rules,
            is_checked=self.is_checked, calls=self.calls,
        )  # fmt: skip


class Binder:
    """`bound` is its result. Each of `earlier` that nothing has changed for is used again."""

    def __init__(
        self,
        pipelines: Mapping[str, Pipeline],
        targets: Iterable[Target],
        *,
        coercing: frozenset[str],
        others_may_appear: bool,
        earlier: Mapping[str, Bound],
    ) -> None:
        # A discovered plugin loses its name to a pipeline.
        methods = [t for t in targets if t.kind != "pipeline" and t.plugin not in pipelines]
        self._pipelines = pipelines
        self._coercing = coercing
        self._may_appear = others_may_appear or any(t.kind == "unknown" for t in methods)
        self._earlier = earlier
        placeholders = (
            Target(name, _method(pipeline, _ANY_INPUT), _not_served, kind="pipeline")
            for name, pipeline in pipelines.items()
        )
        self._index = Index([*methods, *placeholders])
        self._resolved: dict[str, Target | Failure] = {}
        self.bound: dict[str, Bound] = {}
        for name in pipelines:
            self._bind(name, ())

    def _bind(self, name: str, outer: tuple[str, ...]) -> Bound:
        if name in self.bound:
            return self.bound[name]
        pipeline, chain = self._pipelines[name], (*outer, name)
        findings: list[Finding] = []
        targets: dict[str, Target] = {}
        nested: dict[str, Bound] = {}
        backups: set[str] = set()
        idempotent = True

        def report(place: Place, message: str, *, is_fault: bool = True) -> None:
            findings.append(pipeline.file.finding(place, message, is_fault=is_fault))

        for node in pipeline.nodes.values():
            place = (*node.place, "capability")
            target = self._resolve(node.settings.capability)
            if isinstance(target, Failure):
                report(place, **self._missing(target, node.capability.split()[0]))
            elif target.kind == "unknown":
                message = f"the contract of {target.plugin} is not known yet, so this is unchecked"
                report(place, message, is_fault=False)
            elif target.kind == "method":
                targets[node.id] = target
            elif target.plugin in chain:
                cycle = " -> ".join((*chain[chain.index(target.plugin) :], target.plugin))
                report(place, f"pipelines form a cycle: {cycle}; a method is `plugin/method`")
            elif len(chain) >= MAX_NESTING or self._bind(target.plugin, chain).depth >= MAX_NESTING:
                report(place, f"pipelines are nested more than {MAX_NESTING} deep")
            else:
                nested[node.id] = self.bound[target.plugin]
                targets[node.id] = nested[node.id].target
            for backup_place, plugin, backup in self._backups(node, targets.get(node.id)):
                if isinstance(backup, Failure):
                    report(backup_place, **self._missing(backup, plugin))
                backups.add(plugin)
                idempotent &= isinstance(backup, Target) and backup.idempotent

        contracts = {node: (t.id, t.method, t.idempotent) for node, t in targets.items()}
        made_from = (pipeline, contracts, list(findings), idempotent, self._coercing)
        bound = self._earlier.get(name)
        if bound is None or bound.made_from != made_from:
            bound = self._checked(pipeline, targets, nested, findings, idempotent)
            bound.made_from = made_from
            bound.calls = frozenset(backups.union(t.plugin for t in targets.values()))
        self.bound[name] = bound
        return bound

    def _checked(
        self,
        pipeline: Pipeline,
        targets: dict[str, Target],
        nested: dict[str, Bound],
        findings: list[Finding],
        backups_are_idempotent: bool,
    ) -> Bound:
        results = {
            node: nested[node].result if node in nested else Shape.of(target.method.output.source)
            for node, target in targets.items()
        }
        # A derived schema is a guess, and no ground for refusing the pipeline that calls it.
        firm = {n: t for n, t in targets.items() if n not in nested or nested[n].pipeline.input}
        check = Check(pipeline, firm, results, self._coercing)
        is_checked = len(targets) == len(pipeline.nodes) and all(
            b.is_checked for b in nested.values()
        )
        try:
            method = _method(
                pipeline, pipeline.settings.input_schema or input_schema.derive(pipeline, targets)
            )
        except SchemaError:  # a contract in an older draft
            method = _method(pipeline, _ANY_INPUT)
        findings = findings + check.findings
        faults = [finding for finding in findings if finding.is_fault]
        faults += [fault for bound in nested.values() for fault in bound.faults]
        are_idempotent = all(target.idempotent for target in targets.values())
        return Bound(
            pipeline,
            method,
            targets,
            findings,
            faults=list(dict.fromkeys(faults)),
            idempotent=is_checked and are_idempotent and backups_are_idempotent,
            is_checked=is_checked,
            depth=1 + max((bound.depth for bound in nested.values()), default=0),
            result=check.result,
            declared=check.declared,
        )

    def _resolve(self, name: str) -> Target | Failure:
        if name not in self._resolved:
            try:
                self._resolved[name] = self._index.resolve(name, GATEWAY)
            except Failure as failure:
                self._resolved[name] = failure
        return self._resolved[name]

    def _backups(
        self, node: Node, own: Target | None
    ) -> Iterator[tuple[Place, str, Target | Failure]]:
        for index, step in enumerate(node.settings.fallback_strategy):
            if own and is_backup(step):
                place = (*node.place, "fallback_strategy", index)
                plugin, lookup = step.plugin or own.plugin, self._index.lookup
                try:
                    yield place, plugin, find_backup(lookup, step, own.plugin, own.method.name)
                except Failure as failure:
                    yield place, plugin, failure

    def _missing(self, failure: Failure, plugin: str) -> dict[str, Any]:
        message = failure.message[:1].lower() + failure.message[1:]
        is_absent = failure.kind == "not_found" and not self._index.has_plugin(plugin)
        may_come = self._may_appear and is_absent
        message += " yet" if may_come else ""
        if suggestion := failure.data.get("suggestion"):
            message += f"; {suggestion}"
        return {"message": message, "is_fault": not may_come}


def _method(pipeline: Pipeline, schema: Any) -> Method:
    description = pipeline.settings.description or f"Runs {', '.join(list(pipeline.nodes)[:20])}."
    return Method(
        MethodSpec(
            name=pipeline.id,
            description=description,
            input_schema=schema,
            output_schema={},
            required_context_fields=pipeline.settings.required_context_fields,
        )
    )


async def _not_served(call: Call) -> Reply:
    raise Failure("unavailable", "This pipeline is not being served")
