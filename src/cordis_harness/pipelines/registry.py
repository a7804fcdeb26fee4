"""The pipelines that a gateway serves, kept in step with its catalog."""

import asyncio
import dataclasses
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from cordis_harness.catalog.catalog import Catalog
from cordis_harness.core.events import CatalogChanged, Events
from cordis_harness.core.target import Target
from cordis_harness.pipelines import graph
from cordis_harness.pipelines.binding import Binder, Bound
from cordis_harness.pipelines.model import Pipeline
from cordis_harness.pipelines.run import service_of
from cordis_harness.policies.fallback import FallbackContext
from cordis_protocol.contract import Method

log = logging.getLogger("cordis.pipelines")


@dataclass(frozen=True)
class PipelineSet:
    """The pipelines of one configuration, with what else of it their checks depend on."""

    pipelines: Mapping[str, Pipeline] = field(default_factory=dict)
    coercing: frozenset[str] = frozenset()  # the plugins with `coerce: true`
    others_may_appear: bool = False

    def bind(self, targets: Iterable[Target], earlier: Mapping[str, Bound]) -> dict[str, Bound]:
        return Binder(
            self.pipelines,
            targets,
            coercing=self.coercing,
            others_may_appear=self.others_may_appear,
            earlier=earlier,
        ).bound


class _PipelineMethod(Method):
    def __init__(self, bound: Bound) -> None:
        super().__init__(bound.method.spec)
        self.bound = bound


def bound_of(target: Target) -> Bound:
    """For a target of the kind "pipeline"."""
    assert isinstance(target.method, _PipelineMethod)
    return target.method.bound


def graph_of(target: Target) -> dict[str, Any]:
    bound = bound_of(target)
    return graph.describe(bound.pipeline, bound.targets)


class Registry:
    def __init__(self, catalog: Catalog, events: Events, shared: FallbackContext) -> None:
        self._catalog = catalog
        self._shared = shared
        self._set = PipelineSet()
        self._served: dict[Bound, Target] = {}
        self._publishing = False
        self._bound: dict[str, Bound] = {}
        events.subscribe(CatalogChanged, lambda _: self._recheck())

    def serve(self, pipelines: PipelineSet) -> None:
        self._set = pipelines
        self._recheck()

    def _recheck(self) -> None:
        if self._publishing or not (self._set.pipelines or self._bound):
            return
        catalog, pipelines = self._catalog, self._set
        if catalog.joining:  # such a plugin has no targets yet
            pipelines = dataclasses.replace(pipelines, others_may_appear=True)
        self._bound = pipelines.bind(catalog.index.targets, self._bound)
        served = {b: self._served.get(b) or self._target(b) for b in self._bound.values()}
        if served.keys() != self._served.keys():
            self._served, self._publishing = served, True
            try:
                catalog.set_pipelines(served.values())
            finally:
                self._publishing = False

    def _target(self, bound: Bound) -> Target:
        if bound.faults:  # later, as a reload changes the plugins a moment before the pipelines
            asyncio.get_running_loop().call_soon(self._log_faults, bound)
        service = service_of(bound, self._shared)
        return dataclasses.replace(bound.target, method=_PipelineMethod(bound), service=service)

    def _log_faults(self, bound: Bound) -> None:
        for fault in bound.faults if bound in self._served else ():
            log.error("the pipeline %s will not run: %s", bound.pipeline.id, fault)
