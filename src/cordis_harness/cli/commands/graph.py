"""`cordis graph`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from cordis_harness.cli.common import DEFAULT_CONFIG, ConfigOption, print_lines
from cordis_harness.cli.remote import Remote, UrlOption
from cordis_harness.pipelines.files import PipelineFiles
from cordis_harness.pipelines.graph import describe, mermaid
from cordis_harness.pipelines.model import Pipeline
from cordis_protocol.contract import Settings
from cordis_protocol.findings import ConfigError, raise_faults
from cordis_protocol.names import did_you_mean
from cordis_runtime.yaml_file import YamlFile

T = TypeVar("T")


class _Patterns(Settings, frozen=True, kw_only=True):
    """The `pipelines` setting, read alone so that no secret need be set in this shell."""

    pipelines: tuple[str, ...] = ()


def graph(
    pipeline: Annotated[str, typer.Argument(help="The pipeline's id, or its file.")],
    url: UrlOption = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Print a pipeline as a Mermaid diagram: from its file, or with --url from a gateway."""
    print_lines(mermaid(_find(pipeline, url, config)))


def _find(name: str, url: str | None, config: Path) -> Mapping[str, Any]:
    if name.endswith((".yaml", ".yml")) or (os.sep in name and os.path.isfile(name)):
        return describe(Pipeline(Path(name)), {})
    if url or not config.exists():
        listed: list[dict[str, Any]] = Remote(url, config).expect("GET", "/api/v1/pipelines")
        return _named(name, {entry["id"]: entry for entry in listed})
    file = YamlFile(config, os.environ)
    patterns = file.read(_Patterns, ignore_others=True).pipelines
    pipelines, findings = PipelineFiles().load(file, patterns)
    if name not in pipelines:
        raise_faults(findings)
    return describe(_named(name, pipelines), {})


def _named(name: str, known: Mapping[str, T]) -> T:
    if name not in known:
        raise ConfigError(f"there is no pipeline {name!r}{did_you_mean(name, known)}")
    return known[name]
