"""Which path parameters take slashes. OpenAPI has no standard way to say so."""

import re
from collections.abc import Collection
from typing import Any

from cordis_harness.backends.loose import items_of, members, text_of
from cordis_harness.backends.openapi.document import PLACEHOLDER, Document, Json
from cordis_harness.backends.openapi.parameters import Encode, escape, escape_segments

_MARKS = ("x-multi-segment", "x-ms-skip-url-encoding", "allowReserved")
_NAMED_LIKE_A_PATH = re.compile(r"(?i:(^|[_-])(file|dir|sub|full)?path)$|[a-z]Path$")
_NEGATED_CLASS = re.compile(r"\[\^[^\]]*\]")


def bare(placeholder: str) -> str:
    """Its parameter's name: `{+name}` and `{name+}` are two ways to mark several segments."""
    return placeholder.strip("+")


def slashed_parameters(
    document: Document, path: str, parameters: list[Json], configured: Collection[str]
) -> dict[str, Encode]:
    """Those whose values may be like `src/main.py`, by name, with how each is written.

    A marked one keeps its slashes. Where the document only shows that a value has some, they are
    sent as `%2F`, as OpenAPI says: GitLab needs that, and most servers read both alike.
    """
    described = {bare(text_of(p.get("name"))): p for p in parameters if p.get("in") == "path"}
    found: dict[str, Encode] = {}
    for placeholder in PLACEHOLDER.findall(path):
        name = bare(placeholder)
        fields = described.get(name, {})
        schema = document.schema(fields.get("schema")) or fields  # Swagger 2.0 has none
        is_marked = name != placeholder or name == "*" or any(map(fields.get, _MARKS))
        if is_marked or schema.get("format") == "path" or name in configured:
            found[name] = escape_segments
        elif _NAMED_LIKE_A_PATH.search(name) or _shows_a_slash(document, fields, schema):
            found[name] = escape
    return found


def _shows_a_slash(document: Document, fields: Json, schema: Json) -> bool:
    examples = map(document.resolve_or_keep, members(fields, "examples").values())
    values: list[Any] = [example.get("value") for example in examples]
    values += [fields.get("example"), fields.get("x-example")]
    values += [schema.get("example"), schema.get("default")]
    values += items_of(schema.get("examples")) + items_of(schema.get("enum"))
    if not (pattern := text_of(schema.get("pattern"))).startswith("/"):  # as in `/^a+$/`
        values.append(_NEGATED_CLASS.sub("", pattern))
    return any("/" in text_of(value) for value in values)
