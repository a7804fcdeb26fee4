"""Results as text for a person, and as JUnit XML for CI."""

import shlex
from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree

import typer

from cordis_harness.cli.reports import printable_json
from cordis_harness.cli.tester.checks import Result
from cordis_harness.cli.tester.subject import shown
from cordis_runtime.logs import printable

_LOG_LINES = 8
_MAX_PARAMS = 500
_COLOURS = {"PASS": "green", "FAIL": "red", "WARN": "yellow", "SKIP": "cyan"}
_JUNIT_TAGS = {"FAIL": "failure", "SKIP": "skipped", "WARN": "system-out"}


def headline(result: Result) -> str:
    remark = f": {result.detail}" if result.verdict == "PASS" and result.detail else ""
    verdict = typer.style(result.verdict, fg=_COLOURS[result.verdict])
    return f"{verdict}  {printable(result.name + remark)}"


def summary(results: list[Result]) -> str:
    counts = Counter(result.verdict for result in results)
    if counts["PASS"] == len(results):
        return f"All {len(results)} checks passed."
    return (
        f"{counts['PASS']} passed, {counts['FAIL']} failed, "
        f"{counts['WARN']} warned, {counts['SKIP']} skipped."
    )


def junit(results: list[Result], suite_name: str, command: Sequence[str]) -> bytes:
    counts = Counter(result.verdict for result in results)
    root, suite_name = ElementTree.Element("testsuites"), printable(suite_name)
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=suite_name,
        tests=str(len(results)),
        failures=str(counts["FAIL"]),
        errors="0",
        skipped=str(counts["SKIP"]),
        time=f"{sum(result.seconds for result in results):.3f}",
    )
    for result in results:
        name, seconds = printable(result.name), f"{result.seconds:.3f}"
        case = ElementTree.SubElement(
            suite, "testcase", name=name, classname=suite_name, time=seconds
        )
        if tag := _JUNIT_TAGS.get(result.verdict):
            lines = details(result, command, verbose=False)
            message = {} if result.verdict == "WARN" else {"message": lines[0]}
            ElementTree.SubElement(case, tag, message).text = "\n".join(lines)
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document


def details(result: Result, command: Sequence[str], *, verbose: bool) -> list[str]:
    """The lines under a result's headline. `command` starts this test again."""
    failure = result.failure
    lines = [] if result.verdict == "PASS" else result.detail.splitlines()
    if failure and failure.params is not None:
        lines.append(f"params: {shown(failure.params)}")
    elif verbose and result.exchange:
        lines.append(result.exchange)
    if failure or verbose:
        lines += [f"| {line}" for line in result.log[0 if verbose else -_LOG_LINES :]]
    if failure:
        lines.append(f"reproduce: {shlex.join([*command, *_narrowed(result)])}")
    return [printable(line) for line in lines]


def _narrowed(result: Result) -> list[str]:
    failure = result.failure
    if failure and failure.method and failure.params is not None:
        params = printable_json(failure.params)
        if len(params) <= _MAX_PARAMS:
            return ["--method", failure.method, "--params", params]
    return ["--only", result.name]
