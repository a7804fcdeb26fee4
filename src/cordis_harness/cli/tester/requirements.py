"""Checks of the libraries that a plugin asks for."""

import re
import tomllib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from cordis_harness.cli.tester.checks import Check, Failed, Warned
from cordis_protocol.findings import read_file

_MODEL_FRAMEWORK = re.compile(
    r"\s*(torch(?:vision|audio)?|tensorflow(?:[-_]\w+)?|tf[-_]nightly|keras|jax(?:lib)?|mxnet"
    r"|paddlepaddle(?:[-_]gpu)?|(?:sentence[-_])?transformers|diffusers|vllm)(?![\w.-])",
    re.IGNORECASE,
)
# A name that neither `@ URL` follows, nor the rest of a file's name.
_CORDIS_BY_NAME = re.compile(
    r"\s*(cordis[-_.]+(?:sdk|harness))\s*(\[.*?\])?\s*($|[<>=!~;#(\\]|--)", re.IGNORECASE
)
_OWN_INDEX = re.compile(r"\s*(--no-index|--index-url|-i\b)")
_INCLUDE = re.compile(r"\s*(?:-r|--requirement)[\s=]*([^\s#]+)")


def requirement_checks(directory: Path) -> Iterator[Check]:
    listed, project = directory / "requirements.txt", directory / "pyproject.toml"
    if listed.exists():
        yield Check("the weight of requirements.txt", partial(check_weight, listed))
        yield Check("requirements.txt takes Cordis from a file", partial(_check_listed, listed))
    if project.exists():
        yield Check("pyproject.toml takes Cordis from a file", partial(_check_project, project))


def check_weight(file: Path) -> None:
    if found := [m[1] for _, line in _lines(file, set()) if (m := _MODEL_FRAMEWORK.match(line))]:
        raise Warned(
            f"It installs {', '.join(found)}, so each replica is large and slow to start. "
            "If you can, serve the model apart and call it"
        )


def _check_listed(file: Path) -> None:
    lines = list(_lines(file, set()))
    if not any(_OWN_INDEX.match(line) for _, line in lines):
        for place, line in lines:
            _refuse_by_name(place, line, file.parent)


def _check_project(file: Path) -> None:
    try:
        project = tomllib.loads(_text(file))
    except tomllib.TOMLDecodeError as error:
        raise Failed(f"{file.name}: {error}") from None
    sources = project.get("tool", {}).get("uv", {}).get("sources", {})
    if not any(map(_CORDIS_BY_NAME.match, sources)):
        for requirement in project.get("project", {}).get("dependencies", ()):
            _refuse_by_name(file.name, str(requirement), file.parent)


def _refuse_by_name(place: str, requirement: str, directory: Path) -> None:
    if found := _CORDIS_BY_NAME.match(requirement):
        wheel = max(directory.glob("vendor/cordis_*.whl"), default=None)
        advice = (
            f"Name the file ./vendor/{wheel.name} instead"
            if wheel
            else "Run `cordis new` elsewhere, copy its vendor/ here, and name that wheel instead"
        )
        raise Failed(
            f"{place}: {found[1]} would be fetched from a package index. Cordis is on none, so "
            f"that fails, or installs a stranger's package of that name. {advice}"
        )


def _lines(file: Path, seen: set[Path]) -> Iterator[tuple[str, str]]:
    """Each line with its place, also of the files that it includes."""
    seen.add(file.resolve())
    for number, line in enumerate(_text(file).splitlines(), 1):
        yield f"{file.name}:{number}", line
        other = (found := _INCLUDE.match(line)) and file.parent / found[1]
        if other and other.is_file() and other.resolve() not in seen:
            yield from _lines(other, seen)


def _text(file: Path) -> str:
    return read_file(file).decode("utf-8-sig", "replace")
