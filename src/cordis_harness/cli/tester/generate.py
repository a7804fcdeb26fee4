"""Seeded random inputs, and shrinking the one that fails."""

import contextlib
import os
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hypothesis
from hypothesis import strategies
from hypothesis.configuration import set_hypothesis_home_dir

from cordis_harness.cli.tester.checks import Failed
from cordis_protocol import json_codec

_SECONDS = 3  # for finding a failure, and as much again for shrinking it
# Reserved for documentation, so that a plugin which fetches or mails them reaches nobody.
NOWHERE = {
    **dict.fromkeys(("email", "idn-email"), "a@example.invalid"),
    **dict.fromkeys(("hostname", "idn-hostname"), "example.invalid"),
    **dict.fromkeys(("uri", "iri", "uri-reference", "iri-reference"), "https://example.invalid/"),
    **dict.fromkeys(("url", "uri-template"), "https://example.invalid/"),
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
}
_FORMATS = {
    **{name: strategies.just(address) for name, address in NOWHERE.items()},
    "uuid": strategies.uuids().map(str),
    "duration": strategies.integers(0, 999).map("PT{}S".format),
}

# Its tables of Unicode would otherwise land in the author's directory.
set_hypothesis_home_dir(
    Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cordis" / "hypothesis"
)


@dataclass(frozen=True)
class Inputs:
    schema: Any
    fits: Callable[[Any], bool]
    examples: Sequence[dict[str, Any]] = ()

    def strategy(self) -> strategies.SearchStrategy[Any]:
        """Random inputs. Some use an example's values, as a random id would only be declined."""
        from hypothesis_jsonschema import from_schema  # loading it writes to the home set above

        values = from_schema(self.schema, custom_formats=_FORMATS)
        if pairs := [pair for example in self.examples for pair in example.items()]:
            borrowed = strategies.lists(strategies.sampled_from(pairs), max_size=len(pairs))
            values = strategies.builds(lambda own, more: own | dict(more), values, borrowed)
        return values


class _StopSearch(BaseException):
    """Stops the search. It is no Exception, which the search would take for a finding."""


def first_fitting(schema: Any, fits: Callable[[Any], bool]) -> list[Any]:
    """One value, or none if none can be made."""
    found = []

    def keep(value: Any) -> None:
        found.append(value)
        raise _StopSearch

    _search(Inputs(schema, fits), keep, 20, 0, _SECONDS / 3)
    return found


def explore(inputs: Inputs, attempt: Callable[[Any], object], count: int, seed: int) -> int:
    """How many inputs were tried. Raises the smallest failure that `attempt` gave."""
    outcomes: dict[bytes, Failed | None] = {}
    failures: list[Failed] = []
    give_up = time.monotonic() + _SECONDS

    def attempt_once(params: Any) -> None:
        nonlocal give_up
        key = json_codec.encode(params)
        if key not in outcomes:
            if outcomes and time.monotonic() > give_up:
                raise _StopSearch
            outcomes[key] = None
            try:
                attempt(params)
            except Failed as failure:
                give_up = give_up if failures else time.monotonic() + _SECONDS
                outcomes[key] = failure
                failures.append(failure)
                if not failure.answered:  # a plugin that hangs or has died fails on any input
                    raise _StopSearch from None
        if outcomes[key]:
            raise AssertionError

    _search(inputs, attempt_once, count, seed, _SECONDS)
    if failures:
        raise min(failures, key=lambda f: (f.answered, len(json_codec.encode(f.params))))
    return len(outcomes)


def _search(
    inputs: Inputs, test: Callable[[Any], None], count: int, seed: int, timeout_s: float
) -> None:
    """Runs the search, which stops after `timeout_s` of making only values that do not fit."""
    last_fit = time.process_time()

    def fits(value: Any) -> bool:
        nonlocal last_fit
        if inputs.fits(value):
            last_fit = time.process_time()
            return True
        if time.process_time() - last_fit > timeout_s:
            raise _StopSearch
        return False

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
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception, _StopSearch):
        hypothesis.seed(seed)(settings(hypothesis.given(inputs.strategy().filter(fits))(test)))()
