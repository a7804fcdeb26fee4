"""Tells the regular expressions that every reader of a listed schema can compile.

Clients use JavaScript's engine (with the `u` flag) or Python's. Vendors also use engines that
never backtrack, such as RE2 and Rust's.
"""

import functools
import re

_ESCAPE = r"\\(?:[dDwWsSnrtfv^$\\.*+?()\[\]{}|/]|x[0-9a-fA-F]{2}|u(?![dD][89a-fA-F])[0-9a-fA-F]{4})"
_TOKEN = re.compile(
    rf"""(?P<lookaround>\(\?<?[=!])
    | (?P<open>\((?:\?:|(?!\?)))
    | (?P<close>\))
    | (?P<repeat>(?:[*+?]|\{{\d+(?:,\d*)?\}})\??)
    | \[\^?+(?:{_ESCAPE}|\\-|(?!&&|--|~~|\|\|)[^\\\[\]])+\]
    | {_ESCAPE} | \\[bB] | [^\\\[\]{{}}(]""",
    re.VERBOSE,
)
_MAX_REPEATS = 1000  # RE2's limit


@functools.lru_cache(maxsize=4096)
def is_portable(pattern: str, *, to_vendors: bool) -> bool:
    groups: list[str] = []
    at, may_repeat = 0, False
    while at < len(pattern):
        token = _TOKEN.match(pattern, at)
        if token is None:
            return False
        at, kind = token.end(), token.lastgroup
        if kind == "repeat" and not may_repeat:
            return False
        if to_vendors and (kind == "lookaround" or (kind == "repeat" and _is_large(token[0]))):
            return False
        may_repeat = kind is None or (kind == "close" and groups[-1:] == ["open"])
        if kind in ("open", "lookaround"):
            groups.append(kind)
        elif kind == "close":
            del groups[-1:]
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return True


def _is_large(repeat: str) -> bool:
    return any(float(count) > _MAX_REPEATS for count in re.findall(r"\d+", repeat))
