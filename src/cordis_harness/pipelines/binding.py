"""Joins pipelines to what their nodes name: plugins' methods, and each other."""

import functools
import logging
import math
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from cordis_harness.catalog.index import Index, grouped
from cordis_harness.catalog.targets import PluginTarget
from cordis_harness.config.runs import approval_of
from cordis_harness.core.call import Call, Reply
from cordis_harness.core.failure import Failure
from cordis_harness.core.principal import GATEWAY
from cordis_harness.core.target import IntakeRules, Target
from cordis_harness.expressions.expression import Expression
from cordis_harness.pipelines import input_schema
from cordis_harness.pipelines.check import Check
from cordis_harness.pipelines.fallback_reads import unanswered_reads
from cordis_harness.pipelines.model import Node, Pipeline
from cordis_harness.pipelines.node_fallback import needs_params
from cordis_harness.pipelines.preflight import Preflight
from cordis_harness.pipelines.schema_slips import schema_slips
from cordis_harness.pipelines.shapes import ANYTHING, Shape
from cordis_harness.pipelines.slips import slips
from cordis_harness.pipelines.uses import uses_in
from cordis_harness.policies.fallback import find_backup, is_backup
from cordis_protocol import hints
from cordis_protocol.contract import Method, MethodSpec
from cordis_protocol.findings import Finding, Place

log = logging.getLogger("cordis.pipelines")

MAX_NESTING = 16
_ANY_INPUT = {"type": "object"}
_NO_STAND_IN = "no backup or cache answers for a pipeline whose nodes have a `require`"


@dataclass(eq=False)
class Bound:
    """A pipeline, as it stands with the contracts that are known now."""

    pipeline: Pipeline
    method: Method  # what callers see
    targets: Mapping[str, Target]  # by node id, where the contract is known
    findings: list[Finding]
    faults: list[Finding]  # with those of the pipelines that it calls
    preflight: Preflight
    idempotent: bool = False
    is_checked: bool = True  # every contract is known, in nested pipelines too
    depth: int = 1
    result: Shape = ANYTHING
    firm_result: Shape = ANYTHING  # without what only imported schemas say
    declared: Container[Expression] = ()
    made_from: object = None
    calls: frozenset[str] = frozenset()
    has_ruled_nodes: bool = False
    is_read: bool = False  # so are all its nodes, and every backup that they can lead to

    @functools.cached_property
    def target(self) -> Target:
        """It can be resolved and read, but not called."""
        settings = self.pipeline.settings
        # A derived schema is only shown. The preflight check knows which nodes will run.
        enforced = self.method if self.pipeline.input else _method(self.pipeline, _ANY_INPUT)
        rules = IntakeRules((enforced,), (settings.timeout_ms or math.inf) / 1000)
        nodes = [n for t in self.targets.values() for n in ((t.plugin, t.method.name), *t.nodes)]
        for node in self.pipeline.nodes.keys() - self.targets.keys():  # no contract yet
            plugin, method = self.pipeline.nodes[node].capability.split()
            nodes.append((plugin, method or ""))
        approval = approval_of(settings.approval, self.is_read)
        return Target(
            self.pipeline.id, self.method, _not_served, self.idempotent, "pipeline", rules,
            is_checked=self.is_checked, calls=self.calls, nodes=frozenset(nodes),
            has_rules=settings.require is not None or bool(approval),
            approval=approval, is_read=self.is_read, serves_runs=True,
            has_ruled_nodes=self.has_ruled_nodes,
        )  # fmt: skip


class Binder:
    """`bound` is its result. Each of `earlier` that nothing has changed for is used again."""

    def __init__(
        self,
        pipelines: Mapping[str, Pipeline],
        index: Index,
        *,
        coercing: frozenset[str],
        others_may_appear: bool,
        earlier: Mapping[str, Bound],
    ) -> None:
        # A discovered plugin loses its name to a pipeline.
        plugins = {
            name: group
            for name, group in index.groups.items()
            if name not in pipelines and group.targets and group.targets[0].kind != "pipeline"
        }
        self._pipelines = pipelines
        self._coercing = coercing
        self._may_appear = others_may_appear or any(not own.by_method for own in plugins.values())
        self._earlier = earlier
        placeholders = (
            Target(name, _method(pipeline, _ANY_INPUT), _not_served, kind="pipeline")
            for name, pipeline in pipelines.items()
        )
        self._index = Index(plugins | grouped(placeholders))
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
        backups: dict[str, list[Target]] = {}
        idempotent, is_ruled = True, False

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
            if isinstance(own := targets.get(node.id, target), Target):
                is_ruled |= own.has_rules or own.has_ruled_nodes
                if own.has_ruled_nodes and any(map(needs_params, node.settings.fallback_strategy)):
                    report((*node.place, "fallback_strategy"), _NO_STAND_IN, is_fault=False)
            for backup_place, plugin, backup in self._backups(node, targets.get(node.id)):
                if isinstance(backup, Failure):
                    report(backup_place, **self._missing(backup, plugin))
                else:
                    backups.setdefault(node.id, []).append(backup)
                idempotent &= isinstance(backup, Target) and backup.idempotent

        contracts = {node: _contract_of(t) for node, t in targets.items()}
        spares = [_contract_of(backup) for some in backups.values() for backup in some]
        called = [t for some in (targets.values(), *backups.values()) for t in some]
        is_read = self._only_reads(called)
        made_from = (
            pipeline,
            contracts,
            spares,
            list(findings),
            idempotent,
            is_ruled,
            is_read,
            self._coercing,
        )
        bound = self._earlier.get(name)
        if bound is None or bound.made_from != made_from:
            try:
                bound = self._checked(pipeline, targets, nested, backups, findings)
                bound.idempotent &= idempotent
            except Exception:  # the other pipelines, and the plugins, go on
                log.exception("the pipeline %s could not be checked", name)
                bound = _broken(pipeline, targets)
            bound.made_from, bound.has_ruled_nodes = made_from, is_ruled
            bound.is_read = is_read and bound.idempotent
            bound.calls = frozenset(t.plugin for t in called)
        self.bound[name] = bound
        return bound

    def _only_reads(self, called: list[Target]) -> bool:
        """With their plugins' own backups. One that is not known may be a write."""
        reached = list(called)
        for target in reached:
            steps = target.policy.fallback if isinstance(target, PluginTarget) else None
            for step in filter(is_backup, steps or ()):
                try:
                    backup = find_backup(
                        self._index.lookup, step, target.plugin, target.method.name
                    )
                except Failure:
                    return False
                if backup not in reached:
                    reached.append(backup)
        return all(target.is_read for target in reached)

    def _checked(
        self,
        pipeline: Pipeline,
        targets: dict[str, Target],
        nested: dict[str, Bound],
        backups: dict[str, list[Target]],
        findings: list[Finding],
    ) -> Bound:
        # A derived schema is a guess, and no ground for refusing the pipeline that calls it.
        firm = {n: t for n, t in targets.items() if n not in nested or nested[n].pipeline.input}
        results, firm_results = _results(targets, nested, backups)
        check = firm_check = Check(pipeline, firm, backups, results, self._coercing)
        if results != firm_results:
            firm_check = Check(pipeline, firm, backups, firm_results, self._coercing)
        findings = findings + firm_check.findings
        findings += [replace(f, is_fault=False) for f in check.findings if f not in findings]
        takes = {node: Shape.of(target.input) for node, target in firm.items()}
        findings += unanswered_reads(pipeline, takes, check.declared)
        specs = [target.method.spec for target in targets.values()]
        named = (f for s in specs for f in (*s.context_token_fields, *s.required_context_fields))
        findings += [*schema_slips(pipeline), *slips(pipeline, named)]
        faults = [finding for finding in findings if finding.is_fault]
        faults += [fault for bound in nested.values() for fault in bound.faults]
        uses = list(uses_in(pipeline, targets, check.declared))
        exact = {
            node
            for node, target in firm.items()
            if target.plugin not in self._coercing and len(target.intake.contracts) < 2
        }
        is_checked = len(targets) == len(pipeline.nodes) and all(
            b.is_checked for b in nested.values()
        )
        schema = pipeline.settings.input_schema or input_schema.derive(pipeline, uses)
        return Bound(
            pipeline,
            _method(pipeline, schema, _hints(targets, backups) if is_checked else {}),
            targets,
            findings,
            faults=list(dict.fromkeys(faults)),
            preflight=Preflight(
                pipeline, uses, firm, exact, {n: b.preflight for n, b in nested.items()}
            ),
            idempotent=is_checked and all(target.idempotent for target in targets.values()),
            is_checked=is_checked,
            depth=1 + max((bound.depth for bound in nested.values()), default=0),
            result=check.result,
            firm_result=firm_check.result,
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


def _contract_of(target: Target) -> object:
    fixed = set(target.curation.fixed)
    return target.id, target.method, target.idempotent, len(target.intake.contracts), fixed


def _results(
    targets: Mapping[str, Target], nested: Mapping[str, Bound], backups: Mapping[str, list[Target]]
) -> tuple[dict[str, Shape], dict[str, Shape]]:
    """The shape of each node's output; and again without imported schemas, since those drift."""
    results, firm = {}, {}
    for node, target in targets.items():
        answering = [target, *backups.get(node, ())]
        shapes = [Shape.of(one.method.output) for one in answering]
        if node in nested:
            shapes[0] = nested[node].result
        results[node] = Shape({"anyOf": shapes}) if shapes[1:] else shapes[0]
        if node in nested and nested[node].firm_result is not nested[node].result:
            firm[node] = ANYTHING if shapes[1:] else nested[node].firm_result
        elif not any(one.method.imported for one in answering):
            firm[node] = results[node]
    return results, firm


def _broken(pipeline: Pipeline, targets: Mapping[str, Target]) -> Bound:
    """It does not run. That is no fault of the file, so no start or reload is refused for it."""
    note = Finding("Cordis failed to check it; see the log", pipeline.file.path, is_fault=False)
    faults = [replace(note, is_fault=True)]
    method = _method(pipeline, _ANY_INPUT)
    return Bound(pipeline, method, targets, [note], faults, Preflight(pipeline, (), {}, (), {}))


def _hints(targets: dict[str, Target], backups: dict[str, list[Target]]) -> dict[str, Any]:
    called = [t for some in (targets.values(), *backups.values()) for t in some]
    return hints.combined([target.method.spec.annotations for target in called])


def _method(pipeline: Pipeline, schema: Any, annotations: dict[str, Any] | None = None) -> Method:
    description = pipeline.settings.description or f"Runs {', '.join(list(pipeline.nodes)[:20])}."
    return Method(
        MethodSpec(
            name=pipeline.id,
            description=description,
            annotations=annotations or {},
            input_schema=schema,
            output_schema={},
            required_context_fields=pipeline.settings.required_context_fields,
        )
    )


async def _not_served(call: Call) -> Reply:
    raise Failure("unavailable", "This pipeline is not being served")
