"""Finds misspelt keywords and formats, which JSON Schema ignores in silence."""

import difflib
from collections.abc import Iterator
from typing import Any

from cordis_protocol.subschemas import HOLD_SCHEMAS, Steps, subschemas


def _words(text: str) -> list[str]:
    return text.split()


_OTHER_KEYWORDS = _words("""
    $schema $id $ref $anchor $comment $dynamicRef $dynamicAnchor type enum const required
    dependentRequired minimum maximum exclusiveMinimum exclusiveMaximum multipleOf
    minLength maxLength pattern format minItems maxItems uniqueItems minContains maxContains
    minProperties maxProperties title description default example examples deprecated readOnly
    writeOnly contentEncoding contentMediaType""")
KEYWORDS = [*HOLD_SCHEMAS, *_OTHER_KEYWORDS]
_FORMATS = _words("""
    date-time date time duration email idn-email hostname idn-hostname ipv4 ipv6 uri iri
    uri-reference iri-reference uri-template uuid json-pointer relative-json-pointer regex""")


def likely_slips(schema: Any) -> Iterator[str]:
    return (message for _, message in placed_slips(schema))


def placed_slips(schema: Any) -> Iterator[tuple[Steps, str]]:
    for steps, subschema in subschemas(schema):
        path = "/" + "/".join(map(str, steps))
        for key, value in subschema.items():
            is_format = key == "format" and isinstance(value, str)
            word, known = (value, _FORMATS) if is_format else (key, KEYWORDS)
            if not key.startswith("x-"):
                yield from (((*steps, key), message) for message in _typo(word, known, path))


def _typo(word: str, known: list[str], path: str) -> Iterator[str]:
    if word not in known and (near := difflib.get_close_matches(word, known, n=1, cutoff=0.75)):
        yield f"{word!r} at {path} is ignored; did you mean {near[0]!r}?"
