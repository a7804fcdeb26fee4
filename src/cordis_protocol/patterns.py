"""The keyword `pattern` for patterns that backtrack, under a time budget.

Lookarounds and backreferences can take quadratic time or worse, and the validator's own engine
can neither be interrupted nor let other threads run. The `regex` library can do both.
"""

import contextlib
import functools
import re
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jsonschema_rs

from cordis_protocol import json_codec

_BACKTRACKS = re.compile(r"\(\?<?[=!]|\\[1-9k]")
OPTIONS = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
QUICK_S, FULL_S = 0.002, 1.0  # for all the patterns of one check
_MAX_TEXT = 2_000_000  # characters; the engine's memory grows with them
_SHORT_TEXT = 128  # the validator's own engine is quicker for these, and its limit ends it soon
_MAX_STRETCH = 16
_PATTERN_IN_JSON = re.compile(rb'"pattern":("(?:\\.|[^"\\])*")')
_ESCAPE_CLASS_OR_END = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\$", re.DOTALL)


class TooSlowError(Exception):
    """A check ran out of its budget, so its result says nothing."""


class _Budget(threading.local):
    ends = 0.0  # on the thread's CPU clock
    lasts_until = 0.0  # at least, on the wall clock, which is cheaper to read
    is_exceeded = False


_budget = _Budget()


@contextlib.contextmanager
def budget(seconds: float) -> Iterator[None]:
    """Raises TooSlowError on leaving, as the validator takes any exception for a mismatch."""
    _budget.ends, _budget.is_exceeded = time.thread_time() + seconds, False
    _budget.lasts_until = time.perf_counter() + seconds
    yield
    if _budget.is_exceeded:
        raise TooSlowError


def any_backtracks(schema: bytes) -> bool:
    """Whether a schema, as compact JSON, has a pattern that does."""
    found = map(json_codec.decode_trusted, _PATTERN_IN_JSON.findall(schema))
    return any(map(_BACKTRACKS.search, found))


class Pattern:
    def __init__(self, parent_schema: Any, pattern: str, schema_path: Any) -> None:
        self._matches = _matcher(pattern)
        self._message = f"the value does not match {json_codec.encode(pattern).decode()}"

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not self._matches(instance):
            raise ValueError(self._message)


@functools.lru_cache(maxsize=1024)
def _matcher(pattern: str) -> Callable[[str], bool]:
    own = jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=OPTIONS).is_valid
    if not _BACKTRACKS.search(pattern):
        return own
    import regex  # few schemas need it

    # As in ECMA-262, `$` does not match before a last newline, and `\d` and `\w` are ASCII.
    ported = _ESCAPE_CLASS_OR_END.sub(lambda found: r"\Z" if found[0] == "$" else found[0], pattern)
    try:
        compiled = regex.compile(ported, 0 if "\\p" in pattern.lower() else regex.ASCII)
    except regex.error:
        return own

    def matches(text: str) -> bool:
        # Only a match is sure: that engine also says no when it reaches its limit.
        if len(text) <= _SHORT_TEXT and time.perf_counter() < _budget.lasts_until and own(text):
            return True
        stretch = 1
        while (left_s := _budget.ends - time.thread_time()) > 0:
            if len(text) > _MAX_TEXT or _budget.is_exceeded:
                break
            with contextlib.suppress(TimeoutError):
                limit_s = left_s * stretch
                return bool(compiled.search(text, concurrent=limit_s > QUICK_S, timeout=limit_s))
            # Its timeout also runs while others have the core, which must not refuse valid text.
            if left_s > QUICK_S:  # a quick check holds up the event loop, and can be made again
                stretch = min(2 * stretch, _MAX_STRETCH)
        _budget.is_exceeded = True
        return False

    return matches
