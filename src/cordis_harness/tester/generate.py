"""Seeded random inputs, and shrinking the one that fails."""

import contextlib
import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hypothesis
from hypothesis import strategies
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis_jsonschema import from_schema

from cordis_harness.tester.checks import Failed
from cordis_protocol import json_codec

_SECONDS = 3  # for finding a failure, and as much again for shrinking it
_FORMATS = {
    "uuid": strategies.uuids().map(str),
    "duration": strategies.integers(0, 999).map("PT{}S".format),
}

# Its tables of Unicode would otherwise land in the author's directory.
set_hypothesis_home_dir(
    Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cordis" / "hypothesis"
)


class _Enough(BaseException):
    """Not an Exception, which the search would take for a finding."""


def first_fitting(schema: Any, fits: Callable[[Any], bool]) -> list[Any]:
    """One value, or none if none can be made."""
    found = []

    def keep(value: Any) -> None:
        found.append(value)
        raise _Enough

    _search(schema, fits, keep, count=20, seed=0)
    return found


def explore(
    schema: Any, fits: Callable[[Any], bool], attempt: Callable[[Any], object], count: int, seed: int
) -> int:
    """How many inputs were tried. Raises the smallest failure that `attempt` gave."""
    outcomes: dict[bytes, Failed | None] = {}
    failures: list[Failed] = []
    give_up = time.monotonic() + _SECONDS

    def attempt_once(params: Any) -> None:
        nonlocal give_up
        key = json_codec.encode(params)
        if key not in outcomes:
            if outcomes and time.monotonic() > give_up:
                raise _Enough
            outcomes[key] = None
            try:
                attempt(params)
            except Failed as failure:
                give_up = give_up if failures else time.monotonic() + _SECONDS
                outcomes[key] = failure
                failures.append(failure)
                if not failure.answered:  # a plugin that hangs or has died fails on any input
                    raise _Enough from None
        if outcomes[key]:
            raise AssertionError

    _search(schema, fits, attempt_once, count, seed)
    if failures:
        raise min(failures, key=lambda f: (f.answered, len(json_codec.encode(f.params))))
    return len(outcomes)


def _search(
    schema: Any, fits: Callable[[Any], bool], test: Callable[[Any], None], count: int, seed: int
) -> None:
    settings = hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        derandomize=False,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        suppress_health_check=list(hypothesis.HealthCheck),
        report_multiple_bugs=False,
        verbosity=hypothesis.Verbosity.quiet,
    )
    # `test` keeps its own findings. The generator gives up on some schemas, in many ways.
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception, _Enough):
        values = from_schema(schema, custom_formats=_FORMATS).filter(fits)
        hypothesis.seed(seed)(settings(hypothesis.given(values)(test)))()
