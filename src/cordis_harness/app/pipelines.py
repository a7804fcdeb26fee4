"""Loads a configuration's pipelines, once, so that what is served is what was reviewed."""

from cordis_harness.app.draft import Draft
from cordis_harness.config.harness import Config
from cordis_harness.pipelines.files import PipelineFiles
from cordis_harness.pipelines.registry import PipelineSet
from cordis_protocol.findings import Finding


class PipelineLoader:
    def __init__(self) -> None:
        self._files = PipelineFiles()
        self._last: tuple[Config, PipelineSet, list[Finding]] | None = None

    def read_ahead(self, config: Config) -> None:
        self._files.read_ahead(config.file, config.settings.pipelines)

    def load(self, config: Config) -> tuple[PipelineSet, list[Finding]]:
        if self._last is None or self._last[0] is not config:
            pipelines, findings = self._files.load(config.file, config.settings.pipelines)
            for name in pipelines.keys() & config.plugins.keys():
                message = f"a plugin is named {name!r} too"
                findings.append(pipelines.pop(name).file.finding(("pipeline_id",), message))
            coercing = frozenset(p.name for p in config.settings.plugins if p.coerce)
            # A file with a fault may be the pipeline that another one names.
            may_appear = bool(config.settings.discovery) or self._files.has_broken
            may_appear = may_appear or any(f.is_fault for f in findings)
            notes = tuple(f for f in findings if not f.is_fault)
            self._last = config, PipelineSet(pipelines, coercing, may_appear, notes), findings
        return self._last[1:]

    def review(self, draft: Draft) -> list[Finding]:
        pipelines, findings = self.load(draft.config)
        bound = pipelines.bind(draft.index, {}) if pipelines.pipelines else {}
        return findings + [finding for one in bound.values() for finding in one.findings]
