"""Finds the pipelines' files that a configuration names, and compiles them."""

import contextlib
import glob
import logging
from collections.abc import Sequence
from pathlib import Path

from cordis_harness.config.pipeline import matching_files
from cordis_harness.pipelines.model import Pipeline
from cordis_protocol.findings import ConfigError, Finding, read_file
from cordis_runtime.yaml_file import YamlFile

log = logging.getLogger("cordis.pipelines")


class PipelineFiles:
    """Parsing is slow, so an unchanged file is not parsed again."""

    def __init__(self) -> None:
        self.has_broken = False  # the last `load` left a file out, by no fault of its author
        self._compiled: dict[Path, tuple[bytes, Pipeline]] = {}
        self._parsed: dict[tuple[Path, bytes], YamlFile] = {}

    def read_ahead(self, config: YamlFile, patterns: Sequence[str]) -> None:
        """Parses the changed files for the next `load`, which reports any fault. For a thread."""
        parsed = {}
        for pattern in patterns:
            for path in matching_files(config.path.parent, pattern):
                with contextlib.suppress(Exception):
                    if self._has_changed(path, text := read_file(path)):
                        parsed[path, text] = YamlFile(path, data=text)
        self._parsed = parsed

    def load(
        self, config: YamlFile, patterns: Sequence[str]
    ) -> tuple[dict[str, Pipeline], list[Finding]]:
        pipelines: dict[str, Pipeline] = {}
        findings: list[Finding] = []
        paths: dict[Path, Path] = {}
        for index, pattern in enumerate(patterns):
            found = matching_files(config.path.parent, pattern)
            paths |= {path.resolve(): path for path in found}
            if not found:
                is_one_file = pattern == glob.escape(pattern)
                message = f"no file matches {pattern!r}"
                findings.append(config.finding(("pipelines", index), message, is_fault=is_one_file))
        self._compiled = {p: self._compiled[p] for p in paths.values() if p in self._compiled}
        self.has_broken = False
        for path in paths.values():
            try:
                pipeline = self._compile(path)
            except ConfigError as error:
                findings += error.findings
                continue
            except Exception:  # the other pipelines, and the plugins, go on
                log.exception("%s could not be compiled", path)
                message = "it is left out, as Cordis failed to compile it; see the log"
                findings.append(Finding(message, path, is_fault=False))
                self.has_broken = True
                continue
            first = pipelines.setdefault(pipeline.id, pipeline)
            if first is not pipeline:
                message = f"{first.file.path} has the id {pipeline.id!r} too"
                findings.append(pipeline.file.finding(("pipeline_id",), message))
        return pipelines, findings

    def _compile(self, path: Path) -> Pipeline:
        text = read_file(path)
        if self._has_changed(path, text):
            parsed = self._parsed.pop((path, text), None) or YamlFile(path, data=text)
            self._compiled[path] = text, Pipeline(path, parsed)
        return self._compiled[path][1]

    def _has_changed(self, path: Path, text: bytes) -> bool:
        return path not in self._compiled or self._compiled[path][0] != text
