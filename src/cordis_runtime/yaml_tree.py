"""YAML text to a tree that keeps each node's line and each scalar's spelling."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from cordis_protocol.findings import ConfigError, Finding

MAX_DEPTH = 100
MAX_ALIASED_NODES = 200_000
_PLAIN_TAGS = {None, *(f"tag:yaml.org,2002:{name}" for name in ("str", "map", "seq"))}
_FOREIGN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("binary", "timestamp", "value")}
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float")}
_LOOKALIKES = {
    "\t": "a tab; indent with spaces",
    "\u00a0": "a non-breaking space; use plain spaces",
    "\u3000": "a full-width space; use plain spaces",
    "\uff1a": "a full-width colon; use ':' and a space",
}


@dataclass(slots=True)
class Node:
    value: "str | list[Node] | dict[str, Node]"
    line: int
    plain: bool = False  # an unquoted scalar, whose type comes from its spelling
    size: int = 1  # nodes, once aliases are expanded
    depth: int = 0
    aliased: bool = False


def parse_foreign(data: bytes, file: Path) -> Node:
    """For a file that was not written for Cordis, and may be large.

    A key may be repeated if no more than a scalar is lost by that.
    """
    # libyaml is many times as fast, but refuses some valid YAML 1.2.
    with contextlib.suppress(YAMLError, ValueError):
        return _Builder(data, file, is_foreign=True, pure=False).document()
    return parse(data, file, is_foreign=True)


def parse(data: bytes, file: Path, *, is_foreign: bool = False) -> Node:
    # Errors give a position and never quote the source, which may hold secrets.
    try:
        return _Builder(data, file, is_foreign=is_foreign).document()
    except ReaderError as error:
        cause = "has a control character" if error.encoding == "unicode" else "is not UTF-8"
        line = data.count(b"\n", 0, error.position) + 1
        raise ConfigError(Finding(f"the file {cause}; save it as UTF-8 text", file, line)) from None
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        message = f"not valid YAML: {error.problem}{_hint(data, line)}"
        raise ConfigError(Finding(message, file, line)) from None
    except (AssertionError, OverflowError, ValueError):  # the parser's own, without a position
        message = "not valid YAML: a %YAML version or a \\U escape is out of range"
        raise ConfigError(Finding(message, file)) from None


def _hint(data: bytes, line: int) -> str:
    lines = data.decode(errors="replace").split("\n")
    for number in range(min(line, len(lines)), max(line - 3, 0), -1):
        text = lines[number - 1]
        for character, advice in _LOOKALIKES.items():
            if character in text:
                return f" (line {number} has {advice})"
        if "{{" in text and "$." in text:
            return " (an expression is written $.name, without braces)"
        if "$." in text:
            return " (put the whole expression in quotes)"
        if "${" in text and '"${' not in text:
            return ' (inside {...} or [...], write "${VAR}" in quotes)'
    return ""


class _Builder:
    def __init__(self, data: bytes, file: Path, *, is_foreign: bool, pure: bool = True) -> None:
        self._events = YAML(typ="safe", pure=pure).parse(data)
        self._is_foreign = is_foreign
        self._tags = _PLAIN_TAGS | _FOREIGN_TAGS | _TYPED_TAGS if is_foreign else _PLAIN_TAGS
        self._file = file
        self._anchors: dict[str, Node] = {}
        self._aliased_nodes = 0

    def document(self) -> Node:
        roots = [self._node(e, 0) for e in self._events if isinstance(e, events.NodeEvent)]
        roots = [root for root in roots if root.value != ""]
        if len(roots) > 1:
            raise self._error("a second YAML document starts here; use one", roots[1].line)
        return roots[0] if roots else Node({}, 1)

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            node = self._alias(event.anchor, line)
        elif event.tag not in self._tags:
            advice = "put text that starts with ! in quotes"
            raise self._error(f"the tag {event.tag} is not supported; {advice}", line)
        elif isinstance(event, events.ScalarEvent):
            node = Node(
                self._whole_characters(event.value, line),
                line,
                plain=not event.style if event.tag is None else event.tag in _TYPED_TAGS,
            )
        elif depth < MAX_DEPTH:
            node = self._collection(event, line, depth)
        else:
            node = Node([], line, depth=1)
        if depth + node.depth > MAX_DEPTH:
            raise self._error(f"nested more than {MAX_DEPTH} levels deep", line)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _whole_characters(self, text: str, line: int) -> str:
        """Joins surrogate pairs, which is how JSON writers escape an emoji."""
        try:
            return (
                text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16")
            )
        except UnicodeDecodeError:
            raise self._error("a \\u escape is half of a surrogate pair", line) from None

    def _alias(self, name: str, line: int) -> Node:
        node = self._anchors.get(name)
        if node is None:
            raise self._error(
                "no earlier anchor has this name; quote text that starts with *", line
            )
        node.aliased = True
        self._aliased_nodes += node.size
        if self._aliased_nodes > MAX_ALIASED_NODES:
            raise self._error(f"aliases expand to more than {MAX_ALIASED_NODES:,} values", line)
        return node

    def _collection(self, start: Any, line: int, depth: int) -> Node:
        children = []
        while not isinstance(event := next(self._events), events.CollectionEndEvent):
            children.append(self._node(event, depth + 1))
        is_list = isinstance(start, events.SequenceStartEvent)
        return Node(
            children if is_list else self._mapping(children),
            line,
            size=1 + sum(child.size for child in children),
            depth=1 + max((child.depth for child in children), default=0),
        )

    def _mapping(self, children: list[Node]) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key, node in zip(children[::2], children[1::2], strict=True):
            name = key.value
            if not isinstance(name, str):
                raise self._error("a key must be text; quote a value that starts with {", key.line)
            if key.plain and name[:1] in _LOOKALIKES:
                raise self._error(f"this line is indented with {_LOOKALIKES[name[0]]}", key.line)
            is_blank = node.plain and node.value == ""
            if key.plain and is_blank and not self._is_foreign and re.search("[:：].", name):
                raise self._error("a key needs ':' and then a space before its value", key.line)
            if name in own and not (self._is_foreign and isinstance(own[name].value, str)):
                raise self._error(
                    f"duplicate key {name!r}, first on line {own[name].line}", key.line
                )
            if name == "<<" and key.plain:
                for source in node.value if isinstance(node.value, list) else [node]:
                    if not isinstance(source.value, dict):
                        raise self._error("'<<' takes a mapping or a list of them", key.line)
                    merged = source.value | merged
            else:
                if not node.aliased:
                    node.line = key.line
                own[name] = node
        return merged | own

    def _error(self, message: str, line: int) -> ConfigError:
        return ConfigError(Finding(message, self._file, line))
