"""Results as text for a person, and as JUnit XML for CI."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from cordis_harness.cli.tester.checks import Result
from cordis_harness.cli.tester.subject import shown
from cordis_protocol import json_codec
from cordis_runtime.logs import printable

_LOG_LINES = 8
_MAX_PARAMS = 500
_JUNIT_TAGS = {"FAIL": "failure", "SKIP": "skipped", "WARN": "system-out"}


def headline(result: Result) -> str:
    remark = f": {result.detail}" if result.verdict == "PASS" and result.detail else ""
    return printable(result.name + remark)


def details(result: Result, command: Sequence[str], *, verbose: bool) -> list[str]:
    """The details of the results. `command` starts this test again."""
    return [printable(line) for line in _details(result, command, verbose)]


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


def _details(result: Result, command: Sequence[str], verbose: bool) -> Iterator[str]:
    failure = result.failure
    if result.verdict != "PASS":
        yield from result.detail.splitlines()
    if failure and failure.params is not None:
        yield f"params: {shown(failure.params)}"
    elif verbose and result.exchange:
        yield result.exchange
    if failure or verbose:
        yield from (f"| {line}" for line in result.log[0 if verbose else -_LOG_LINES :])
    if failure:
        yield f"reproduce: {shlex.join([*command, *_narrowed(result)])}"


def _narrowed(result: Result) -> list[str]:
    failure = result.failure
    if failure and failure.method and failure.params is not None:
        params = _pasteable(json_codec.encode(failure.params).decode())
        if len(params) <= _MAX_PARAMS:
            return ["--method", failure.method, "--params", params]
    return ["--only", result.name]


def _pasteable(text: str) -> str:
    """The same JSON, with escapes for what a terminal would not show."""
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)
