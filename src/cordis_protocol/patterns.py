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
from cordis_protocol.subschemas import subschemas

_BACKTRACKS = re.compile(r"\(\?<?[=!]|\\[1-9k]")
OPTIONS = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
QUICK_S, FULL_S = 0.002, 1.0  # for all the patterns of one check
_MAX_TEXT = 2_000_000  # characters; the engine's memory grows with them
# The engine looks at its clock only every so many passes over the text, so it overruns with length.
_MAX_QUICK_TEXT = 8192
_SHORT_TEXT = 128  # the validator's own engine is quicker for these, and its limit ends it soon
_MAX_KEY_STEPS = 4000**2  # about 10 ms for a quadratic pattern
_MAX_STRETCH = 16
_PATTERN_IN_JSON = re.compile(rb'"pattern":("(?:\\.|[^"\\])*")')
_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|[$.]", re.DOTALL)
# What these mean in ECMA-262, as the inside of a class. `regex` gives them other meanings.
_CLASSES = {
    r"\d": "0-9",
    r"\D": r"\x00-/:-\U0010ffff",
    r"\w": "0-9A-Z_a-z",
    r"\W": r"\x00-/:-@\[-^`{-\U0010ffff",
    r"\s": r"\t-\r\p{Zs}\u2028\u2029\ufeff",
    r"\S": r"\x00-\x08\x0e-\x1f!-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e"
    r"\u2030-\u205e\u2060-\u2fff\u3001-\ufefe\uff00-\U0010ffff",
}
_OUTSIDE_A_CLASS = {escape: f"[{inside}]" for escape, inside in _CLASSES.items()} | {
    "$": r"\Z",
    ".": r"[^\n\r\u2028\u2029]",
    r"\b": r"(?a:\b)",
    r"\B": r"(?a:\B)",
}


class TooSlowError(Exception):
    """A check ran out of its budget, so its result says nothing."""

    guess: Any = None  # the problem that is left if the texts that were not judged all match


class _Budget(threading.local):
    ends = 0.0  # on the thread's CPU clock
    lasts_until = 0.0  # at least, on the wall clock, which is cheaper to read
    max_text = 0
    is_exceeded = False


_budget = _Budget()


@contextlib.contextmanager
def budget(seconds: float) -> Iterator[None]:
    """Raises TooSlowError on leaving, as the validator takes any exception for a mismatch."""
    _budget.ends, _budget.is_exceeded = time.thread_time() + seconds, False
    _budget.lasts_until = time.perf_counter() + seconds
    _budget.max_text = _MAX_TEXT if seconds > QUICK_S else _MAX_QUICK_TEXT
    yield
    if _budget.is_exceeded:
        raise TooSlowError


def any_backtracks(schema: bytes) -> bool:
    """Whether a schema, as compact JSON, has a pattern that does."""
    found = map(json_codec.decode_trusted, _PATTERN_IN_JSON.findall(schema))
    return any(map(_BACKTRACKS.search, found))


def any_names_backtrack(schema: Any) -> bool:
    """Whether a pattern under `patternProperties` does. Only the validator can match those."""
    named = (inner.get("patternProperties") for _, inner in subschemas(schema))
    return any(_BACKTRACKS.search(p) for one in named if isinstance(one, dict) for p in one)


def check_key_lengths(value: Any) -> None:
    """Raises TooSlowError if such a pattern could hold the interpreter for long on the keys."""
    steps = 0
    for one in (waiting := [value]):
        if type(one) is dict:
            steps += sum(len(key) ** 2 for key in one if len(key) > _SHORT_TEXT)
        if type(one) in (dict, list):
            inner = one.values() if type(one) is dict else one
            waiting += [item for item in inner if type(item) in (dict, list)]
    if steps > _MAX_KEY_STEPS:
        raise TooSlowError


class Pattern:
    def __init__(self, parent_schema: Any, pattern: str, schema_path: Any) -> None:
        self._matches = _matcher(pattern)
        self._message = f"the value does not match {json_codec.encode(pattern).decode()}"

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not self._matches(instance):
            raise ValueError(self._message)


def _ported(token: re.Match[str]) -> str:
    if token[0].startswith("["):
        return re.sub(r"\\.", lambda escape: _CLASSES.get(escape[0], escape[0]), token[0])
    return _OUTSIDE_A_CLASS.get(token[0], token[0])


@functools.lru_cache(maxsize=1024)
def _matcher(pattern: str) -> Callable[[str], bool]:
    own = jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=OPTIONS).is_valid
    if not _BACKTRACKS.search(pattern):
        return own
    import regex  # few schemas need it

    try:
        compiled = regex.compile(_TOKEN.sub(_ported, pattern))
    except regex.error:
        return own

    def matches(text: str) -> bool:
        # Only a match is sure: that engine also says no when it reaches its limit.
        if len(text) <= _SHORT_TEXT and time.perf_counter() < _budget.lasts_until and own(text):
            return True
        stretch = 1
        while (left_s := _budget.ends - time.thread_time()) > 0:
            if len(text) > _budget.max_text or _budget.is_exceeded:
                break
            with contextlib.suppress(TimeoutError):
                limit_s = left_s * stretch
                return bool(compiled.search(text, concurrent=limit_s > QUICK_S, timeout=limit_s))
            # Its timeout also runs while others have the core, which must not refuse valid text.
            if left_s > QUICK_S:  # a quick check holds up the event loop, and can be made again
                stretch = min(2 * stretch, _MAX_STRETCH)
        _budget.is_exceeded = True
        return True

    return matches
