"""Fills in a path so that a caller's values cannot lead it to any other operation."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

from cordis_harness.backends.offer import UnusableError
from cordis_harness.backends.openapi.document import PLACEHOLDER
from cordis_harness.backends.openapi.parameters import Parameter, refused

_MAY_STAND_IN_A_PATH = "/%:@!$&'()*+,;="
_SLASH = re.compile(r"[/\\]")
_NO_SEGMENTS = {"", ".", ".."}  # which clients, proxies and servers all fold away
Pattern = tuple[str, ...]  # the fixed text around a segment's placeholders


@dataclass(eq=False, slots=True)
class _Node:
    fixed: dict[str, "_Node"] = field(default_factory=dict)
    patterns: dict[Pattern, "_Node"] = field(default_factory=dict)  # most fixed text first
    is_end: bool = False

    def find(self, segments: Sequence[str]) -> "_Node | None":
        if not segments:
            return self if self.is_end else None
        first, rest = segments[0], segments[1:]
        if first in self.fixed and (found := self.fixed[first].find(rest)):
            return found
        for pattern, node in self.patterns.items():
            if _fits(first, pattern) and (found := node.find(rest)):
                return found
        return None


class PathTable:
    """All of a document's operations, served or not, matched as a server would match them."""

    def __init__(self, operations: Iterable[tuple[str, str]]) -> None:
        self._root = _Node()
        for verb, template in operations:
            self.node_of(verb, template).is_end = True

    def node_of(self, verb: str, template: str) -> _Node:
        node = self._root
        for segment in (verb, *template.split("/")):
            pattern = tuple(map(unquote, PLACEHOLDER.split(segment)[::2]))
            if len(pattern) == 1:
                node = node.fixed.setdefault(pattern[0], _Node())
                continue
            if pattern not in node.patterns:
                known = [*node.patterns.items(), (pattern, _Node())]
                node.patterns = dict(sorted(known, key=lambda pair: -len("".join(pair[0]))))
            node = node.patterns[pattern]
        return node

    def find(self, verb: str, path: str) -> _Node | None:
        return self._root.find([verb, *map(unquote, path.split("/"))])


class PathTemplate:
    def __init__(
        self,
        verb: str,
        template: str,
        parameters: dict[str, Parameter],
        table: PathTable,
        *,
        allows_slashes: bool,
    ) -> None:
        steps = set(_SLASH.split(unquote(template)))
        if not template.startswith("/") or steps & {".", ".."} or re.search("[?#]", template):
            raise UnusableError("its path is not a plain path below the service's own")
        first, *rest = PLACEHOLDER.split(template)
        if undeclared := [name for name in rest[::2] if name not in parameters]:
            raise UnusableError(f"its path has {{{undeclared[0]}}}, but no such parameter")
        self._start = quote(first, _MAY_STAND_IN_A_PATH)
        self._rest = [
            (parameters[name], quote(fixed, _MAY_STAND_IN_A_PATH))
            for name, fixed in zip(rest[::2], rest[1::2], strict=True)
        ]
        self._verb, self._table, self._node = verb, table, table.node_of(verb, template)
        self._allows_slashes = allows_slashes

    def fill(self, params: dict[str, Any]) -> str:
        path = self._start
        if not self._rest:
            return path
        for parameter, fixed in self._rest:
            value = params.get(parameter.argument)
            written = "" if value is None else parameter.in_path(value)
            pieces = _SLASH.split(unquote(written))
            # Many servers decode %2F before they route.
            if len(pieces) > 1 and not self._allows_slashes:
                advice = "leave out / and \\, unless the operator sets `allow_encoded_slashes`"
                raise refused(parameter.argument, "a slash would change the path", advice)
            if not _NO_SEGMENTS.isdisjoint(pieces):
                advice = "use a value other than '', '.' and '..'"
                raise refused(parameter.argument, "this would change the path", advice)
            path += written + fixed
        if self._table.find(self._verb, path) is not self._node:
            argument = self._rest[-1][0].argument
            raise refused(argument, "this makes the path of another operation", "call that one")
        return path


def _fits(segment: str, pattern: Pattern) -> bool:
    """Whether the fixed parts come in order, with some text in each gap between them."""
    first, *middle, last = pattern
    position = len(first)
    for part in middle:
        position = segment.find(part, position + 1)
        if position < 0:
            return False
        position += len(part)
    rest = segment[position:]
    return segment.startswith(first) and len(rest) > len(last) and rest.endswith(last)
