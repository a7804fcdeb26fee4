"""Refuses an input that a node would refuse, before any node runs and in the caller's own terms."""

import functools
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from cordis_harness.core.call import CallRequest
from cordis_harness.core.failure import Failure
from cordis_harness.core.target import Target
from cordis_harness.expressions.expression import Expression
from cordis_harness.expressions.paths import ExpressionError, Path, Root, Scope, Step, json_type
from cordis_harness.pipelines.handover import Known, handovers
from cordis_harness.pipelines.model import Node, Pipeline
from cordis_harness.pipelines.uses import EACH, Use, is_reached, sure_to_run
from cordis_harness.policies.fallback import is_backup
from cordis_harness.policies.intake import missing_context
from cordis_protocol.names import near_names, shorten
from cordis_protocol.schema import Schema
from cordis_protocol.subschemas import pointer_of

_KNOWN_AHEAD = (Root.INPUT, Root.CONTEXT, Root.CLAIM)
_ABSENT = object()


@dataclass(frozen=True)
class _Flaw:
    path: Path
    message: str
    suggestion: str
    value: Any = _ABSENT
    within: str = ""  # a JSON pointer into the value


def _absent(path: Path) -> _Flaw:
    return _Flaw(path, f"{path.steps[-1]!r} is required", f"add {path.steps[-1]!r}")


@dataclass
class _Demand:
    """What some uses all ask of one value. A good input costs just these checks."""

    path: Path
    schema: Schema | None
    is_needed: bool
    uses: list[Use] = field(default_factory=list)

    def flaw(self, scope: Scope) -> _Flaw | None:
        given = scope.input if self.path.root is Root.INPUT else scope.context
        return self._flaw(given, self.path.steps, ())

    def _flaw(self, value: Any, steps: tuple[Step, ...], at: tuple[Step, ...]) -> _Flaw | None:
        root = self.path.root
        for depth, step in enumerate(steps):
            if type(value) is dict and step in value:
                value = value[step]
                continue
            here = (*at, *steps[:depth])
            if step == EACH:
                items = enumerate(value) if type(value) is list else ()
                flaws = (self._flaw(item, steps[depth + 1 :], (*here, n)) for n, item in items)
                return next(filter(None, flaws), None)
            if isinstance(step, int) or step == "length":
                return None
            if value is not None and type(value) is not dict:
                message = f"a value of type {json_type(value)} has no field {step!r}"
                return _Flaw(Path(root, here), message, "use the type object", value)
            if not self.is_needed:
                return None
            return _absent(Path(root, (*here, step)))
        if self.schema and not self.schema.accepts(value) and (found := self.schema.problem(value)):
            path = Path(root, (*at, *steps))
            return _Flaw(path, found.message, found.suggestion, value, found.path)
        return None


class Preflight:
    """`exact` has the targets whose contract alone decides what a node's call may be given.

    `nested` has the checks of the pipelines that nodes call, by node id.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        uses: Iterable[Use],
        targets: Mapping[str, Target],
        exact: Container[str],
        nested: Mapping[str, "Preflight"],
    ) -> None:
        self._pipeline = pipeline
        self._uses = list(uses)
        demands: dict[object, _Demand] = {}
        for use in self._uses:
            if self._is_binding(use, targets):
                node = use.node
                is_exact = not node or node.id in exact or not _is_in_mapping(use)
                schema = use.enforced.validator() if use.enforced and is_exact else None
                is_needed = use.is_needed and not self._may_do_without(node, use.path)
                if schema or is_needed:
                    key = (use.path, schema and schema.digest, is_needed)
                    demands.setdefault(key, _Demand(use.path, schema, is_needed)).uses.append(use)
        self._demands = list(demands.values())
        self._nested = {
            node: nested[node.id]
            for node in pipeline.nodes.values()
            if node.id in nested and not any(map(is_backup, node.settings.fallback_strategy))
        }
        self._context: dict[str, list[Node]] = {}
        for node in pipeline.nodes.values():
            target = targets.get(node.id)
            fields = node.settings.required_context_fields
            fields += target.method.spec.required_context_fields if target else ()
            if node in self._nested:
                fields += self._nested[node]._pipeline.settings.required_context_fields
            for name in () if node.settings.fallback_strategy else fields:
                self._context.setdefault(name, []).append(node)

    def check(self, request: CallRequest, scope: Scope) -> None:
        """Raises Failure."""
        for found in self._flaws(request, scope, None):
            raise found if isinstance(found, Failure) else self._refusal(found, scope)

    def _flaws(
        self, request: CallRequest, scope: Scope, known: Known | None
    ) -> Iterator[_Flaw | Failure]:
        """`known` is for a run that has not started. A Failure is about a missing context field."""
        ahead = None
        for demand in self._demands:
            if (known is None or known.has(demand.path)) and (flaw := demand.flaw(scope)):
                ahead = ahead or _Ahead(self._pipeline, known or Known(scope))
                if any(self._is_doomed(use, flaw, ahead) for use in demand.uses):
                    yield flaw
        for name, nodes in self._context.items():
            if failure := missing_context(request, (name,)):
                ahead = ahead or _Ahead(self._pipeline, known or Known(scope))
                if not ahead.sure.isdisjoint(nodes):
                    yield failure
        for node in self._nested:
            ahead = ahead or _Ahead(self._pipeline, known or Known(scope))
            if node in ahead.sure:
                yield from self._nested_flaws(request, node, ahead.known)

    def _nested_flaws(
        self, request: CallRequest, node: Node, known: Known
    ) -> Iterator[_Flaw | Failure]:
        """Those in what this run's caller gave, at the place where it gave them."""
        for given in handovers(node, known):
            for found in self._nested[node]._flaws(request, given.known.scope, given.known):
                if isinstance(found, Failure):
                    if not node.settings.fallback_strategy:
                        yield found
                elif source := given.source_of(found.path):
                    if found.value is not _ABSENT:
                        yield replace(found, path=source)
                    elif not self._may_do_without(node, source):
                        yield _absent(source)

    def _is_binding(self, use: Use, targets: Mapping[str, Target]) -> bool:
        node, expression = use.node, use.expression
        has_backup = node and any(map(is_backup, node.settings.fallback_strategy))
        if node and _is_in_mapping(use) and (has_backup or node.id not in targets):
            return False
        if expression is None or expression.computed is None or _is_known_ahead(expression):
            return True
        return bool(node) and not expression.computed.is_lazy

    def _may_do_without(self, node: Node | None, path: Path) -> bool:
        """Its author lets the value be absent, and says what the node answers then."""
        is_optional = path.root is Root.CONTEXT or self._pipeline.input
        return bool(is_optional and node and node.settings.fallback_strategy)

    def _is_doomed(self, use: Use, flaw: _Flaw, ahead: "_Ahead") -> bool:
        node, expression = use.node, use.expression
        if expression and expression.computed:
            if ahead.knows(expression):
                if ahead.value_of(expression) is not ExpressionError:
                    return False
            elif flaw.value is not _ABSENT or expression.computed.is_lazy:
                return False
        if node is None or node in ahead.sure:
            return True
        if use.is_in_condition:
            return is_reached(node, ahead.sure)
        if flaw.value is _ABSENT or flaw.value is None or ahead.may_be_meant_to_skip(node):
            return False
        # The node may not run. Still, a value that is of no use anywhere is a mistake.
        return not any(self._takers(use, ahead))

    def _takers(self, refusing: Use, ahead: "_Ahead") -> Iterator[Use]:
        """The other uses of the same value that have nothing against it."""
        against = [use for d in self._demands if d.flaw(ahead.scope) for use in d.uses]
        for use in self._uses:
            is_elsewhere = use.node is not refusing.node or use.is_in_condition
            steps = zip(use.path.steps, refusing.path.steps, strict=False)
            overlaps = use.path.root is refusing.path.root and all(a == b for a, b in steps)
            if is_elsewhere and overlaps and use not in against:
                yield use

    def _refusal(self, flaw: _Flaw, scope: Scope) -> Failure:
        steps = flaw.path.steps
        pointer = shorten(pointer_of(steps) + flaw.within, 2000)
        if flaw.path.root is Root.CONTEXT:
            kind = "missing_context" if flaw.value is _ABSENT else "invalid_params"
            message = f"Invalid context: {pointer}: {flaw.message}"
            return Failure(kind, message, path=f"/context{pointer}", suggestion=flaw.suggestion)
        suggestion = flaw.suggestion
        if flaw.value is _ABSENT and len(steps) == 1:
            used = {use.path.steps[0] for use in self._uses if use.path.steps}
            unused = [name for name in list(scope.input)[:100] if name not in used]
            for near in near_names(str(steps[0]), unused, limit=1):
                suggestion = f"rename {shorten(near)!r} to {steps[0]!r}"
        message = f"Invalid params: {pointer}: {flaw.message}"
        return Failure("invalid_params", message, path=pointer, suggestion=suggestion)


class _Ahead:
    """What the caller's values alone say about a run."""

    def __init__(self, pipeline: Pipeline, known: Known) -> None:
        self._pipeline = pipeline
        self.known, scope = known, known.scope
        self.scope = Scope(scope.input, scope.context, claims=scope.claims)

    @functools.cached_property
    def sure(self) -> set[Node]:
        return sure_to_run(self._pipeline, lambda condition: self.value_of(condition) is True)

    def may_be_meant_to_skip(self, node: Node) -> bool:
        """Whether the input skips it, or may do so once all of it is there."""
        if node.condition is None or not _is_known_ahead(node.condition):
            return False
        return not self.knows(node.condition) or self.value_of(node.condition) is False

    def knows(self, expression: Expression) -> bool:
        return all(self.known.has(read.path) for read in expression.reads)

    def value_of(self, expression: Expression) -> Any:
        """None if it is not known yet, and the class ExpressionError if it fails."""
        try:
            return expression.evaluate(self.scope) if self.knows(expression) else None
        except ExpressionError:
            return ExpressionError


def _is_known_ahead(expression: Expression) -> bool:
    return all(read.path.root in _KNOWN_AHEAD for read in expression.reads)


def _is_in_mapping(use: Use) -> bool:
    return bool(use.expression and use.expression.place[2:3] == ("input_mapping",))
