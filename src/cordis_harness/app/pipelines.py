"""Pipelines, wired into a gateway."""

from cordis_harness.api.pipelines import PipelineRoutes
from cordis_harness.app.draft import Draft
from cordis_harness.app.gateway import Commit, Gateway
from cordis_harness.config.harness import Config
from cordis_harness.pipelines.files import PipelineFiles
from cordis_harness.pipelines.registry import PipelineSet, Registry
from cordis_protocol.findings import Finding


def install(gateway: Gateway) -> None:
    files, registry = PipelineFiles(), Registry(gateway.catalog)
    last: tuple[Config, PipelineSet, list[Finding]] | None = None

    def load(config: Config) -> tuple[PipelineSet, list[Finding]]:
        """Once for each configuration, so that what is served is what was reviewed."""
        nonlocal last
        if last is None or last[0] is not config:
            pipelines, findings = files.load(config.file, config.settings.pipelines)
            for name in pipelines.keys() & config.plugins.keys():
                message = f"a plugin is named {name!r} too"
                findings.append(pipelines.pop(name).file.finding(("pipeline_id",), message))
            coercing = frozenset(p.name for p in config.settings.plugins if p.coerce)
            # A file with a fault may be the pipeline that another one names.
            may_appear = bool(config.settings.discovery) or any(f.is_fault for f in findings)
            last = config, PipelineSet(pipelines, coercing, may_appear), findings
        return last[1:]

    def review(draft: Draft) -> list[Finding]:
        pipelines, findings = load(draft.config)
        if not pipelines.pipelines:
            return findings
        bound = pipelines.bind(draft.index.targets, {})
        return findings + [finding for one in bound.values() for finding in one.findings]

    def prepare(draft: Draft) -> Commit:
        pipelines, _ = load(draft.config)
        return lambda: registry.serve(pipelines)

    gateway.readers.append(lambda config: files.read_ahead(config.file, config.settings.pipelines))
    gateway.reviews.append(review)
    gateway.preparers.append(prepare)
    PipelineRoutes(gateway.catalog, registry).add_to(gateway.router)
