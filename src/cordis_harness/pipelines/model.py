"""A pipeline as its file alone describes it: nodes, their expressions and their order."""

import graphlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec import UNSET

from cordis_harness.config.pipeline import NodeSettings, PipelineSettings
from cordis_harness.core.call import Name, PipelineNode
from cordis_harness.expressions.expression import (
    Expression,
    Literal,
    Template,
    compile_template,
    expressions_in,
)
from cordis_harness.expressions.paths import BUILT_IN_NAMES, Names, Root
from cordis_harness.expressions.paths import Path as DataPath
from cordis_harness.policies.fallback import fixed_value
from cordis_protocol.contract import Method, MethodSpec
from cordis_protocol.findings import Finding, Place, raise_faults
from cordis_protocol.names import did_you_mean
from cordis_protocol.schema import SchemaError
from cordis_runtime.yaml_file import YamlFile

_PIPELINE_ID = re.compile(r"\w[\w.-]{0,99}")
_NODE_ID = re.compile(r"(?=.{1,100}$)\w+(-\w+)*")


@dataclass(eq=False, slots=True)
class Node:
    id: str
    settings: NodeSettings
    place: Place
    capability: Name
    call_settings: PipelineNode  # what its calls carry
    mapping: Template
    condition: Expression | None
    for_each: Template | None
    waits_for: list["Node"] = field(default_factory=list)
    then: list["Node"] = field(default_factory=list)

    def expressions(self) -> Iterator[Expression]:
        for template in (self.condition, self.for_each, self.mapping):
            yield from expressions_in(template)

    @property
    def fixed_values(self) -> list[Any]:
        """Those that its `fallback_strategy` may answer with."""
        return [v for v in map(fixed_value, self.settings.fallback_strategy) if v is not UNSET]

    def asks_status_of(self, other: str) -> bool:
        reads = self.condition.reads if self.condition else ()
        return any(r.path.root is Root.STATUS and r.path.node == other for r in reads)


class Pipeline:
    """Raises ConfigError, with every fault that needs no contract to find."""

    def __init__(self, path: Path, parsed: YamlFile | None = None) -> None:
        self.file = parsed or YamlFile(path)
        self.settings = settings = self.file.read(PipelineSettings)
        self.id = settings.pipeline_id or path.stem
        self._faults: list[Finding] = []
        self._names = Names({node.id for node in settings.nodes})
        if not _PIPELINE_ID.fullmatch(self.id):
            self._fault(("pipeline_id",), f"{self.id!r} must be letters, digits, `_`, `-` and `.`")
        if not settings.nodes:
            self._fault(("nodes",), "a pipeline needs at least one node")
        self.nodes: dict[str, Node] = {}  # in the file's order
        for index, node in enumerate(settings.nodes):
            self._add(node, ("nodes", index))
        self.order = self._link()  # each node after all that it waits for
        self.starts = [node for node in self.nodes.values() if not node.waits_for]
        self.ends = [node for node in self.nodes.values() if not node.then]
        self.input = self._declared_input()
        self.output = self._output()
        raise_faults(self._faults)

    def templates(self) -> Iterator[tuple[Place, Template]]:
        for node in self.nodes.values():
            keys = {"condition": node.condition, "for_each": node.for_each}
            for key, template in (keys | {"input_mapping": node.mapping}).items():
                if template is not None:
                    yield (*node.place, key), template
        yield ("output",), self.output

    def paths(self) -> Iterator[DataPath]:
        for _, template in self.templates():
            yield from (read.path for one in expressions_in(template) for read in one.reads)

    def _fault(self, place: Place, message: str) -> None:
        self._faults.append(self.file.finding(place, message))

    def _add(self, settings: NodeSettings, place: Place) -> None:
        name = settings.id
        if name in BUILT_IN_NAMES:
            self._fault((*place, "id"), f"`$.{name}` is built in, so a node needs another id")
        elif not _NODE_ID.fullmatch(name):
            self._fault((*place, "id"), f"{name!r} must be letters, digits, `_` and `-`")
        elif name in self.nodes:
            self._fault((*place, "id"), f"another node is named {name!r}")
        repeats = settings.for_each is not None
        if settings.max_concurrency and not repeats:
            self._fault((*place, "max_concurrency"), "this applies only with `for_each`")
        given = {} if settings.input_mapping is None else settings.input_mapping
        names = Names(self._names.nodes, item=repeats)
        mapping = compile_template(given, names, (*place, "input_mapping"), self._fault)
        if isinstance(mapping, list) or (
            isinstance(mapping, Literal) and mapping.value is not None
        ):
            self._fault((*place, "input_mapping"), "expected a mapping of params, or an expression")
        call_settings = PipelineNode(
            pipeline_id=self.id,
            id=name,
            timeout_ms=settings.timeout_ms,
            required_context_fields=settings.required_context_fields,
            context_fields=settings.context_token_fields,
        )
        condition = self._once(settings.condition, names, (*place, "condition"))
        for key in ("condition", "for_each"):
            if self.file.is_blank((*place, key)):
                self._fault((*place, key), "this is empty; give it an expression, or remove it")
        if isinstance(condition, list | dict):
            self._fault((*place, "condition"), "expected an expression; put it in quotes")
        condition = condition if isinstance(condition, Expression) else None
        for_each = self._once(settings.for_each, names, (*place, "for_each"))
        capability = Name("target", settings.capability)
        node = Node(name, settings, place, capability, call_settings, mapping, condition, for_each)
        self.nodes.setdefault(name, node)

    def _once(self, given: Any, names: Names, place: Place) -> Template | None:
        """A key that is evaluated once for its node, and where any text is an expression."""
        if given is None:
            return None
        if not isinstance(given, list | dict):
            given = {"$expr": given if isinstance(given, str) else str(given).lower()}
        template = compile_template(given, names, place, self._fault)
        if any(expression.reads_item for expression in expressions_in(template)):
            self._fault(
                place, "`$.item` is only for `input_mapping`; choose items with `.filter()`"
            )
        return template

    def _link(self) -> list[Node]:
        reasons: dict[tuple[str, str], Place] = {}
        for node in self.nodes.values():
            for expression in node.expressions():
                for read in expression.reads:
                    if read.path.node:
                        reasons.setdefault((read.path.node, node.id), expression.place)
        for index, edge in enumerate(self.settings.edges):
            for key, name in (("from", edge.source), ("to", edge.to)):
                if name not in self.nodes:
                    hint = did_you_mean(name, self.nodes)
                    self._fault(("edges", index, key), f"there is no node {name!r}{hint}")
            if edge.source in self.nodes and edge.to in self.nodes:
                reasons.setdefault((edge.source, edge.to), ("edges", index))
        for first, second in reasons:
            self.nodes[first].then.append(self.nodes[second])
            self.nodes[second].waits_for.append(self.nodes[first])
        graph = {node: node.waits_for for node in self.nodes.values()}
        try:
            return list(graphlib.TopologicalSorter(graph).static_order())
        except graphlib.CycleError as error:
            cycle = [node.id for node in error.args[1]]
            self._fault(
                reasons[cycle[-2], cycle[-1]], f"the nodes form a cycle: {' -> '.join(cycle)}"
            )
            return []

    def _declared_input(self) -> Method | None:
        schema = self.settings.input_schema
        if schema is None:
            return None
        try:
            return Method(MethodSpec(name=self.id, input_schema=schema, output_schema={}))
        except SchemaError as error:
            self._fault(error.place, str(error))
            return None

    def _output(self) -> Template:
        if self.settings.output is not UNSET:
            return compile_template(self.settings.output, self._names, ("output",), self._fault)
        if self._faults:
            return Literal(None)
        outputs: dict[str, Template] = {
            node.id: Expression(f"$.{node.id}.output", self._names) for node in self.ends
        }
        return outputs if len(outputs) > 1 else outputs[self.ends[0].id]
