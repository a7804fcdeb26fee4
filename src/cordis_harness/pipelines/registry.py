"""The pipelines that a gateway serves, kept in step with its catalog."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from cordis_harness.catalog.catalog import Catalog
from cordis_harness.catalog.index import Index
from cordis_harness.core.call import Call
from cordis_harness.core.events import CatalogChanged
from cordis_harness.core.failure import Failure
from cordis_harness.core.target import Target
from cordis_harness.pipelines import graph
from cordis_harness.pipelines.binding import Binder, Bound
from cordis_harness.pipelines.model import Pipeline
from cordis_harness.pipelines.run import RunContext, checker_of, service_of
from cordis_protocol.contract import Method
from cordis_protocol.findings import ConfigError, Finding
from cordis_runtime.yaml_file import YamlFile

log = logging.getLogger("cordis.pipelines")


@dataclass(frozen=True)
class PipelineSet:
    """The pipelines of one configuration, with what else of it their checks depend on."""

    pipelines: Mapping[str, Pipeline] = field(default_factory=dict)
    coercing: frozenset[str] = frozenset()  # the plugins with `coerce: true`
    others_may_appear: bool = False
    notes: tuple[Finding, ...] = ()  # on the files, rather than on one pipeline

    def bind(self, index: Index, earlier: Mapping[str, Bound]) -> dict[str, Bound]:
        return Binder(
            self.pipelines,
            index,
            coercing=self.coercing,
            others_may_appear=self.others_may_appear,
            earlier=earlier,
        ).bound


class _PipelineMethod(Method):
    def __init__(self, bound: Bound, check: Callable[[Call], object]) -> None:
        super().__init__(bound.method.spec)
        self.check = check
        self.bound = bound


def bound_of(target: Target) -> Bound:
    """For a target of the kind "pipeline"."""
    assert isinstance(target.method, _PipelineMethod)
    return target.method.bound


def check_input(target: Target, call: Call) -> None:
    """Raises the Failure with which the pipeline would refuse the call before any node."""
    assert isinstance(target.method, _PipelineMethod)
    target.method.check(call)


def graph_of(target: Target) -> dict[str, Any]:
    bound = bound_of(target)
    return graph.describe(bound.pipeline, bound.targets)


class Registry:
    def __init__(self, catalog: Catalog, shared: RunContext) -> None:
        self._catalog = catalog
        self._shared = shared
        self._set = PipelineSet()
        self._served: dict[Bound, Target] = {}
        self._publishing = False
        self._bound: dict[str, Bound] = {}
        self._logged: set[Finding] = set()
        shared.events.subscribe(CatalogChanged, lambda _: self._recheck())

    def serve(self, pipelines: PipelineSet) -> None:
        self._set = pipelines
        self._recheck()

    @contextlib.contextmanager
    def as_they_were(self, files: Mapping[str, bytes], call: Call) -> Iterator[None]:
        """Has a resumed run use the files that it began with, by id. Raises Failure."""
        present = self._set.pipelines
        if all(name in present and present[name].file.data == files[name] for name in files):
            yield
            return
        try:
            earlier = {name: _compiled(name, files[name], present.get(name)) for name in files}
        except ConfigError:
            raise Failure("internal_error", "This version cannot read the run's pipeline") from None
        pipelines = dataclasses.replace(self._set, pipelines={**present, **earlier})
        bound = pipelines.bind(self._catalog.index, self._bound)
        targets = {name: self._target(one) for name, one in bound.items()}
        start = targets.get(call.request.name.text or "")
        if start is None:  # they are only its backups
            yield
        elif not start.allows(call.caller):
            raise Failure("forbidden", "This caller may no longer make this call")
        else:
            with self._catalog.snapshot_with(targets.values(), start) as call.snapshot:
                yield

    def _recheck(self) -> None:
        if self._publishing or not (self._set.pipelines or self._set.notes or self._bound):
            return
        # Later, as a reload changes the plugins a moment before the pipelines.
        asyncio.get_running_loop().call_soon(self._log_findings)
        catalog, pipelines = self._catalog, self._set
        if catalog.joining:  # such a plugin has no targets yet
            pipelines = dataclasses.replace(pipelines, others_may_appear=True)
        self._bound = pipelines.bind(catalog.index, self._bound)
        served = {b: self._served.get(b) or self._target(b) for b in self._bound.values()}
        if served.keys() != self._served.keys():
            self._served, self._publishing = served, True
            try:
                catalog.set_pipelines(served.values())
            finally:
                self._publishing = False

    def _target(self, bound: Bound) -> Target:
        check = checker_of(bound, self._shared)
        service, method = service_of(bound, check, self._shared), _PipelineMethod(bound, check)
        return dataclasses.replace(bound.target, method=method, service=service)

    def _log_findings(self) -> None:
        """Each once, for as long as it holds. Notes wait until the plugins have started."""
        current = {*self._set.notes}
        for bound in self._bound.values():
            current.update(bound.findings, bound.faults)
            for fault in bound.faults:
                if fault not in self._logged:
                    log.error("the pipeline %s will not run: %s", bound.pipeline.id, fault)
        if self._catalog.joining:
            self._logged |= {finding for finding in current if finding.is_fault}
            return
        for note in sorted(map(str, (f for f in current - self._logged if not f.is_fault))):
            log.warning("%s", note)
        self._logged = current


@functools.lru_cache(32)
def _compiled(name: str, data: bytes, present: Pipeline | None) -> Pipeline:
    """An earlier file of a pipeline. Who may run it is still for the present one to say."""
    path = Path(f"{name}.yaml")
    pipeline = Pipeline(path, YamlFile(path, data=data))
    if present:
        rules = {"require": present.settings.require, "approval": present.settings.approval}
        pipeline.settings = msgspec.structs.replace(pipeline.settings, **rules)
    return pipeline
