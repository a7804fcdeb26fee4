"""An expression's text as plain CEL, with a variable in place of each `$` path.

CEL converts the whole of any value that it is given. So it is given only what a path leads to,
and not even that where the expression asks just for its size or its presence.
"""

import re
from dataclasses import dataclass
from typing import Any, Literal

from cordis_harness.expressions.paths import (
    AbsentError,
    ExpressionError,
    Names,
    NoOutputError,
    Path,
    Root,
    Scope,
    Step,
    json_type,
)

Wanted = Literal["value", "size", "presence"]

# Text and comments, as a verbose pattern.
QUOTED = r"""
      \b[rR](?:\"{3}.*?\"{3}|'{3}.*?'{3}|"[^"]*"|'[^']*')
    | \"{3}(?:\\.|[^\\])*?\"{3} | '{3}(?:\\.|[^\\])*?'{3}
    | "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' | `[^`]*` | //[^\n]*
"""
_TOKEN = re.compile(
    rf"""(?P<text>{QUOTED} | (?<![\w.])has\([\w.\s]*\))
      | (?P<sort>\.sort\(\s*\)) | \.sortBy\(\s*(?P<sorted>\w+)\s*, | (?P<bracket>[()])
      | (?P<length>\.length\b(?!\s*\())
      | (?:(?<![\w.])(?P<function>has|size)\(\s*)?\$
      | (?P<reserved>(?<![\w.])_\d+\b)""",
    re.VERBOSE | re.DOTALL,
)
_INDEX = r"""\[\s*(?:(?P<index>[0-9]{1,9})|(?P<quote>["'])(?P<key>[^"'\\]*)(?P=quote))\s*\]"""
_STEP = re.compile(rf"\.(?P<name>\w+)\b(?!\s*\()|{_INDEX}")
# Where nothing is computed, a hyphen before a letter cannot be a minus.
_PLAIN_STEP = re.compile(rf"\.(?P<name>\w+(?:-[^\W\d]\w*)*)|{_INDEX}")
_HYPHENATED = re.compile(r"\.(\w+(?:-\w+)+)")
_SIZE_CALL = re.compile(r"\.(?:size|length)\(\s*\)")
_CLOSING = re.compile(r"\s*\)")


@dataclass(frozen=True, slots=True)
class Read:
    path: Path
    wanted: Wanted = "value"

    def get(self, scope: Scope) -> Any:
        if self.wanted == "presence":
            try:
                self.path.read(scope)
            except (AbsentError, NoOutputError):
                return False
            return True
        value = self.path.read(scope)
        if self.wanted == "value":
            return value
        if type(value) not in (list, str, dict):
            raise ExpressionError(f"a value of type {json_type(value)} has no size")
        return len(value)


def plain_path(text: str, names: Names) -> Path | None:
    if not text.startswith("$"):
        return None
    steps, end = _steps(text, 1, names, _PLAIN_STEP)
    return Path.of(steps, names) if end == len(text) else None


def translate(text: str, names: Names) -> tuple[str, dict[str, Read]]:
    """The CEL source, and what each of its variables stands for."""
    variables: dict[Read, str] = {}
    pieces: list[str] = []
    closers: list[str] = []  # what stands for the `)` of each bracket that is open
    position = 0
    while token := _TOKEN.search(text, position):
        pieces.append(text[position : token.start()])
        position = token.end()
        if token["text"] or not token[0].endswith("$"):
            pieces.append(_rewritten(token, closers))
            continue
        steps, position = _steps(text, position, names, _STEP)
        if not steps and text[position : position + 1] != ".":
            braces = ", and has no braces" if text[position : position + 1] in "{(" else ""
            raise ExpressionError(f"a path starts with `$.`{braces}; for a literal `$`, write `$$`")
        wanted: Wanted = "value"
        if token["function"] and (closing := _CLOSING.match(text, position)):
            wanted, position = "size" if token["function"] == "size" else "presence", closing.end()
        else:
            pieces.append(token[0][:-1])
            closers += [")"] if token["function"] else []
            if size_call := _SIZE_CALL.match(text, position):
                wanted, position = "size", size_call.end()
        read = Read(Path.of(steps, names), wanted)
        name = variables.setdefault(read, f"_{len(variables)}")
        pieces.append(f"timestamp({name})" if read == Read(Path(Root.NOW)) else name)
        if text[position : position + 1].isalpha():  # as in `$.a[0]in b`
            pieces.append(" ")
    return "".join([*pieces, text[position:]]), {name: read for read, name in variables.items()}


def _rewritten(token: re.Match[str], closers: list[str]) -> str:
    if token["reserved"]:
        raise ExpressionError(f"the name {token[0]!r} is reserved")
    if token["length"]:
        return ".length()"
    # The library's own sorting fails on a list such as [1, 0.5].
    if token["sort"]:
        return ".map(v, [v, v]).sortPairs()"
    if name := token["sorted"]:
        closers.append("]).sortPairs()")
        return f".map({name}, [{name},"
    if token["bracket"] == "(":
        closers.append(")")
    return closers.pop() if token["bracket"] == ")" and closers else token[0]


def _steps(text: str, position: int, names: Names, step: re.Pattern[str]) -> tuple[list[Step], int]:
    steps: list[Step] = []
    name = _HYPHENATED.match(text, position)
    if name and (name[1] in names.nodes or text.startswith(".output", name.end())):
        steps, position = [name[1]], name.end()
    while found := step.match(text, position):
        steps.append(int(found["index"]) if found["index"] else found["name"] or found["key"])
        position = found.end()
    return steps, position
