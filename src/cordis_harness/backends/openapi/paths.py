"""Fills in a path so that a caller's values cannot lead it to any other operation."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

from cordis_harness.backends.offer import UnusableError
from cordis_harness.backends.openapi.document import PLACEHOLDER
from cordis_harness.backends.openapi.parameters import Parameter, escape_segments, refused
from cordis_harness.backends.openapi.slashes import bare

_MAY_STAND_IN_A_PATH = "/%:@!$&'()*+,;="
_SLASH = re.compile(r"[/\\]")
_ESCAPED_SLASH = re.compile("%2F|%5C")
_NO_SEGMENTS = {"", ".", ".."}  # which clients, proxies and servers all fold away
_MAX_SEGMENTS = 64  # of one value; matching takes time with their square
Pattern = tuple[str, ...]  # the fixed text around a segment's placeholders


def split_target(key: str) -> tuple[str, str]:
    """The path and the query of a key of `paths`. A fragment only tells two keys apart."""
    path, _, query = key.partition("#")[0].partition("?")
    return path or "/", query


def is_plain(path: str) -> bool:
    """Whether it has no `.` or `..`, in any spelling that a client or server would resolve."""
    return {".", ".."}.isdisjoint(_SLASH.split(unquote(path)))


@dataclass(eq=False, slots=True)
class _Node:
    fixed: dict[str, "_Node"] = field(default_factory=dict)
    patterns: dict[Pattern, "_Node"] = field(default_factory=dict)  # most fixed text first
    is_end: bool = False
    spans: bool = False  # the pattern that leads here may take several segments

    def find(self, segments: Sequence[str]) -> "_Node | None":
        if not segments:
            return self if self.is_end else None
        if segments[0] in self.fixed and (found := self.fixed[segments[0]].find(segments[1:])):
            return found
        for pattern, node in self.patterns.items():
            for taken in range(1, len(segments) + 1) if node.spans else (1,):
                fits = _fits("/".join(segments[:taken]), pattern)
                if fits and (found := node.find(segments[taken:])):
                    return found
        return None


class PathTable:
    """All of a document's operations, served or not, matched as a server would match them."""

    def __init__(self) -> None:
        self._root = _Node()

    def add(self, verb: str, template: str, spanning: Collection[str] = ()) -> _Node:
        node = self._root
        for segment in (verb, *template.split("/")):
            if "{" not in segment or len(pieces := PLACEHOLDER.split(segment)) == 1:
                name = unquote(segment)
                node = node.fixed.get(name) or node.fixed.setdefault(name, _Node())
                continue
            pattern = tuple(map(unquote, pieces[::2]))
            if pattern not in node.patterns:
                known = [*node.patterns.items(), (pattern, _Node())]
                node.patterns = dict(sorted(known, key=lambda pair: -len("".join(pair[0]))))
            node = node.patterns[pattern]
            node.spans |= any(bare(name) in spanning for name in pieces[1::2])
        node.is_end = True
        return node

    def find(self, verb: str, path: str) -> _Node | None:
        return self._root.find([verb, *map(unquote, path.split("/"))])


class PathTemplate:
    """`parameters` has one for each placeholder. Those named in `slashed` take slashes."""

    def __init__(
        self,
        verb: str,
        template: str,
        parameters: dict[str, Parameter],
        table: PathTable,
        *,
        slashed: Collection[str] = (),
        allows_slashes: bool,
    ) -> None:
        if not (template.startswith("/") and is_plain(template)):
            raise UnusableError("its path is not a plain path below the service's own")
        first, *rest = PLACEHOLDER.split(template)
        self._start = quote(first, _MAY_STAND_IN_A_PATH)
        self._rest = [
            (parameters[name], quote(fixed, _MAY_STAND_IN_A_PATH))
            for name, fixed in zip(rest[::2], rest[1::2], strict=True)
        ]
        self._verb, self._table, self._node = verb, table, table.add(verb, template, slashed)
        self._slashed = {own.argument for name, own in parameters.items() if bare(name) in slashed}
        self._allows_slashes = allows_slashes

    def fill(self, params: dict[str, Any]) -> str:
        path = decoded = self._start
        if not self._rest:
            return path
        for parameter, fixed in self._rest:
            value = params.get(parameter.argument)
            written = "" if value is None else parameter.in_path(value)
            spans = parameter.encode is escape_segments
            if spans and value == "" and not fixed and self._is_top_of_tree(path, parameter):
                return path
            pieces = _SLASH.split(unquote(written))
            takes_slashes = spans or parameter.argument in self._slashed
            if len(pieces) > 1 and not (takes_slashes or self._allows_slashes):
                setting = f"multi_segment_params: [{parameter.name}]"
                advice = f"leave out / and \\, unless the operator sets `{setting}`"
                raise refused(parameter.argument, "a slash would change the path", advice)
            if not _NO_SEGMENTS.isdisjoint(pieces):
                advice = "use a value other than '', '.' and '..', also before or after a slash"
                raise refused(parameter.argument, "this would change the path", advice)
            if takes_slashes and len(pieces) > _MAX_SEGMENTS:
                advice = f"use at most {_MAX_SEGMENTS} segments"
                raise refused(parameter.argument, "this path is too deep", advice)
            path += written + fixed
            decoded += (_ESCAPED_SLASH.sub("/", written) if pieces[1:] else written) + fixed
        # Many servers decode %2F before they route. The operator may say that this one does not.
        readings = {path} if self._allows_slashes else {path, decoded}
        if any(self._table.find(self._verb, each) is not self._node for each in readings):
            argument = self._rest[-1][0].argument
            raise refused(argument, "this makes the path of another operation", "call that one")
        return path

    def _is_top_of_tree(self, path: str, parameter: Parameter) -> bool:
        """Whether an empty value reads the root, as of a repository's files, and nothing else."""
        is_last = self._verb == "GET" and parameter is self._rest[-1][0]
        return is_last and not any(self._table.find("GET", p) for p in (path, path.rstrip("/")))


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
