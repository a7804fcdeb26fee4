"""The text by which a tool is found. It has no param or description that curation replaces."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from cordis_harness.toolset.tool import Tool
from cordis_protocol.subschemas import HOLD_SCHEMAS, applicable

_MAX_CHARS = 2000  # of a description, and of all params together
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[_./-]+")
_SENTENCE_END = re.compile(r"[.!?]\s|[\n。]")
_WALKED = HOLD_SCHEMAS - {"$defs", "definitions"}  # those in use are reached by `$ref`


class Document(msgspec.Struct, frozen=True, gc=False):
    tool: str
    name: str
    description: str
    params: str


def document(tool: Tool) -> Document:
    target = tool.target
    title = target.method.spec.title or ""
    title = "" if title in tool.description else title
    given = (target.plugin, target.curation.tool_name, target.method.name, title)
    names = dict.fromkeys(filter(None, given))
    params, size = [], 0
    for text in _texts(tool.method.input.normal):
        params.append(text)
        if (size := size + len(text)) > _MAX_CHARS:
            break
    return Document(
        tool.name, " ".join(names), tool.description[:_MAX_CHARS], " ".join(params)[:_MAX_CHARS]
    )


def first_sentence(text: str) -> str:
    return _SENTENCE_END.split(text.strip(), 1)[0]


def spaced(name: str) -> str:
    """`getHTTPStatus` and `get_http_status` as three words."""
    return _WORD_BREAK.sub(" ", name)


def _texts(schema: Any) -> Iterator[str]:
    """Names, descriptions and choices, from the top level down."""
    for part in applicable([schema], schema, _WALKED):
        if isinstance(part, dict):
            yield from part.get("properties", ())
            notes = (part.get("description"), *part.get("enum", ())[:20])
            yield from (note for note in notes if type(note) is str)
